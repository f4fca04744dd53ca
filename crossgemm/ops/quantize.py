"""Quantizers, in plain torch. docs/workloads.md defines the formats."""

from functools import partial
from typing import Literal

import torch

from crossgemm.ops.checks import HALF_TYPES, require_tensor
from crossgemm.ops.packed import (
    FORMATS,
    PackedWeight,
    code_type,
    find_format,
    group_size_of,
    pack_weight,
)
from crossgemm.ops.scales import Block, block_peaks, divided, in_blocks, rounded_up_to_e8m0
from crossgemm.ops.scales import spread_scales as spread
from crossgemm.ops.slicing import by_experts
from crossgemm.specs import MX_BLOCK, SCALE_BLOCK

FLOAT_TYPES = (*HALF_TYPES, torch.float32)
OPERAND_FORMATS = ("int8-scaled", "fp8-tensor", "fp8-row", "fp8-block", "mxfp8")
E2M1_LARGEST = 6.0


def quantize(
    matrix: torch.Tensor,
    format: str,
    *,
    operand: Literal["a", "b"] = "a",
    fp8_dtype: torch.dtype = torch.float8_e4m3fn,
) -> tuple[torch.Tensor, torch.Tensor]:
    """Values and scales for scaled_matmul, from its [M,K] operand "a" or its [K,N] operand "b".

    `format` is a workload's name. The values come back K-contiguous. A block of zeros stays
    zeros, and a NaN makes its block's scale NaN. For grouped_matmul, an "fp8-block" operand "b"
    may be [E,K,N].
    """
    takes_experts = (format, operand) == ("fp8-block", "b")
    require_tensor("the matrix", matrix, FLOAT_TYPES, dimensions=(2, 3) if takes_experts else 2)
    if format not in OPERAND_FORMATS:
        raise ValueError(
            f"unknown format {format!r}; choose from {', '.join(OPERAND_FORMATS)}, "
            f"or use quantize_weight for {', '.join(FORMATS)}"
        )
    if operand not in ("a", "b"):
        raise ValueError(f'operand must be "a" or "b", not {operand!r}')
    flavours = (torch.float8_e4m3fn, torch.float8_e4m3fnuz)[: 1 if format == "mxfp8" else 2]
    if fp8_dtype not in flavours:
        raise TypeError(f"fp8_dtype must be {' or '.join(map(str, flavours))}, not {fp8_dtype}")
    lines = (matrix.mT if operand == "b" else matrix).detach()
    rows, k = (max(1, size) for size in lines.shape[-2:])
    block = {
        "fp8-tensor": (rows, k),
        "fp8-block": (SCALE_BLOCK if operand == "b" else 1, SCALE_BLOCK),
        "mxfp8": (1, MX_BLOCK),
    }.get(format, (1, k))
    dtype = torch.int8 if format == "int8-scaled" else fp8_dtype
    rounded = partial(_symmetric, block=block, dtype=dtype, powers_of_two=format == "mxfp8")
    values, scales = by_experts(rounded, lines)
    if format == "fp8-tensor":
        scales = scales.sum()  # of the one scale, or of none if the matrix is empty
    elif format in ("int8-scaled", "fp8-row") and not lines.shape[1]:
        scales = scales.new_ones(len(lines), 1)
    elif format == "fp8-block" and operand == "a":
        scales = scales.mT.contiguous().mT  # as cuBLASLt wants them, and as tiles read them best
    if operand == "a":
        return values, scales
    return values.mT, scales.mT if scales.dim() else scales


def quantize_weight(
    weight: torch.Tensor, format: str, *, group_size: int | None = None, zero_points: bool = False
) -> PackedWeight:
    """A linear layer's [N,K] weight, or experts' [E,N,K], rounded to nearest and packed.

    `format` is a workload's name. Only "w4a16" has a choice of `group_size` (32, 64 or the default
    128) and `zero_points`. Its scales take the weight's 16-bit type, which the activations share.
    """
    kind = find_format(format)
    allowed = HALF_TYPES if kind is FORMATS["w4a16"] else FLOAT_TYPES
    weight = require_tensor(f"a {format} weight", weight, allowed, dimensions=(2, 3)).detach()
    group_size = group_size_of(format, group_size)
    if zero_points not in (False, True):  # the variant's "no" would count as true
        raise TypeError(f"zero_points must be True or False, not {zero_points!r}")
    if zero_points and kind is not FORMATS["w4a16"]:
        raise ValueError(f"{format} has no zero points")
    if not weight.numel():
        raise ValueError(f"a weight cannot be empty; got {list(weight.shape)}")
    block = kind.block(weight.shape[-1], group_size)
    rounded = by_experts(lambda some: _weight_codes(some, format, block, zero_points), weight)
    return pack_weight(format, *rounded, group_size=group_size or None)


def _weight_codes(
    weight: torch.Tensor, format: str, block: Block, zero_points: bool
) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor | None]:
    if not weight.is_meta and not weight.isfinite().all():
        raise ValueError("the weight holds infinite or NaN values")
    if format == "wmxfp4a16":
        scales = rounded_up_to_e8m0(block_peaks(weight, block) / E2M1_LARGEST)
        return _e2m1_codes(divided(weight, scales, block)), scales.view(torch.uint8), None
    if format == "w4a16":
        return _int4(weight, block, zero_points)
    return *_symmetric(weight, block, code_type(FORMATS[format])), None


def _symmetric(
    lines: torch.Tensor, block: Block, dtype: torch.dtype, powers_of_two: bool = False
) -> tuple[torch.Tensor, torch.Tensor]:
    largest = torch.finfo(dtype).max if dtype.is_floating_point else torch.iinfo(dtype).max
    peaks = block_peaks(lines, block)
    scales = rounded_up_to_e8m0(peaks * (1 / largest)) if powers_of_two else peaks / largest
    values = divided(lines, scales, block).clamp_(-largest, largest)
    codes = (values if dtype.is_floating_point else values.round_()).to(dtype)
    return codes.contiguous(), scales.contiguous()


def _int4(
    weight: torch.Tensor, block: Block, zero_points: bool
) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor | None]:
    if not zero_points:
        scales = (block_peaks(weight, block) / 7).to(weight.dtype)
        codes = divided(weight, scales, block).round_() + 8
        return codes.clamp_(0, 15).to(torch.uint8), scales, None
    groups = in_blocks(weight, block)
    low = groups.amin((-3, -1)).float().clamp_(max=0)
    high = groups.amax((-3, -1)).float().clamp_(min=0)
    scales = ((high - low) / 15).to(weight.dtype)
    zeros = divided(-low, scales, (1, 1)).round_().clamp_(0, 15)
    codes = divided(weight, scales, block).round_() + spread(zeros, block, weight.shape)
    return codes.clamp_(0, 15).to(torch.uint8), scales, zeros.to(torch.uint8)


def _e2m1_codes(values: torch.Tensor) -> torch.Tensor:
    """To nearest even on 0, 0.5, 1, 1.5, 2, 3, 4, 6, whose steps double at 2 and at 4."""
    size = values.abs()
    coarse = torch.where(size < 4, size.round() + 2, (size / 2).round() + 4).clamp_(max=7)
    codes = torch.where(size < 2, (size * 2).round(), coarse).to(torch.uint8)
    return codes | (values.signbit().to(torch.uint8) << 3)
