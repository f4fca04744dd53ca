"""DeepGEMM, in bf16 and block FP8, alone or as experts."""

from functools import partial
from pathlib import Path
from typing import Any

import torch

from crossgemm.suite.rivals.alignment import copy_to_slots, list_slots, padded_places
from crossgemm.suite.rivals.interface import (
    Gemm,
    Rival,
    Route,
    Tokens,
    Weight,
    column_major,
    import_folder,
)

TMA_FLOATS = 4


class DeepGemm(Rival):
    description = "DeepGEMM on Hopper: bf16 and block FP8, alone or as experts"
    archs = range(90, 91)  # on Blackwell its scales must be powers of two
    compiles = True

    def serves(self, gemm: Gemm) -> bool:
        return gemm.format in ("bf16", "fp8-block")

    def load(self, path: Path) -> None:
        self._library = import_folder(path)
        self._library.set_pdl(True)  # as vLLM does

    def routes(self, gemm: Gemm) -> list[Route]:
        is_fp8 = gemm.format == "fp8-block"
        gemm.require_multiples(n=8, k=16 if is_fp8 else 8)
        op = "fp8_gemm_nt" if is_fp8 else "bf16_gemm_nt"
        if not gemm.experts:
            return [Route(op, partial(self._multiply, op, gemm), _repack, _arrange)]
        op = f"m_grouped_{op}_contiguous"
        # With prefix sums it visits only the tiles that hold rows, as its masked kernel does. With
        # a mark for each slot it visits all, but may share loads in more ways.
        rows = gemm.rows_a_weight
        layouts = {(64, True): rows <= 256, (128, True): rows > 32, (128, False): rows > 128}
        return [
            Route(
                f"alignment to {tile} + {op}{', prefix sums' if by_sums else ''}",
                partial(self._multiply_experts, op, gemm, tile, by_sums),
                _repack,
                places=partial(padded_places, gemm, tile),
            )
            for (tile, by_sums), is_likely in layouts.items()
            if is_likely
        ]

    def _multiply(
        self, op: str, gemm: Gemm, tokens: Tokens, weight: Weight, *layout: Any, **options: Any
    ) -> torch.Tensor:
        out = tokens.values.new_empty(len(tokens.values), gemm.n, dtype=gemm.dtype)
        a, b = (one.values if one.scales is None else one[:2] for one in (tokens, weight))
        if tokens.scales is not None:
            options["disable_ue8m0_cast"] = True
        getattr(self._library, op)(a, b, out, *layout, **options)
        return out

    def _multiply_experts(
        self, op: str, gemm: Gemm, tile: int, by_sums: bool, tokens: Tokens, weight: Weight
    ) -> torch.Tensor:
        self._library.set_mk_alignment_for_contiguous_layout(tile)
        padded = copy_to_slots(gemm, tile, tokens)
        multiply = partial(self._multiply, op, gemm, padded, weight)
        if by_sums:
            expected = gemm.rows_a_weight
            return multiply(padded.ends, use_psum_layout=True, expected_m_for_psum_layout=expected)
        return multiply(list_slots(gemm, tile, tokens, each_slot=True).experts)


def _arrange(tokens: Tokens) -> Tokens:
    """With any other strides it would launch a transpose in every call."""
    if tokens.scales is None:
        return tokens
    return tokens._replace(scales=column_major(tokens.scales, TMA_FLOATS))


def _repack(weight: Weight) -> Weight:
    if weight.scales is None:
        return weight
    return weight._replace(scales=weight.scales.clone(memory_format=torch.contiguous_format))


RIVAL = DeepGemm()
