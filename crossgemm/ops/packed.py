"""Quantized weights in the layout that kernels/dequant.py reads."""

from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import torch
from torch.nn.functional import pad
from torch.utils._pytree import register_pytree_node

from crossgemm.backends.configs.tiling import ceil_div
from crossgemm.ops.checks import HALF_TYPES, optional_integer, require_tensor
from crossgemm.ops.scales import E8M0, Block, block_count, scale_values, spread_scales
from crossgemm.ops.slicing import by_experts
from crossgemm.specs import MX_BLOCK, SCALE_BLOCK, WEIGHT_BITS, Scaling

PITCH = 16  # group scales are padded to this many columns, so that TMA can load them
# The kernel folds a power of two into each scale, which must stay finite in 16 bits.
LARGEST_SCALE = 2.0**24
LARGEST_FP16_SCALE = 65504 / 8

Stored = tuple[torch.Tensor, torch.Tensor, torch.Tensor | None]


class Format(NamedTuple):
    packed_type: str  # a key of WEIGHT_BITS
    code_type: torch.dtype  # of one unpacked code
    scaling: Scaling
    scale_types: tuple[torch.dtype, ...]  # as stored
    group_sizes: tuple[int, ...]  # the first is the default; 0 means all of K

    @property
    def bits(self) -> int:
        return WEIGHT_BITS[self.packed_type]

    def block(self, k: int, group_size: int) -> Block:
        return SCALE_BLOCK if self.scaling == "block" else 1, group_size or max(k, 1)

    def words_shape(self, n: int, k: int) -> tuple[int, int]:
        return n, ceil_div(k * self.bits, 128) * 4

    def scales_shape(self, n: int, k: int, group_size: int) -> tuple[int, int]:
        if self.scaling == "row":
            return n, 1
        down, across = block_count((n, k), self.block(k, group_size))
        return (down, across) if self.scaling == "block" else (across, n + -n % PITCH)


FORMATS = {
    "w8a16": Format("int8", torch.int8, "row", (torch.float32,), (0,)),
    "wfp8a16": Format(
        "float8_e4m3fn", torch.float8_e4m3fn, "block", (torch.float32,), (SCALE_BLOCK,)
    ),
    "w4a16": Format("uint4", torch.uint8, "group", HALF_TYPES, (128, 64, 32)),
    "wmxfp4a16": Format("float4_e2m1", torch.uint8, "mx", (torch.uint8,), (MX_BLOCK,)),
}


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

    @property
    def device(self) -> torch.device:
        return self._words.device

    def to(self, device: torch.device | str) -> Self:
        if not isinstance(device, torch.device | str | int):
            raise TypeError(f"a packed weight can change its device alone; got {device!r}")
        device = torch.device(device)
        zeros = None if self._zeros is None else self._zeros.to(device)
        return replace(
            self, _words=self._words.to(device), _scales=self._scales.to(device), _zeros=zeros
        )

    def unpack(self) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor | None]:
        """The codes, scales and zero points, as pack_weight takes them."""
        kind, k = FORMATS[self.format], self.shape[-1]
        words, scales, zeros = stored_rows(self)
        (codes,) = by_experts(lambda some: (_codes(kind, some, k),), words)
        return codes, scales, None if zeros is None else zeros.to(torch.uint8)

    def dequantize(self, dtype: torch.dtype = torch.float32) -> torch.Tensor:
        """The [N,K] values that the weight stands for."""
        if dtype not in (*HALF_TYPES, torch.float32, torch.float64):
            raise TypeError(f"dtype must be a torch float type of 16 bits or more, not {dtype!r}")
        exact = torch.promote_types(dtype, torch.float32)

        def scaled(*stored: Any) -> tuple[torch.Tensor]:
            some = from_stored(self.format, self.shape[-2:], self.group_size, *stored)
            values, scales, block = decode(some)
            return ((values.to(exact) * spread_scales(scales, block, some.shape)).to(dtype),)

        return by_experts(scaled, self._words, self._scales, self._zeros)[0]


def from_stored(
    format: str,
    matrix_shape: tuple[int, ...],
    group_size: int,
    words: torch.Tensor,
    scales: torch.Tensor,
    zeros: torch.Tensor | None,
) -> PackedWeight:
    """A weight of as many experts as the tensors hold."""
    shape = (*words.shape[:-2], *matrix_shape)
    return PackedWeight(format, shape, group_size, words, scales, zeros)


def stored_rows(weight: PackedWeight) -> Stored:
    """Views of the words, scales and zero points, with a row for each row or block of rows."""
    scales, zeros, n = weight._scales, weight._zeros, weight.shape[-2]
    if FORMATS[weight.format].scaling in ("group", "mx"):
        scales, zeros = scales[..., :n].mT, None if zeros is None else zeros[..., :n].mT
    return weight._words, scales, zeros


def from_rows(
    format: str,
    k: int,
    group_size: int,
    words: torch.Tensor,
    scales: torch.Tensor,
    zeros: torch.Tensor | None,
) -> PackedWeight:
    """The reverse of stored_rows."""
    if FORMATS[format].scaling in ("group", "mx"):
        scales = _group_major(scales.view(torch.uint8) if scales.dtype == E8M0 else scales)
        zeros = None if zeros is None else _group_major(zeros.to(scales.dtype))
    else:
        scales = scales.to(torch.float32, memory_format=torch.contiguous_format, copy=True)
    shape = words.shape[-2], k
    return from_stored(format, shape, group_size, words.contiguous(), scales.detach(), zeros)


