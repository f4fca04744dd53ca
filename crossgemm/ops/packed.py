"""Quantized weights in the layout that kernels/dequant.py reads."""

from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Self

import torch
from torch.nn.functional import pad
from torch.utils._pytree import register_pytree_node

from crossgemm.backends.configs.tiling import ceil_div
from crossgemm.ops.checks import (
    HALF_TYPES,
    optional_integer,
    require_tensor,
    require_tensor_scale,
    require_two_levels,
)
from crossgemm.ops.fp4 import E4M3, e2m1_values, scale_words, scales_from_words
from crossgemm.ops.scales import E8M0, Block, block_count, block_peaks, scale_values, spread_scales
from crossgemm.ops.slicing import by_experts
from crossgemm.specs import ALL_FORMATS, Format

PITCH = 16  # group scales are padded to this many columns, so that TMA can load them
# The kernel folds a power of two into each scale, which must stay finite in 16 bits.
LARGEST_SCALE = 2.0**24
LARGEST_FP16_SCALE = 65504 / 8
TINY_SCALE = 2.0**-80  # below it, that power of two would make bf16 weights underflow
# What pack_weight takes for each scale_type.
SCALE_TYPES: dict[str, tuple[torch.dtype, ...]] = {
    "": HALF_TYPES,
    "float32": (torch.float32, *HALF_TYPES),
    "float8_e8m0fnu": (E8M0, torch.uint8),
    "float8_e4m3fn": (E4M3,),
}

# The words, scales, zero points and tensor scales.
Stored = tuple[torch.Tensor, torch.Tensor, torch.Tensor | None, torch.Tensor | None]


FORMATS = {name: one for name, one in ALL_FORMATS.items() if one.packed}


def _as_bf16(codes: torch.Tensor) -> torch.Tensor:
    return codes.to(torch.bfloat16)


# From a weight's codes to their values, before any zero point or scale. bf16 holds each exactly.
DECODERS = {
    "w8a16": _as_bf16,
    "wfp8a16": _as_bf16,
    "w4a16": _as_bf16,
    "wmxfp4a16": e2m1_values,
    "wnvfp4a16": e2m1_values,
}


def code_type(kind: Format) -> torch.dtype:
    """Of one unpacked code."""
    return torch.uint8 if kind.bits < 8 else getattr(torch, kind.element)


def find_format(name: str) -> Format:
    if not isinstance(name, str) or name not in FORMATS:
        raise ValueError(f"unknown weight format {name!r}; choose from {', '.join(FORMATS)}")
    return FORMATS[name]


def group_size_of(format: str, wanted: int | None) -> int:
    sizes, wanted = find_format(format).group_sizes, optional_integer("group_size", wanted)
    if wanted is not None and wanted not in sizes:
        choices = " or ".join(map(str, sorted(sizes))) if sizes[0] else "none: one scale a channel"
        raise ValueError(f"{format} has no group size {wanted}; it takes {choices}")
    return sizes[0] if wanted is None else wanted


