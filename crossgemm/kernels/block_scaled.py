"""K steps for FP8 and FP4 operands whose scales vary along K.

Both scale matrices are [lines, groups], where a line is a row of A or a column of B.
"""

from typing import NamedTuple

import triton
import triton.language as tl

from crossgemm.kernels.access import Extent, batch_base, lines_from, load_swizzled, load_tile


class Scales(NamedTuple):
    """Pointers or descriptors, with None for what a format lacks."""

    a: tl.tensor
    a_extent: Extent
    b: tl.tensor
    b_extent: Extent
    zeros: tl.tensor  # the zero points of packed weights, laid out as `a`


class Position(NamedTuple):
    """Where a step's tiles begin: A's at (row, k), and B's at (k, column)."""

    batch: tl.tensor
    row: tl.tensor
    column: tl.tensor
    k: tl.tensor


@triton.jit
def dot_unit_scales(a: tl.tensor, b: tl.tensor, acc: tl.tensor) -> tl.tensor:
    """tl.dot of FP8 by the MX instruction. Scales of None would make Triton widen to bf16."""
    of_a = tl.full((a.shape[0], a.shape[1] // 32), 127, tl.uint8)
    of_b = tl.full((b.shape[1], b.shape[0] // 32), 127, tl.uint8)
    return tl.dot_scaled(a, of_a, "e4m3", b, of_b, "e4m3", acc)


@triton.jit
def line_scales(
    scale_ptr: tl.tensor,
    extent: Extent,
    batch: tl.tensor,
    first_line: tl.tensor,
    group: tl.tensor,
    LINES: tl.constexpr,
    LINES_PER_SCALE: tl.constexpr,
    BATCHED: tl.constexpr,
) -> tl.tensor:
    """One group's scale for each line of a tile, or a scalar if they all share it."""
    if LINES <= LINES_PER_SCALE:
        index = first_line // LINES_PER_SCALE
    else:
        index = lines_from(first_line, LINES) // LINES_PER_SCALE
        if len(group.shape) == 2:
            index = index[:, None]
    # Past an edge the operand is zero or the result is dropped, so any scale will do.
    index, group = tl.minimum(index, extent.rows - 1), tl.minimum(group, extent.columns - 1)
    base = batch_base(scale_ptr, extent, batch, BATCHED)
    return tl.load(base + index * extent.row_stride + group * extent.column_stride)


@triton.jit
def multiply_blocks(
    a: tl.tensor,
    b: tl.tensor,
    acc: tl.tensor,
    scales: Scales,
    position: Position,
    MAINLOOP: tl.constexpr,
) -> tl.tensor:
    tl.static_assert(
        MAINLOOP.block_k <= MAINLOOP.group_size, "a K step must lie within one scale block"
    )
    batch, row, column, k = position
    group = k // MAINLOOP.group_size
    rows = line_scales(
        scales.a,
        scales.a_extent,
        batch,
        row,
        group,
        acc.shape[0],
        MAINLOOP.a_rows_per_scale,
        MAINLOOP.a_batched,
    )
    columns = line_scales(
        scales.b, scales.b_extent, batch, column, group,
        acc.shape[1], MAINLOOP.b_columns_per_scale, MAINLOOP.b_batched,
    )  # fmt: skip
    # Where one side is a scalar, it goes into the other, leaving one multiply-add an element.
    if len(columns.shape) == 0:
        scale = (rows * columns)[:, None]
    elif len(rows.shape) == 0:
        scale = (rows * columns)[None, :]
    else:
        scale = rows[:, None] * columns[None, :]
    partial = dot_unit_scales(a, b, tl.zeros_like(acc)) if MAINLOOP.unit_scales else tl.dot(a, b)
    return acc + partial * scale


@triton.jit
def spread(tile: tl.tensor, COLUMNS: tl.constexpr) -> tl.tensor:
    """Repeats each group's value of a [rows, groups] tile. A scalar stays as it is."""
    if len(tile.shape) == 2:
        ROWS: tl.constexpr = tile.shape[0]
        GROUPS: tl.constexpr = tile.shape[1]
        tile = tile.reshape(ROWS, GROUPS, 1).broadcast_to(ROWS, GROUPS, COLUMNS // GROUPS)
        tile = tile.reshape(ROWS, COLUMNS)
    return tile


@triton.jit
def _scales_in_bf16(scales: tl.tensor, TYPE: tl.constexpr) -> tl.tensor:
    """From their bytes, since not every chip's Triton knows their types."""
    if TYPE == "float8_e8m0fnu":  # the byte 0 is a subnormal in bf16, and 255 is NaN
        bits = tl.maximum(scales.to(tl.int16) << 7, 0x40)
        bits = tl.where(scales == 255, 0x7FC0, bits).to(tl.int16)
        values = bits.to(tl.bfloat16, bitcast=True)
    else:  # e4m3 without a sign, under bf16's bias
        bits = (scales.to(tl.int16) & 0x7F) << 4
        bits = tl.where(bits == 0x7F0, 0x7FC0, bits).to(tl.int16)
        values = bits.to(tl.bfloat16, bitcast=True) * tl.cast(2.0**120, tl.bfloat16)
    return values


@triton.jit
def _widened(codes: tl.tensor, scales: tl.tensor, K_AXIS: tl.constexpr) -> tl.tensor:
    """Codes times their [lines, groups] scales, in bf16, which has bits enough for a product."""
    scales = spread(scales, codes.shape[K_AXIS])
    return codes.to(tl.bfloat16) * (scales if K_AXIS == 1 else scales.T)


@triton.jit
def _e2m1_values(pairs: tl.tensor) -> tl.tensor:
    """[lines, K] in bf16, from [lines, K/2] bytes."""
    both = pairs.to(tl.uint16)
    codes = tl.join(both, both >> 4).reshape(pairs.shape[0], 2 * pairs.shape[1])
    bits = ((codes & 7) << 6) | ((codes & 8) << 12)
    return bits.to(tl.bfloat16, bitcast=True) * tl.cast(2.0**126, tl.bfloat16)


@triton.jit
def multiply_microscaled(
    a: tl.tensor,
    b: tl.tensor,
    acc: tl.tensor,
    scales: Scales,
    position: Position,
    MAINLOOP: tl.constexpr,
) -> tl.tensor:
    batch, row, column, k = position
    group = k // MAINLOOP.group_size
    if MAINLOOP.a_swizzled_mode == "":
        a_scales = load_tile(
            scales.a, scales.a_extent, batch, row, group, acc.shape[0], MAINLOOP.groups,
            MAINLOOP.scale_mode, False, MAINLOOP.a_batched, True, MAINLOOP.ragged_k,
        )  # fmt: skip
        b_scales = load_tile(
            scales.b, scales.b_extent, batch, column, group, acc.shape[1], MAINLOOP.groups,
            MAINLOOP.scale_mode, False, MAINLOOP.b_batched, True, MAINLOOP.ragged_k,
        )  # fmt: skip
    else:
        a_scales = load_swizzled(
            scales.a, scales.a_extent, row, group, acc.shape[0], MAINLOOP.groups,
            MAINLOOP.a_swizzled_mode, MAINLOOP.ragged_k,
        )  # fmt: skip
        b_scales = load_swizzled(
            scales.b, scales.b_extent, column, group, acc.shape[1], MAINLOOP.groups,
            MAINLOOP.b_swizzled_mode, MAINLOOP.ragged_k,
        )  # fmt: skip
    CODES: tl.constexpr = "e2m1" if a.dtype == tl.uint8 else "e4m3"
    SCALES: tl.constexpr = MAINLOOP.scale_type
    if MAINLOOP.scaled_mma:
        if SCALES == "float8_e4m3fn":
            a_scales = a_scales.to(tl.float8e4nv, bitcast=True)
            b_scales = b_scales.to(tl.float8e4nv, bitcast=True)
        acc = tl.dot_scaled(a, a_scales, CODES, b, b_scales, CODES, acc)
    else:  # Triton would emulate it in the same way, but it reads the scale 2^−127 as zero
        if CODES == "e2m1":
            a, b = _e2m1_values(a), _e2m1_values(b.T).T
        a = _widened(a, _scales_in_bf16(a_scales, SCALES), 1)
        acc = tl.dot(a, _widened(b, _scales_in_bf16(b_scales, SCALES), 0), acc)
    return acc
