"""Machete, vLLM's kernel for integer weights on Hopper."""

import re
from functools import partial
from pathlib import Path

import torch

from crossgemm.errors import Unsupported
from crossgemm.ops.packed import FORMATS
from crossgemm.suite.rivals.interface import (
    Gemm,
    Rival,
    Route,
    Tokens,
    Weight,
    checkpoint_words,
    group_scales,
)
from crossgemm.suite.rivals.vllm_types import weight_type

WIDEST_TILE = 256


class Machete(Rival):
    description = "vLLM's Machete: int4 and int8 weights on Hopper"
    archs = range(90, 91)

    def serves(self, gemm: Gemm) -> bool:
        return gemm.format in ("w4a16", "w8a16") and not gemm.experts

    def load(self, path: Path) -> None:
        torch.ops.load_library(path)

    def routes(self, gemm: Gemm) -> list[Route]:
        if gemm.group_size == 32:
            raise Unsupported("it needs groups of 64 or more")
        gemm.require_multiples(n=128, k=gemm.group_size or 64)
        zeros_type = gemm.dtype if gemm.zero_points else None
        schedules = torch.ops._C.machete_supported_schedules(
            gemm.dtype, weight_type(gemm), gemm.dtype, zeros_type, None, None, None
        )
        return [
            Route(
                f"machete_mm, {schedule or 'its own schedule'}",
                partial(_multiply, gemm, schedule),
                partial(_repack, gemm),
            )
            for schedule in (None, *(one for one in schedules if _is_near(one, gemm.m)))
        ]


def _is_near(schedule: str, m: int) -> bool:
    """Whether its tile is within twofold of the tokens. A name starts with weights × tokens."""
    tokens, wanted = int(re.findall(r"\d+", schedule)[1]), min(max(m, 16), WIDEST_TILE)
    return wanted <= 2 * tokens and tokens < 2 * wanted


def _repack(gemm: Gemm, weight: Weight) -> Weight:
    words = checkpoint_words(weight.values, FORMATS[gemm.format].bits)
    packed = torch.ops._C.machete_prepack_B(words.mT, gemm.dtype, weight_type(gemm), gemm.dtype)
    scales = group_scales(gemm, weight).mT.clone(memory_format=torch.contiguous_format)
    # It adds an offset after scaling.
    offsets = None if weight.zeros is None else (-scales * weight.zeros.mT).contiguous()
    return Weight(packed, scales, offsets)


def _multiply(gemm: Gemm, schedule: str | None, tokens: Tokens, weight: Weight) -> torch.Tensor:
    return torch.ops._C.machete_mm(
        A=tokens.values,
        B=weight.values,
        b_type=weight_type(gemm),
        out_type=None,
        group_scales=weight.scales,
        group_zeros=weight.zeros,
        group_size=gemm.group_size or -1,
        channel_scales=None,
        token_scales=None,
        schedule=schedule,
    )


RIVAL = Machete()
