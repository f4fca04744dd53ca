"""OpenAI's triton_kernels as vLLM ships it: matmul_ogs, with SwiGLU in its epilogue."""

import contextvars
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
import triton
import triton.language as tl
from torch.nn.functional import pad

from crossgemm.suite.gate.rounding import PRECISE_CHAIN
from crossgemm.suite.rivals.interface import (
    Gemm,
    Rival,
    Route,
    Tokens,
    Weight,
    checkpoint_words,
    group_scales,
    import_folder,
)

# A tensor, and what puts the library's description of its layout back around it.
Wrapped = tuple[torch.Tensor, Callable[[torch.Tensor], Any]]


class TritonKernels(Rival):
    description = "OpenAI's triton_kernels: 16-bit, FP8 by tensor and MXFP4, alone or as experts"
    archs = range(90, 91)  # other chips have other MXFP4 layouts and constraints
    compiles = True

    def serves(self, gemm: Gemm) -> bool:
        if gemm.format == "wmxfp4a16":
            return gemm.dtype == torch.bfloat16
        return gemm.format in ("bf16", "fp16", "fp8-tensor")

    def load(self, path: Path) -> None:
        import_folder(path)
        import triton_kernels.matmul_ogs  # noqa: F401

    def routes(self, gemm: Gemm) -> list[Route]:
        name = ("alignment + " if gemm.experts else "") + "matmul_ogs"
        route = Route(name, partial(_multiply, gemm), arrange=_arrange, activates=gemm.gated)
        gemm.require_multiples(n=16, k=64 if gemm.format == "wmxfp4a16" else 16)
        if gemm.format != "wmxfp4a16":
            return [replace(route, repack=partial(_repack, gemm))]
        # The scales' layout fixes the warps. vLLM has 8, and 4 halve a tile's width.
        return [
            replace(route, name=f"{name}, {warps} warps", repack=partial(_swizzle, gemm, warps))
            for warps in ((8, 4) if gemm.rows_a_weight <= 64 else (8,))
        ]


@triton.jit
def silu_gated(sums: tl.tensor) -> tl.tensor:
    """Its own SwiGLU is gpt-oss's, which adds one to up."""
    gate, up = tl.split(tl.reshape(sums, (sums.shape[0], sums.shape[1] // 2, 2)))
    return gate * tl.sigmoid(gate) * up


def _arrange(tokens: Tokens) -> Tokens:
    """It takes each expert's count of rows where we have their ends."""
    ends, scales = tokens.ends, tokens.scales
    return tokens._replace(
        scales=None if scales is None else scales.view(1),
        ends=None if ends is None else ends.diff(prepend=ends.new_zeros(1)),
    )


def _stacked(gemm: Gemm, rows: torch.Tensor) -> torch.Tensor:
    """[E,N,·], with gate and up rows in turn. It would take a lone matrix's K for experts."""
    rows = rows if gemm.experts else rows[None]
    return rows.unflatten(1, (2, -1)).transpose(1, 2).flatten(1, 2) if gemm.gated else rows


def _repack(gemm: Gemm, weight: Weight) -> tuple[torch.Tensor, torch.Tensor | None]:
    scale = None if weight.scales is None else weight.scales.view(1)
    return _stacked(gemm, weight.values).mT, scale


def _swizzle(gemm: Gemm, warps: int, weight: Weight) -> tuple[Wrapped, Wrapped]:
    from triton_kernels.tensor import FP4, Storage, Tensor, convert_layout, wrap_torch_tensor
    from triton_kernels.tensor_details.layout import HopperMXScaleLayout, HopperMXValueLayout

    def swizzled(rows: torch.Tensor, dtype: Any, layout_type: type, **options: int) -> Wrapped:
        plain = wrap_torch_tensor(_stacked(gemm, rows).contiguous().mT, dtype)
        tensor = convert_layout(plain, layout_type, mx_axis=1, **options)
        layout, dtype, shape = tensor.storage.layout, tensor.dtype, tensor.shape
        return tensor.data, lambda data: Tensor(Storage(data, layout), dtype, shape)

    codes, scales = checkpoint_words(weight.values, 4).view(torch.uint8), group_scales(gemm, weight)
    scales = pad(scales, (0, -scales.shape[-1] % 4))  # a K step reads four, with no mask
    return (
        swizzled(codes, FP4, HopperMXValueLayout),
        swizzled(scales, None, HopperMXScaleLayout, num_warps=warps),
    )


def _multiply(gemm: Gemm, tokens: Tokens, weight: Any) -> torch.Tensor:
    from triton_kernels import matmul_ogs as ogs
    from triton_kernels.matmul_ogs_details import opt_flags
    from triton_kernels.routing import GatherIndx, RoutingData, compute_expt_data

    precision, options = ogs.PrecisionConfig(out_dtype=gemm.dtype), {}
    if gemm.format == "wmxfp4a16":
        b, precision.weight_scale = (wrap(data) for data, wrap in weight)
    else:
        b, scale_b = weight
        scales = (ogs.InFlexData(scale=one) for one in (tokens.scales, scale_b))
        precision.flex_ctx = ogs.FlexCtx(*scales)
    if gemm.format == "fp8-tensor" and not gemm.fast_accum:
        precision.max_num_imprecise_acc = PRECISE_CHAIN
    if gemm.gated:
        function = ogs.FnSpecs("silu_gated", silu_gated, ())
        options["fused_activation"] = ogs.FusedActivation(function, (), 2)
    if tokens.sources is not None:
        options["gather_indx"] = GatherIndx(tokens.sources, tokens.sources)
    opt_flags.reset_opt_flags_constraints()
    if gemm.experts:
        tiles = compute_expt_data(tokens.ends, gemm.experts, gemm.m)
        options["routing_data"] = RoutingData(None, tokens.ends, gemm.experts, 1, tiles)
        opt_flags.update_opt_flags_constraints({"split_k": 1})  # as vLLM does on Hopper
    # In a copy of the context, where the allocator that it gives Triton cannot replace ours.
    out = contextvars.copy_context().run(
        ogs.matmul_ogs, tokens.values, b, None, precision_config=precision, **options
    )
    return out.view(gemm.m, -1)


RIVAL = TritonKernels()
