"""Quantizers: formulas in plain torch, and a kernel for operands on a GPU.

docs/workloads.md defines the formats.
"""

import math
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from typing import Any, Literal, NamedTuple

import torch

from crossgemm.backends.base import Backend
from crossgemm.backends.registry import live_backend
from crossgemm.errors import Unsupported
from crossgemm.kernels.launch import Launch
from crossgemm.kernels.quantize_launch import QuantizeLauncher, QuantizeTensors, quantize_config
from crossgemm.ops.calling import Op, call_op
from crossgemm.ops.checks import HALF_TYPES, as_rows, require_tensor, require_tensor_scale
from crossgemm.ops.fp4 import PAIRS, in_pairs, mxfp4_codes, nvfp4_codes, nvfp4_tensor_scale
from crossgemm.ops.packed import (
    FORMATS,
    PackedWeight,
    code_type,
    find_format,
    group_size_of,
    pack_weight,
)
from crossgemm.ops.problem import dtype_name
from crossgemm.ops.scales import (
    E8M0,
    Block,
    block_count,
    block_peaks,
    divided,
    in_blocks,
    rounded_up_to_e8m0,
)
from crossgemm.ops.scales import spread_scales as spread
from crossgemm.ops.slicing import by_experts
from crossgemm.specs import ALL_FORMATS, MX_BLOCK, SCALE_BLOCK, Problem

FLOAT_TYPES = (*HALF_TYPES, torch.float32)
OPERAND_FORMATS = ("int8-scaled", "fp8-tensor", "fp8-row", "fp8-block", "mxfp8", "mxfp4", "nvfp4")
LONGEST_SIDE = 2**30  # the kernel counts rows and columns in 32 bits

Pair = tuple[torch.Tensor, torch.Tensor]


def quantize(
    matrix: torch.Tensor,
    format: str,
    *,
    operand: Literal["a", "b"] = "a",
    fp8_dtype: torch.dtype = torch.float8_e4m3fn,
    tensor_scale: torch.Tensor | None = None,
) -> tuple[torch.Tensor, Any]:
    """Values and scales for scaled_matmul, from its [..., K] operand "a" or [K,N] operand "b".

    `format` is a workload's name. The values come back K-contiguous. A block of zeros stays
    zeros, and a NaN makes its block's scale NaN. For grouped_matmul, an "fp8-block" operand "b"
    may be [E,K,N].

    FP4 codes come two to an element along K. "nvfp4" gives its scales as the pair (the blocks',
    the tensor's), and finds the second unless a calibrated `tensor_scale` is given.
    """
    if format in ("mxfp4", "nvfp4") or tensor_scale is not None:
        return _fp4(matrix, format, operand, tensor_scale)
    if operand == "a" and require_tensor("the matrix", matrix, FLOAT_TYPES).dim() not in (0, 2):
        *leading, k = matrix.shape
        codes, scales = quantize(matrix.reshape(math.prod(leading), k), format, fp8_dtype=fp8_dtype)
        groups = scales.shape[1:]  # none for a tensor's scale
        return codes.view(matrix.shape), scales.view(*leading, *groups) if groups else scales
    # Under torch.compile the formulas are traced, and fuse with whatever made the matrix.
    if not torch.compiler.is_compiling() and _has_kernel(matrix, format, fp8_dtype):
        return call_op(_QUANTIZE, matrix, format, operand, fp8_dtype)
    return _checked(matrix, format, operand, fp8_dtype).in_torch()


def _fp4(
    matrix: torch.Tensor, format: str, operand: str, tensor_scale: torch.Tensor | None
) -> tuple[torch.Tensor, Any]:
    require_tensor("the matrix", matrix, FLOAT_TYPES)
    rows = as_rows(matrix) if operand == "a" and matrix.dim() else matrix
    lines = _checked(rows, format, operand, torch.float8_e4m3fn).lines
    outer = _given_tensor_scale(lines, format, tensor_scale)
    if format == "nvfp4":
        outer = nvfp4_tensor_scale(lines) if outer is None else outer
        codes, scales = nvfp4_codes(lines, outer)
    else:
        codes, scales = mxfp4_codes(lines)
        # As in torchao, a block that has the smallest scale keeps only its signs.
        is_tiny = spread(scales.view(torch.uint8) == 0, (1, MX_BLOCK), codes.shape)
        codes = torch.where(is_tiny, codes & 8, codes)
    codes, scales = (
        one.mT if operand == "b" else one.view(*matrix.shape[:-1], one.shape[-1])
        for one in (in_pairs(codes), scales.contiguous())
    )
    return codes.view(PAIRS), scales if outer is None else (scales, outer)


class _Rounding(NamedTuple):
    """What quantize is asked for."""

    lines: torch.Tensor  # the matrix, with rows along K
    format: str
    operand: str
    dtype: torch.dtype

    @property
    def block(self) -> Block:
        rows, k = (max(1, size) for size in self.lines.shape[-2:])
        return {
            "fp8-tensor": (rows, k),
            "fp8-block": (SCALE_BLOCK if self.operand == "b" else 1, SCALE_BLOCK),
            "mxfp8": (1, MX_BLOCK),
        }.get(self.format, (1, k))

    @property
    def scales_by_columns(self) -> bool:
        """As cuBLASLt wants them, and as tiles read them best."""
        return (self.format, self.operand) == ("fp8-block", "a")

    def as_operand(self, codes: torch.Tensor, scales: torch.Tensor) -> Pair:
        if self.operand == "a":
            return codes, scales
        return codes.mT, scales.mT if scales.dim() else scales

    def in_torch(self) -> Pair:
        lines, format, is_mx = self.lines, self.format, self.format == "mxfp8"
        rounded = partial(_symmetric, block=self.block, dtype=self.dtype, powers_of_two=is_mx)
        codes, scales = by_experts(rounded, lines)
        if format == "fp8-tensor":
            scales = scales.sum()  # of the one scale, or of none if the matrix is empty
        elif ALL_FORMATS[format].scaling == "row" and not lines.shape[1]:
            scales = scales.new_ones(len(lines), 1)
        elif self.scales_by_columns:
            scales = scales.mT.contiguous().mT
        return self.as_operand(codes, scales)