@dataclass(frozen=True, eq=False)
class PackedWeight:
    """A quantized [N,K] weight, or experts' [E,N,K] weights.

    quantize_weight, pack_weight, from_gptq and from_awq make one. The underscored tensors' layout
    may change between releases: save what `unpack` returns.
    """

    format: str
    shape: tuple[int, ...]
    group_size: int
    _words: torch.Tensor = field(repr=False)
    _scales: torch.Tensor = field(repr=False)
    _zeros: torch.Tensor | None = field(default=None, repr=False)
    # [N,1], since rows of gate and of up may alternate.
    _tensor_scales: torch.Tensor | None = field(default=None, repr=False)
    _has_tiny_scales: bool = field(default=False, repr=False)

    @property
    def device(self) -> torch.device:
        return self._words.device

    def to(self, device: torch.device | str) -> Self:
        if not isinstance(device, torch.device | str | int):
            raise TypeError(f"a packed weight can change its device alone; got {device!r}")
        device = torch.device(device)
        moved: dict[str, Any] = {name: one.to(device) for name, one in _tensors(self).items()}
        return replace(self, **moved)

    def unpack(self) -> tuple[torch.Tensor, Any, torch.Tensor | None]:
        """The codes, scales and zero points, as pack_weight takes them."""
        kind, k = FORMATS[self.format], self.shape[-1]
        words, scales, zeros, outer = stored_rows(self)
        (codes,) = by_experts(lambda some: (_codes(kind, some, k),), words)
        if outer is not None:
            return codes, (scales_from_words(scales, k).to(E4M3), outer[..., 0, 0].clone()), None
        return codes, scales, None if zeros is None else zeros.to(torch.uint8)

    def dequantize(self, dtype: torch.dtype = torch.float32) -> torch.Tensor:
        """The [N,K] values that the weight stands for."""
        if dtype not in (*HALF_TYPES, torch.float32, torch.float64):
            raise TypeError(f"dtype must be a torch float type of 16 bits or more, not {dtype!r}")
        exact = torch.promote_types(dtype, torch.float32)

        def scaled(*tensors: Any) -> tuple[torch.Tensor]:
            some = from_stored(self.format, self.shape[-2:], self.group_size, *tensors)
            values, scales, block = decode(some, exact)
            return ((values.to(exact) * spread_scales(scales, block, some.shape)).to(dtype),)

        return by_experts(scaled, *stored(self))[0]


def stored(weight: PackedWeight) -> Stored:
    return weight._words, weight._scales, weight._zeros, weight._tensor_scales


def _tensors(weight: PackedWeight) -> dict[str, torch.Tensor]:
    named = zip(("_words", "_scales", "_zeros", "_tensor_scales"), stored(weight), strict=True)
    return {name: one for name, one in named if one is not None}


def from_stored(
    format: str,
    matrix_shape: tuple[int, ...],
    group_size: int,
    words: torch.Tensor,
    scales: torch.Tensor,
    zeros: torch.Tensor | None,
    tensor_scales: torch.Tensor | None,
) -> PackedWeight:
    """A weight of as many experts as the tensors hold."""
    shape = (*words.shape[:-2], *matrix_shape)
    return PackedWeight(format, shape, group_size, words, scales, zeros, tensor_scales)


def stored_rows(weight: PackedWeight) -> Stored:
    """Views of the stored tensors, with a row for each row or block of rows."""
    scales, zeros, n = weight._scales, weight._zeros, weight.shape[-2]
    if FORMATS[weight.format].is_group_major:
        scales, zeros = scales[..., :n].mT, None if zeros is None else zeros[..., :n].mT
    return weight._words, scales, zeros, weight._tensor_scales


def from_rows(
    format: str,
    k: int,
    group_size: int,
    words: torch.Tensor,
    scales: torch.Tensor,
    zeros: torch.Tensor | None,
    tensor_scales: torch.Tensor | None = None,
) -> PackedWeight:
    """The reverse of stored_rows."""
    if FORMATS[format].is_group_major:
        scales = _group_major(scales.view(torch.uint8) if scales.dtype == E8M0 else scales)
        zeros = None if zeros is None else _group_major(zeros.to(scales.dtype))
    else:
        scales = scales.to(torch.float32, memory_format=torch.contiguous_format, copy=True)
    shape = words.shape[-2], k
    return from_stored(
        format, shape, group_size, words.contiguous(), scales.detach(), zeros, tensor_scales
    )


def meta_weight(
    format: str,
    shape: tuple[int, ...],
    dtype: torch.dtype,
    group_size: int,
    has_zeros: bool = False,
) -> PackedWeight:
    """A weight's layout with no memory, for activations of `dtype`."""
    kind, (*experts, n, k) = FORMATS[format], shape
    empty = partial(torch.empty, device="meta")
    words = empty(*experts, n, ceil_div(k * kind.bits, 128) * 4, dtype=torch.int32)
    scale_type = getattr(torch, kind.scale_type) if kind.scale_type else dtype
    scales = empty(block_count(shape, kind.block(k, group_size)), dtype=scale_type)
    if kind.has_tensor_scale:
        outer = empty(*experts, n, 1, dtype=torch.float32)
        return from_rows(format, k, group_size, words, scale_words(scales), None, outer)
    return from_rows(format, k, group_size, words, scales, scales if has_zeros else None)


