"""vLLM's CUTLASS kernels for 8-bit tokens and weights."""

from functools import partial
from pathlib import Path

import torch
from torch.nn.functional import pad

from crossgemm.suite.rivals.interface import Gemm, Rival, Route, Tokens, Weight, column_major

# With block scales it is several times slower at a large M that this does not divide.
BLOCK_ROWS = 4


class Cutlass(Rival):
    description = "vLLM's CUTLASS kernels: int8, block FP8, and FP8 that accumulates fast"
    archs = range(80, 1000)

    def serves(self, gemm: Gemm) -> bool:
        if gemm.experts:  # its grouped kernel has no block scales on Hopper
            return False
        # Its FP8 kernels with row or tensor scales have no precise mode.
        return gemm.format in ("int8-scaled", "fp8-block") or gemm.fast_accum

    def load(self, path: Path) -> None:
        torch.ops.load_library(path)

    def routes(self, gemm: Gemm) -> list[Route]:
        gemm.require_multiples(n=16, k=16)
        paddings = {0, -gemm.m % BLOCK_ROWS if gemm.format == "fp8-block" else 0}
        return [
            Route(
                "cutlass_scaled_mm" + (f", M padded to {gemm.m + rows}" if rows else ""),
                partial(_multiply, gemm),
                _repack,
                partial(_arrange, rows),
            )
            for rows in sorted(paddings)
        ]


def _arrange(padding: int, tokens: Tokens) -> Tokens:
    assert tokens.scales is not None
    values, scales = tokens.values, torch.atleast_2d(tokens.scales)
    if padding:
        rows = 0, 0, 0, padding
        values, scales = pad(values.view(torch.uint8), rows).view(values.dtype), pad(scales, rows)
    return tokens._replace(values=values, scales=column_major(scales))


def _repack(weight: Weight) -> tuple[torch.Tensor, torch.Tensor]:
    assert weight.scales is not None
    return weight.values.mT, column_major(torch.atleast_2d(weight.scales).mT)


def _multiply(
    gemm: Gemm, tokens: Tokens, weight: tuple[torch.Tensor, torch.Tensor]
) -> torch.Tensor:
    out = tokens.values.new_empty(len(tokens.values), gemm.n, dtype=gemm.dtype)
    torch.ops._C.cutlass_scaled_mm(out, tokens.values, weight[0], tokens.scales, weight[1], None)
    return out[: gemm.m]


RIVAL = Cutlass()