class _KernelCall:
    def __init__(self, *arguments: Any) -> None:
        self._asked = asked = _checked(*arguments)
        lines, scaling = asked.lines, ALL_FORMATS[asked.format].scaling
        shape = [] if scaling == "tensor" else block_count(lines.shape, asked.block)
        empty = partial(lines.new_empty, dtype=E8M0 if scaling == "mx" else torch.float32)
        scales = empty(shape[::-1]).mT if asked.scales_by_columns else empty(shape)
        codes = lines.new_empty(lines.shape, dtype=asked.dtype)
        # A negative view's sign is not in its memory.
        self._tensors = QuantizeTensors(lines.resolve_neg(), codes, scales)
        self.result = asked.as_operand(codes, scales)
        self.outputs = dict(enumerate(self.result, start=1))

    def trace(self) -> None:
        raise AssertionError("torch.compile is shown the formulas")

    def bind(self, backend: Backend, counters: Callable[[int], torch.Tensor]) -> Launch:
        lines, format, _, dtype = self._asked
        *experts, m, k = lines.shape
        given, made = dtype_name(lines.dtype), dtype_name(dtype)
        scaling = ALL_FORMATS[format].scaling
        problem = Problem(m, k, 0, given, given, made, scaling, batch=math.prod(experts))
        config = quantize_config(problem, self._asked.block, backend.has_dependent_launch)
        cores = backend.device.cores
        return Launch(QuantizeLauncher, self._tensors, problem, config, cores, self.result)


_QUANTIZE = Op(_KernelCall, lambda matrix, *options: ([matrix, None, None], [*options]))


def _has_kernel(matrix: Any, format: object, fp8_dtype: object) -> bool:
    if type(matrix) not in (torch.Tensor, torch.nn.Parameter) or not matrix.numel() > 0:
        return False
    dtype = torch.int8 if format == "int8-scaled" else fp8_dtype
    return dtype in _kernel_types(matrix.device) and max(matrix.shape, default=0) < LONGEST_SIDE


@cache
def _kernel_types(device: torch.device) -> tuple[torch.dtype, ...]:
    """The codes that the kernel can make there. On a CPU torch is faster than the interpreter."""
    if device.type not in ("cuda", "xpu") or (backend := live_backend(device)).interpreted:
        return ()
    with suppress(Unsupported):
        if backend.rounds_fp8_once:
            return torch.int8, getattr(torch, backend.fp8_dtype)
    return (torch.int8,)


def _checked(matrix: torch.Tensor, format: str, operand: str, fp8_dtype: torch.dtype) -> _Rounding:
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
    return _Rounding(lines, format, operand, torch.int8 if format == "int8-scaled" else fp8_dtype)


def quantize_weight(
    weight: torch.Tensor,
    format: str,
    *,
    group_size: int | None = None,
    zero_points: bool = False,
    tensor_scale: torch.Tensor | None = None,
) -> PackedWeight:
    """A linear layer's [N,K] weight, or experts' [E,N,K], rounded to nearest and packed.

    `format` is a workload's name. Only "w4a16" has a choice of `group_size` (32, 64 or the default
    128) and `zero_points`. Its scales take the weight's 16-bit type, which the activations share.
    "wnvfp4a16" takes a `tensor_scale`, or else finds one for the weight or for each expert.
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
    outer = _given_tensor_scale(weight, format, tensor_scale)
    if kind.has_tensor_scale:
        codes, scales, outer = by_experts(_nvfp4_weight_codes, weight, outer)
        return pack_weight(format, codes, (scales, outer))
    block = kind.block(weight.shape[-1], group_size)
    rounded = by_experts(lambda some: _weight_codes(some, format, block, zero_points), weight)
    return pack_weight(format, *rounded, group_size=group_size or None)


def _given_tensor_scale(lines: torch.Tensor, format: str, scale: object) -> torch.Tensor | None:
    if scale is None:
        return None
    if not ALL_FORMATS[format].has_tensor_scale:
        raise ValueError(f"tensor_scale is for NVFP4, and {format} takes none")
    return require_tensor_scale("tensor_scale", scale, lines.shape[:-2], lines.device).detach()


def _require_finite(weight: torch.Tensor) -> None:
    if not weight.is_meta and not weight.isfinite().all():
        raise ValueError("the weight holds infinite or NaN values")


def _nvfp4_weight_codes(
    weight: torch.Tensor, outer: torch.Tensor | None
) -> tuple[torch.Tensor, ...]:
    _require_finite(weight)
    if outer is None:
        outer = nvfp4_tensor_scale(weight)
    elif not outer.is_meta and not outer.min() > 0:
        raise ValueError(f"tensor_scale must be above zero; found {float(outer.min()):g}")
    return *nvfp4_codes(weight, outer), outer


def _weight_codes(
    weight: torch.Tensor, format: str, block: Block, zero_points: bool
) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor | None]:
    _require_finite(weight)
    if format == "wmxfp4a16":
        codes, scales = mxfp4_codes(weight)
        return codes, scales.view(torch.uint8), None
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