def decode(weight: PackedWeight) -> tuple[torch.Tensor, torch.Tensor, Block]:
    """The unscaled values, the fp32 scales, and the block that shares each."""
    codes, scales, zeros = weight.unpack()
    block = FORMATS[weight.format].block(weight.shape[-1], weight.group_size)
    values = codes.to(torch.bfloat16)  # which holds every code exactly
    if weight.format == "w4a16":
        values = values - (8 if zeros is None else spread_scales(zeros, block, weight.shape))
    elif weight.format == "wmxfp4a16":
        steps = (codes & 7).to(torch.bfloat16)
        sizes = torch.where(steps < 4, steps / 2, torch.where(steps < 7, steps - 2, 6.0))
        values = torch.where(codes < 8, sizes, -sizes)
    return values, scale_values(scales), block


def pack_weight(
    format: str,
    codes: torch.Tensor,
    scales: torch.Tensor,
    zeros: torch.Tensor | None = None,
    *,
    group_size: int | None = None,
) -> PackedWeight:
    """Repack a weight that is already quantized: one code an element of `codes`, [N,K] or [E,N,K].

    docs/api.md gives each format's types and shapes. The scales' shape implies `group_size`.
    """
    kind = find_format(format)
    k = require_tensor(f"{format} codes", codes, [kind.code_type], dimensions=(2, 3)).shape[-1]
    if not codes.numel():
        raise ValueError(f"a weight cannot be empty; got {list(codes.shape)}")
    if group_size is None and torch.is_tensor(scales) and scales.shape[:-1] == codes.shape[:-1]:
        # Two sizes give the same count only where one group holds all of K, and then agree.
        groups = scales.shape[-1]
        fitting = (size for size in kind.group_sizes if size and ceil_div(k, size) == groups)
        group_size = next(fitting, None)
    group_size = group_size_of(format, group_size)
    shape, device = block_count(codes.shape, kind.block(k, group_size)), codes.device
    allowed = {"mx": (E8M0, torch.uint8), "group": HALF_TYPES}.get(
        kind.scaling, (torch.float32, *HALF_TYPES)
    )
    require_tensor(f"{format} scales", scales, allowed, shape=shape, device=device)
    if zeros is not None:
        if kind.scaling != "group":
            raise ValueError(f"{format} has no zero points")
        require_tensor("zeros", zeros, [torch.uint8], shape=shape, device=device)

    def packed(codes: torch.Tensor, *others: Any) -> tuple[torch.Tensor]:
        if not codes.is_meta:  # as a plugin's are under `crossgemm compile`
            _check_values(kind, codes, *others)
        return (_words(kind, codes),)

    (words,) = by_experts(packed, codes, scales, zeros)
    return from_rows(format, k, group_size, words, scales, zeros)


def _check_values(
    kind: Format, codes: torch.Tensor, scales: torch.Tensor, zeros: torch.Tensor | None
) -> None:
    if kind.bits == 4 and codes.max() > 15:
        raise ValueError(f"4-bit codes must be from 0 to 15, one a byte; found {int(codes.max())}")
    if kind.code_type.is_floating_point and (codes.view(torch.uint8) & 0x7F).max() == 0x7F:
        raise ValueError("the codes hold NaN")
    if zeros is not None and zeros.max() > 16:
        raise ValueError(f"zero points must be from 0 to 16; found {int(zeros.max())}")
    in_fp16 = kind.scaling == "group" and scales.dtype == torch.float16
    limit = LARGEST_FP16_SCALE if in_fp16 else LARGEST_SCALE
    if not (largest := float(scale_values(scales.detach()).abs().max())) <= limit:
        raise ValueError(f"scales must be finite and at most {limit:g} in size; found {largest:g}")


def _words(kind: Format, codes: torch.Tensor) -> torch.Tensor:
    *rows, k = codes.shape
    unsigned = codes.view(torch.uint8) ^ (0x80 if kind.code_type == torch.int8 else 0)
    runs = pad(unsigned, (0, -k % (128 // kind.bits))).reshape(*rows, -1, 16 // kind.bits, 8)
    if kind.bits == 4:
        runs = runs[..., 0::2, :] | (runs[..., 1::2, :] << 4)
    return runs.mT.reshape(*rows, -1).contiguous().view(torch.int32)


def _codes(kind: Format, words: torch.Tensor, k: int) -> torch.Tensor:
    halves = words.view(torch.int16).reshape(*words.shape[:-1], words.shape[-1] // 4, 1, 8)
    shifts = torch.arange(0, 16, kind.bits, dtype=torch.int16, device=words.device)
    fields = (halves >> shifts[:, None]) & ((1 << kind.bits) - 1)
    codes = fields.to(torch.uint8).flatten(-3)[..., :k]
    return (codes ^ 0x80 if kind.code_type == torch.int8 else codes).view(kind.code_type)


def _group_major(matrix: torch.Tensor) -> torch.Tensor:
    *experts, n, groups = matrix.shape
    stored = matrix.new_zeros(*experts, groups, n + -n % PITCH)
    stored[..., :n] = matrix.mT
    return stored


def _flatten(weight: PackedWeight) -> tuple[list[Any], Any]:
    tensors = [one for one in (weight._words, weight._scales, weight._zeros) if one is not None]
    return tensors, (weight.format, weight.shape, weight.group_size)


register_pytree_node(PackedWeight, _flatten, lambda tensors, about: PackedWeight(*about, *tensors))
