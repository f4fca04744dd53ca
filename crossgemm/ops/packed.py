"""Quantized weights in the layout that kernels/dequant.py reads."""

from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import torch
from torch.nn.functional import pad
from torch.utils._pytree import register_pytree_node

from crossgemm.backends.tiling import ceil_div
from crossgemm.ops.checks import HALF_TYPES, optional_integer, require_tensor
from crossgemm.ops.scales import E8M0, Block, block_count, scale_values, spread_scales
from crossgemm.specs import MX_BLOCK, SCALE_BLOCK, WEIGHT_BITS, Scaling

PITCH = 16  # group scales are padded to this many columns, so that TMA can load them
# The kernel folds a power of two into each scale, which must stay finite in 16 bits.
LARGEST_SCALE = 2.0**24
LARGEST_FP16_SCALE = 65504 / 8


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
    """A quantized [N,K] weight. quantize_weight, pack_weight, from_gptq and from_awq make one.

    The underscored tensors' layout may change between releases: save what `unpack` returns.
    """

    format: str
    shape: tuple[int, int]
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
        kind, (n, k) = FORMATS[self.format], self.shape
        halves = self._words.view(torch.int16).reshape(n, self._words.shape[1] // 4, 1, 8)
        shifts = torch.arange(0, 16, kind.bits, dtype=torch.int16, device=self.device)
        fields = (halves >> shifts[:, None]) & ((1 << kind.bits) - 1)
        codes = fields.to(torch.uint8).flatten(1)[:, :k]
        if kind.code_type == torch.int8:
            codes = codes ^ 0x80
        scales, zeros = self._scales, self._zeros
        if kind.scaling in ("group", "mx"):
            scales = scales[:, :n].mT
            zeros = None if zeros is None else zeros[:, :n].mT.to(torch.uint8)
        return codes.view(kind.code_type), scales, zeros

    def dequantize(self, dtype: torch.dtype = torch.float32) -> torch.Tensor:
        """The [N,K] values that the weight stands for."""
        if dtype not in (*HALF_TYPES, torch.float32, torch.float64):
            raise TypeError(f"dtype must be a torch float type of 16 bits or more, not {dtype!r}")
        values, scales, block = decode(self)
        exact = torch.promote_types(dtype, torch.float32)
        return (values.to(exact) * spread_scales(scales, block, self.shape)).to(dtype)


def decode(weight: PackedWeight) -> tuple[torch.Tensor, torch.Tensor, Block]:
    """The unscaled values, the fp32 scales, and the block that shares each."""
    codes, scales, zeros = weight.unpack()
    block = FORMATS[weight.format].block(weight.shape[1], weight.group_size)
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
    """Repack a weight that is already quantized: one code an element of `codes`, which is [N,K].

    docs/api.md gives each format's types and shapes. The scales' shape implies `group_size`.
    """
    kind = find_format(format)
    n, k = require_tensor(f"{format} codes", codes, [kind.code_type], dimensions=2).shape
    if not n or not k:
        raise ValueError(f"a weight cannot be empty; got {[n, k]}")
    if group_size is None and isinstance(scales, torch.Tensor) and scales.shape[:-1] == (n,):
        # Two sizes give the same count only where one group holds all of K, and then agree.
        groups = scales.shape[1]
        fitting = (size for size in kind.group_sizes if size and ceil_div(k, size) == groups)
        group_size = next(fitting, None)
    group_size = group_size_of(format, group_size)
    shape, device = block_count((n, k), kind.block(k, group_size)), codes.device
    allowed = {"mx": (E8M0, torch.uint8), "group": HALF_TYPES}.get(
        kind.scaling, (torch.float32, *HALF_TYPES)
    )
    require_tensor(f"{format} scales", scales, allowed, shape=shape, device=device)
    if zeros is not None:
        if kind.scaling != "group":
            raise ValueError(f"{format} has no zero points")
        require_tensor("zeros", zeros, [torch.uint8], shape=shape, device=device)
    if not codes.is_meta:  # as a plugin's are under `crossgemm compile`
        _check_values(kind, codes, scales, zeros)

    if kind.scaling in ("group", "mx"):
        scales = _group_major(scales.view(torch.uint8) if scales.dtype == E8M0 else scales)
        zeros = None if zeros is None else _group_major(zeros.to(scales.dtype))
    else:
        scales = scales.to(torch.float32, memory_format=torch.contiguous_format, copy=True)
    return PackedWeight(format, (n, k), group_size, _words(kind, codes), scales.detach(), zeros)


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
    n, k = codes.shape
    unsigned = codes.view(torch.uint8) ^ (0x80 if kind.code_type == torch.int8 else 0)
    runs = pad(unsigned, (0, -k % (128 // kind.bits))).reshape(n, -1, 16 // kind.bits, 8)
    if kind.bits == 4:
        runs = runs[:, :, 0::2] | (runs[:, :, 1::2] << 4)
    return runs.mT.reshape(n, -1).contiguous().view(torch.int32)


def _group_major(matrix: torch.Tensor) -> torch.Tensor:
    stored = matrix.new_zeros(matrix.shape[1], len(matrix) + -len(matrix) % PITCH)
    stored[:, : len(matrix)] = matrix.mT
    return stored


def _flatten(weight: PackedWeight) -> tuple[list[Any], Any]:
    tensors = [one for one in (weight._words, weight._scales, weight._zeros) if one is not None]
    return tensors, (weight.format, weight.shape, weight.group_size)


register_pytree_node(PackedWeight, _flatten, lambda tensors, about: PackedWeight(*about, *tensors))