def decode(
    weight: PackedWeight, exact: torch.dtype = torch.float64
) -> tuple[torch.Tensor, torch.Tensor, Block]:
    """The unscaled values, the scales, and the block that shares each.

    The scales are fp32, or `exact` where each is the product of two levels.
    """
    kind, k = FORMATS[weight.format], weight.shape[-1]
    words, scales, zeros, outer = stored_rows(weight)
    (codes,) = by_experts(lambda some: (_codes(kind, some, k),), words)
    block = kind.block(k, weight.group_size)
    values = _values(kind, codes, None if zeros is None else zeros.to(torch.uint8), block)
    if outer is None:
        return values, scale_values(scales), block
    return values, scales_from_words(scales, k).to(exact) * outer, block


def _values(
    kind: Format, codes: torch.Tensor, zeros: torch.Tensor | None, block: Block
) -> torch.Tensor:
    values = DECODERS[kind.name](codes)
    if kind.element == "uint4":
        return values - (8 if zeros is None else spread_scales(zeros, block, codes.shape))
    return values


def pack_weight(
    format: str,
    codes: torch.Tensor,
    scales: Any,
    zeros: torch.Tensor | None = None,
    *,
    group_size: int | None = None,
) -> PackedWeight:
    """Repack a weight that is already quantized: one code an element of `codes`, [N,K] or [E,N,K].

    docs/api.md gives each format's types and shapes. The scales' shape implies `group_size`.
    For "wnvfp4a16", `scales` is a pair: those of the blocks, and that of the tensor or each expert.
    """
    kind = find_format(format)
    k = require_tensor(f"{format} codes", codes, [code_type(kind)], dimensions=(2, 3)).shape[-1]
    if not codes.numel():
        raise ValueError(f"a weight cannot be empty; got {list(codes.shape)}")
    outer = None
    if kind.has_tensor_scale:
        scales, outer = require_two_levels("scales", scales)
        outer = require_tensor_scale("the tensor's scale", outer, codes.shape[:-2], codes.device)
    if group_size is None and torch.is_tensor(scales) and scales.shape[:-1] == codes.shape[:-1]:
        # Two sizes give the same count only where one group holds all of K, and then agree.
        groups = scales.shape[-1]
        fitting = (size for size in kind.group_sizes if size and ceil_div(k, size) == groups)
        group_size = next(fitting, None)
    group_size = group_size_of(format, group_size)
    block = kind.block(k, group_size)
    shape, device = block_count(codes.shape, block), codes.device
    allowed = SCALE_TYPES[kind.scale_type]
    require_tensor(f"{format} scales", scales, allowed, shape=shape, device=device)
    if zeros is not None:
        if kind.element != "uint4":
            raise ValueError(f"{format} has no zero points")
        require_tensor("zeros", zeros, [torch.uint8], shape=shape, device=device)

    if outer is not None:
        return _packed_nvfp4(kind, codes, scales.detach(), outer.detach())
    tiny = []

    def packed(codes: torch.Tensor, *others: Any) -> tuple[torch.Tensor]:
        if not codes.is_meta:  # as a plugin's are under `crossgemm compile`
            _check_values(kind, codes, *others)
            tiny.append(group_size > 0 and _has_tiny_scales(kind, block, codes, *others))
        return (_words(kind, codes),)

    (words,) = by_experts(packed, codes, scales, zeros)
    return replace(
        from_rows(format, k, group_size, words, scales, zeros), _has_tiny_scales=any(tiny)
    )


