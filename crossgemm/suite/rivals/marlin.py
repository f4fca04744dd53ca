"""Marlin, vLLM's kernels for packed weights, alone or as experts."""

from functools import partial
from pathlib import Path
from typing import NamedTuple

import torch
from torch.nn.functional import pad

from crossgemm.errors import Unsupported
from crossgemm.ops.packed import FORMATS
from crossgemm.suite.rivals.alignment import in_router_order, list_slots, router_order
from crossgemm.suite.rivals.interface import (
    Gemm,
    Rival,
    Route,
    Tokens,
    Weight,
    checkpoint_words,
    group_scales,
    zero_words,
)
from crossgemm.suite.rivals.vllm_types import weight_type
from crossgemm.suite.workloads.base import ANY_EXPONENT, Limit

EXPERT_OPS = "_moe_C_stable_libtorch.abi3.so"
EXPERT_TILES = (8, 16, 32, 48, 64)
LOCKS_AN_SM = 4


class Packed(NamedTuple):
    words: torch.Tensor
    scales: torch.Tensor
    tensor_scales: torch.Tensor | None
    zeros: torch.Tensor | None
    locks: torch.Tensor
    row_weights: torch.Tensor  # the router's, which the kernel asks for and is told not to apply


class Marlin(Rival):
    description = "vLLM's Marlin: int4, int8, FP8 and FP4 weights, alone or as experts"
    archs = range(80, 1000)
    compiles = True  # many of its kernels ship as PTX, which the driver compiles and caches

    def serves(self, gemm: Gemm) -> bool:
        if gemm.format == "wmxfp4a16":
            return gemm.dtype == torch.bfloat16
        return gemm.format in ("w4a16", "w8a16", "wfp8a16", "wnvfp4a16")

    def limit(self, gemm: Gemm) -> Limit:
        if gemm.format == "wfp8a16":
            return Limit("it folds an exponent bias into them", scales=(ANY_EXPONENT[0], 7))
        if gemm.format == "wnvfp4a16":
            limit = Limit("it keeps no subnormal scale", scales=(-6, ANY_EXPONENT[1]))
            if gemm.dtype == torch.bfloat16:
                reason = f"{limit.reason}, and its sums are 2^119 too small until they are stored"
                limit = limit._replace(reason=reason, activations=(0, ANY_EXPONENT[1]))
            return limit
        return super().limit(gemm)

    def load(self, path: Path) -> None:
        torch.ops.load_library(path)
        self._expert_ops = path.with_name(EXPERT_OPS)

    def routes(self, gemm: Gemm) -> list[Route]:
        gemm.require_multiples(k=max(64, gemm.group_size))
        repack = partial(_repack, gemm)
        if not gemm.experts:
            return [Route("marlin_gemm", partial(_multiply, gemm), repack)]
        if not self._expert_ops.exists():
            raise Unsupported(f"this vLLM has no {EXPERT_OPS}, which holds its experts' kernels")
        torch.ops.load_library(self._expert_ops)
        # As vLLM chooses: the smallest tile that an average expert fills to under nine tenths.
        roomy = (tile for tile in EXPERT_TILES if gemm.m / gemm.experts < 0.9 * tile)
        tile = next(roomy, EXPERT_TILES[-1])
        return [
            Route(
                f"alignment to {tile} + moe_wna16_marlin_gemm",
                partial(_multiply_experts, gemm, tile),
                repack,
                partial(in_router_order, gemm),
                partial(router_order, gemm) if gemm.top_k else None,
            )
        ]


def _padded_n(gemm: Gemm) -> int:
    """A tile is 64 rows by 128 of K, or 128 by 64."""
    return gemm.n + -gemm.n % (128 if gemm.k % 128 else 64)


def _repack(gemm: Gemm, weight: Weight) -> Packed:
    bits, n, device = FORMATS[gemm.format].bits, _padded_n(gemm), weight.values.device

    def by_columns(rows: torch.Tensor) -> torch.Tensor:
        return pad(rows.mT, (0, n - gemm.n)).contiguous()

    words = by_columns(checkpoint_words(weight.values, bits))
    no_order = words.new_empty(0)
    tiles = [
        torch.ops._C.gptq_marlin_repack(one, no_order, gemm.k, n, bits, False)
        for one in words.view(-1, *words.shape[-2:])
    ]
    scales, tensor_scales = group_scales(gemm, weight), weight.tensor_scales
    if tensor_scales is not None:  # it reads eight bits of fp16, and wants the highest set
        scales = ((scales.half() * 2**7).view(torch.int16) >> 7).to(torch.uint8)
        tensor_scales = tensor_scales * 2.0 ** (119 if gemm.dtype == torch.bfloat16 else 7)
    scales = by_columns(scales)
    # Each thread's scales lie together. With one a channel, it applies them to its sums.
    scales = _shuffled(scales, 8, 8) if scales.shape[-2] > 1 else _shuffled(scales, 4, 4, 2)
    if gemm.format == "wfp8a16":  # it moves e4m3's bits into 16 without changing the bias
        scales = scales * 2.0 ** (120 if gemm.dtype == torch.bfloat16 else 8)
    if FORMATS[gemm.format].element == "float4_e2m1":
        scales = _shuffled(scales, 2, 2).view(getattr(torch, FORMATS[gemm.format].scale_type))
    zeros = weight.zeros
    if zeros is not None:
        zeros = zero_words(_shuffled(_shuffled(by_columns(zeros), 8, 8), 4, 2))
    sms = torch.cuda.get_device_properties(device).multi_processor_count
    return Packed(
        torch.stack(tiles) if gemm.experts else tiles[0],
        scales,
        tensor_scales,
        zeros,
        words.new_zeros(sms * LOCKS_AN_SM),
        torch.ones(gemm.m + gemm.top_k if gemm.experts else 0, device=device),
    )


def _shuffled(columns: torch.Tensor, down: int, across: int, run: int = 1) -> torch.Tensor:
    """Reads the last size as down × across matrices of runs, and transposes each."""
    return columns.unflatten(-1, (-1, down, across, run)).transpose(-3, -2).flatten(-4)


def _options(gemm: Gemm, tokens: Tokens) -> tuple[int | bool, ...]:
    sizes = len(tokens.values), _padded_n(gemm), gemm.k
    # vLLM's defaults: all of K is here, no atomics, parts are added in fp32, integer zero points.
    return weight_type(gemm), *sizes, True, False, True, False


def _weights(weight: Packed) -> tuple[torch.Tensor | None, ...]:
    """With no bias, token scales or activation order."""
    words, scales, tensor_scales, zeros, locks, _ = weight
    return words, None, scales, None, tensor_scales, zeros, None, None, locks


def _multiply(gemm: Gemm, tokens: Tokens, weight: Packed) -> torch.Tensor:
    out = torch.ops._C.marlin_gemm(tokens.values, None, *_weights(weight), *_options(gemm, tokens))
    return out[:, : gemm.n]


def _multiply_experts(gemm: Gemm, tile: int, tokens: Tokens, weight: Packed) -> torch.Tensor:
    routing = *list_slots(gemm, tile, tokens), weight.row_weights, tile, max(1, gemm.top_k), False
    own_choice = -1, -1, -1  # of the tile's K and N, and of blocks an SM
    out = torch.ops._moe_C.moe_wna16_marlin_gemm(
        tokens.values, None, *_weights(weight), *routing, *_options(gemm, tokens), *own_choice
    )
    return out[:, : gemm.n]


RIVAL = Marlin()
