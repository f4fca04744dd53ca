"""Gate and up weights, interleaved so that one tile of the product holds both."""

from dataclasses import dataclass, field, replace
from typing import Any, NoReturn, Self

import torch
from torch.utils._pytree import register_pytree_node

from crossgemm.backends.configs.tiling import ceil_div
from crossgemm.ops.checks import FP8_TYPES, HALF_TYPES, optional_integer, require_tensor
from crossgemm.ops.packed import FORMATS, PackedWeight, from_rows, stored_rows
from crossgemm.ops.problem import dtype_name
from crossgemm.ops.scales import block_count
from crossgemm.specs import ALL_FORMATS, INTERLEAVES, SCALE_BLOCK

USUAL_INTERLEAVE = 8  # gate and up meet in one thread, whatever the tile's width
# 128 rows share a scale, so they must stay together.
BLOCK_FORMATS = tuple(name for name, one in ALL_FORMATS.items() if one.rows_per_scale > 1)
HALF_FORMATS = {torch.bfloat16: "bf16", torch.float16: "fp16"}

Half = torch.Tensor | PackedWeight
Pair = tuple[torch.Tensor, torch.Tensor]


@dataclass(frozen=True, eq=False)
class GatedWeight:
    """Gate and up weights, each [H,K] or [E,H,K]. pack_swiglu makes one.

    The underscored fields' layout may change between releases: save what `unpack` returns.
    """

    format: str
    shape: tuple[int, ...]
    interleave: int
    _rows: Half = field(repr=False)
    _scales: torch.Tensor | None = field(default=None, repr=False)

    @property
    def device(self) -> torch.device:
        return self._rows.device

    def to(self, device: torch.device | str) -> Self:
        if not isinstance(device, torch.device | str | int):
            raise TypeError(f"a gated weight can change its device alone; got {device!r}")
        device = torch.device(device)
        scales = None if self._scales is None else self._scales.to(device)
        return replace(self, _rows=self._rows.to(device), _scales=scales)

    def unpack(self) -> tuple[Half, Half, Pair | None]:
        """Copies of gate, up and `scales`, as pack_swiglu takes them."""
        rows, (h, k), run = self._rows, self.shape[-2:], self.interleave
        if isinstance(rows, torch.Tensor):
            blocks = ceil_div(h, SCALE_BLOCK)
            scales = None if self._scales is None else _separated(self._scales, 1, blocks)
            return *_separated(rows, run, h), scales
        words, row_scales, zeros, outer = stored_rows(rows)
        share, tiny = FORMATS[self.format].rows_per_scale, rows._has_tiny_scales
        gate, up = (
            replace(from_rows(self.format, k, rows.group_size, *stored), _has_tiny_scales=tiny)
            for stored in zip(
                _separated(words, run, h),
                _separated(row_scales, run // share, ceil_div(h, share)),
                (None, None) if zeros is None else _separated(zeros, run, h),
                (None, None) if outer is None else _separated(outer, run, h),
                strict=True,
            )
        )
        return gate, up, None

    def _refuse_transpose(self) -> NoReturn:
        raise AttributeError("a GatedWeight cannot be transposed; the ops take it as it is")

    T = mT = t = transpose = property(_refuse_transpose)


def pack_swiglu(
    gate: Half, up: Half, *, scales: Pair | None = None, interleave: int | None = None
) -> GatedWeight:
    """The weights of silu(a @ gate.T) * (a @ up.T), for swiglu_matmul or grouped_matmul.

    `gate` and `up` are [H,K] or [E,H,K]: 16-bit tensors, two like PackedWeights, or FP8 tensors
    with `scales=(gate_scales, up_scales)`, each [H/128,K/128] or [E,H/128,K/128]. Their rows
    alternate in runs of `interleave`, which is 1, 8, 64 or 128.
    """
    if isinstance(gate, PackedWeight) and isinstance(up, PackedWeight):
        if scales is not None:
            raise ValueError("packed weights hold their own scales, so scales must be None")
        return _from_packed(gate, up, interleave)
    if isinstance(gate, PackedWeight) or isinstance(up, PackedWeight):
        raise TypeError("gate and up must both be tensors, or both be PackedWeights")
    require_tensor("gate", gate, (*HALF_TYPES, *FP8_TYPES), dimensions=(2, 3))
    require_tensor("up", up, [gate.dtype], shape=gate.shape, device=gate.device)
    if not gate.numel():
        raise ValueError(f"a weight cannot be empty; got {list(gate.shape)}")
    format = HALF_FORMATS.get(gate.dtype, "fp8-block")
    run = interleave_of(format, interleave)
    if format != "fp8-block" and scales is not None:
        raise ValueError(f"{dtype_name(gate.dtype)} weights have no scales; only FP8 ones do")
    block_scales = _block_scales(gate, scales) if format == "fp8-block" else None
    return GatedWeight(format, tuple(gate.shape), run, _alternated(gate, up, run), block_scales)


def interleave_of(format: str, wanted: int | None) -> int:
    wanted = optional_integer("interleave", wanted)
    if format in BLOCK_FORMATS:
        if wanted not in (None, SCALE_BLOCK):
            raise ValueError(
                f"{format} has a scale for each {SCALE_BLOCK} rows, so its interleave must be "
                f"{SCALE_BLOCK}, not {wanted}"
            )
        return SCALE_BLOCK
    if wanted is not None and wanted not in INTERLEAVES:
        raise ValueError(f"interleave must be {' or '.join(map(str, INTERLEAVES))}, not {wanted}")
    return wanted or USUAL_INTERLEAVE


def _block_scales(gate: torch.Tensor, scales: object) -> torch.Tensor:
    if not isinstance(scales, tuple | list) or len(scales) != 2:
        raise TypeError("FP8 weights need scales=(gate_scales, up_scales)")
    shape, types = block_count(gate.shape, (SCALE_BLOCK, SCALE_BLOCK)), (torch.float32, *HALF_TYPES)
    of_gate, of_up = (
        require_tensor(f"{name}'s scales", one, types, shape=shape, device=gate.device).float()
        for name, one in zip(("gate", "up"), scales, strict=True)
    )
    return _alternated(of_gate, of_up, 1)


def _from_packed(gate: PackedWeight, up: PackedWeight, interleave: int | None) -> GatedWeight:
    for name, of_gate, of_up in (
        ("format", gate.format, up.format),
        ("shape", list(gate.shape), list(up.shape)),
        ("group size", gate.group_size, up.group_size),
        ("type of scales", dtype_name(gate._scales.dtype), dtype_name(up._scales.dtype)),
        ("device", gate.device, up.device),
    ):
        if of_gate != of_up:
            raise ValueError(f"gate and up must share a {name}; got {of_gate} and {of_up}")
    run = interleave_of(gate.format, interleave)
    gate_words, gate_scales, gate_zeros, gate_outer = stored_rows(gate)
    up_words, up_scales, up_zeros, up_outer = stored_rows(up)
    # A row's words hold no other row's codes, and padding's scale of zero makes its weights zero.
    words = _alternated(gate_words, up_words, run)
    scales = _alternated(gate_scales, up_scales, run // FORMATS[gate.format].rows_per_scale)
    zeros = None
    if gate_zeros is not None or up_zeros is not None:  # a checkpoint may have one symmetric half
        eights = torch.full_like(gate_scales, 8)
        zeros = _alternated(
            eights if gate_zeros is None else gate_zeros,
            eights if up_zeros is None else up_zeros,
            run,
        )
    outer = None
    if gate_outer is not None and up_outer is not None:
        outer = _alternated(gate_outer, up_outer, run)
    rows = from_rows(gate.format, gate.shape[-1], gate.group_size, words, scales, zeros, outer)
    rows = replace(rows, _has_tiny_scales=gate._has_tiny_scales or up._has_tiny_scales)
    return GatedWeight(gate.format, gate.shape, run, rows)


def _alternated(gate: torch.Tensor, up: torch.Tensor, run: int) -> torch.Tensor:
    """`run` rows of gate, `run` of up, and so on. Zeros fill the last two runs."""
    *experts, h, width = gate.shape
    whole, tail = h // run, h % run
    runs = gate.new_zeros(*experts, ceil_div(h, run), 2, run, width)
    for side, half in enumerate((gate.detach(), up.detach())):
        runs[..., :whole, side, :, :] = half[..., : h - tail, :].unflatten(-2, (whole, run))
        if tail:
            runs[..., whole, side, :tail, :] = half[..., h - tail :, :]
    return runs.flatten(-4, -2)


def _separated(rows: torch.Tensor, run: int, h: int) -> Pair:
    sides = rows.unflatten(-2, (-1, 2, run)).movedim(-3, 0)
    gate, up = (
        side.clone(memory_format=torch.contiguous_format).flatten(-3, -2)[..., :h, :].contiguous()
        for side in sides
    )
    return gate, up


def _flatten(weight: GatedWeight) -> tuple[list[Any], Any]:
    parts = [one for one in (weight._rows, weight._scales) if one is not None]
    return parts, (weight.format, weight.shape, weight.interleave)


register_pytree_node(GatedWeight, _flatten, lambda parts, about: GatedWeight(*about, *parts))