def _packed_nvfp4(
    kind: Format, codes: torch.Tensor, scales: torch.Tensor, outer: torch.Tensor
) -> PackedWeight:
    k, group_size = codes.shape[-1], kind.group_sizes[0]

    def packed(codes: torch.Tensor, scales: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        if not codes.is_meta:
            _check_values(kind, codes, scales, None)
            if scales.float().min() < 0:
                raise ValueError("NVFP4's block scales have no sign, and one is negative")
        counts = spread_scales(scales.float() != 0, (1, group_size), codes.shape)
        return _words(kind, codes * counts), scale_words(scales)

    if not outer.is_meta and not outer.isfinite().all():
        raise ValueError("the tensor's scale must be finite")
    words, scales = by_experts(packed, codes, scales)
    of_rows = outer[..., None, None].repeat_interleave(codes.shape[-2], -2)
    return from_rows(kind.name, k, group_size, words, scales, None, of_rows)


def _has_tiny_scales(
    kind: Format,
    block: Block,
    codes: torch.Tensor,
    scales: torch.Tensor,
    zeros: torch.Tensor | None,
) -> bool:
    """A block of zeros does not count: MX quantizers give it the smallest scale."""
    sizes = scale_values(scales.detach()).abs()
    if not (is_tiny := (sizes > 0) & (sizes < TINY_SCALE)).any():
        return False
    return bool(block_peaks(_values(kind, codes, zeros, block), block)[is_tiny].any())


def _check_values(
    kind: Format, codes: torch.Tensor, scales: torch.Tensor, zeros: torch.Tensor | None
) -> None:
    if kind.bits == 4 and codes.max() > 15:
        raise ValueError(f"4-bit codes must be from 0 to 15, one a byte; found {int(codes.max())}")
    if code_type(kind).is_floating_point and (codes.view(torch.uint8) & 0x7F).max() == 0x7F:
        raise ValueError("the codes hold NaN")
    if zeros is not None and zeros.max() > 16:
        raise ValueError(f"zero points must be from 0 to 16; found {int(zeros.max())}")
    in_fp16 = not kind.scale_type and scales.dtype == torch.float16
    limit = LARGEST_FP16_SCALE if in_fp16 else LARGEST_SCALE
    if not (largest := float(scale_values(scales.detach()).abs().max())) <= limit:
        raise ValueError(f"scales must be finite and at most {limit:g} in size; found {largest:g}")


def _words(kind: Format, codes: torch.Tensor) -> torch.Tensor:
    *rows, k = codes.shape
    unsigned = codes.view(torch.uint8) ^ (0x80 if code_type(kind) == torch.int8 else 0)
    runs = pad(unsigned, (0, -k % (128 // kind.bits))).reshape(*rows, -1, 16 // kind.bits, 8)
    if kind.bits == 4:
        runs = runs[..., 0::2, :] | (runs[..., 1::2, :] << 4)
    return runs.mT.reshape(*rows, -1).contiguous().view(torch.int32)


def _codes(kind: Format, words: torch.Tensor, k: int) -> torch.Tensor:
    halves = words.view(torch.int16).reshape(*words.shape[:-1], words.shape[-1] // 4, 1, 8)
    shifts = torch.arange(0, 16, kind.bits, dtype=torch.int16, device=words.device)
    fields = (halves >> shifts[:, None]) & ((1 << kind.bits) - 1)
    codes = fields.to(torch.uint8).flatten(-3)[..., :k]
    return (codes ^ 0x80 if code_type(kind) == torch.int8 else codes).view(code_type(kind))


def _group_major(matrix: torch.Tensor) -> torch.Tensor:
    *experts, n, groups = matrix.shape
    stored = matrix.new_zeros(*experts, groups, n + -n % PITCH)
    stored[..., :n] = matrix.mT
    return stored


def _flatten(weight: PackedWeight) -> tuple[list[Any], Any]:
    tensors = _tensors(weight)
    about = weight.format, weight.shape, weight.group_size, weight._has_tiny_scales
    return list(tensors.values()), (*about, tuple(tensors))


def _unflatten(tensors: Any, about: Any) -> PackedWeight:
    format, shape, group_size, has_tiny_scales, names = about
    named = dict(zip(names, tensors, strict=True))
    return PackedWeight(format, shape, group_size, **named, _has_tiny_scales=has_tiny_scales)


register_pytree_node(PackedWeight, _flatten, _unflatten)
