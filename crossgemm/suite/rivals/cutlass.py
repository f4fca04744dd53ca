"""vLLM's CUTLASS kernels for 8-bit tokens and weights."""

from functools import partial
from pathlib import Path

import torch

from crossgemm.suite.rivals.interface import Gemm, Rival, Route, Tokens, Weight, column_major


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
        return [Route("cutlass_scaled_mm", partial(_multiply, gemm), _repack, _arrange)]


def _arrange(tokens: Tokens) -> Tokens:
    assert tokens.scales is not None
    return tokens._replace(scales=column_major(torch.atleast_2d(tokens.scales)))


def _repack(weight: Weight) -> tuple[torch.Tensor, torch.Tensor]:
    assert weight.scales is not None
    return weight.values.mT, column_major(torch.atleast_2d(weight.scales).mT)


def _multiply(
    gemm: Gemm, tokens: Tokens, weight: tuple[torch.Tensor, torch.Tensor]
) -> torch.Tensor:
    out = tokens.values.new_empty(gemm.m, gemm.n, dtype=gemm.dtype)
    torch.ops._C.cutlass_scaled_mm(out, tokens.values, weight[0], tokens.scales, weight[1], None)
    return out


RIVAL = Cutlass()
