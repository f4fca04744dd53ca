"""K steps for FP8 operands whose scales vary along K.

Both scale matrices are [lines, groups], where a line is a row of A or a column of B.
"""

from typing import NamedTuple

import triton
import triton.language as tl

from crossgemm.kernels.access import Extent, batch_base, lines_from, load_tile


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
def _widened(codes: tl.tensor, exponents: tl.tensor, K_AXIS: tl.constexpr) -> tl.tensor:
    """FP8 codes times their E8M0 scales, in bf16. The byte 0 is a subnormal there, and 255 NaN."""
    bits = tl.maximum(exponents.to(tl.int16) << 7, 0x40)
    bits = tl.where(exponents == 255, 0x7FC0, bits).to(tl.int16)
    scales = spread(bits.to(tl.bfloat16, bitcast=True), codes.shape[K_AXIS])
    return codes.to(tl.bfloat16) * (scales if K_AXIS == 1 else scales.T)


@triton.jit
def multiply_mx(
    a: tl.tensor,
    b: tl.tensor,
    acc: tl.tensor,
    scales: Scales,
    position: Position,
    MAINLOOP: tl.constexpr,
) -> tl.tensor:
    batch, row, column, k = position
    group = k // MAINLOOP.group_size
    a_scales = load_tile(
        scales.a, scales.a_extent, batch, row, group, acc.shape[0], MAINLOOP.groups,
        MAINLOOP.scale_mode, False, MAINLOOP.a_batched, True, MAINLOOP.ragged_k,
    )  # fmt: skip
    b_scales = load_tile(
        scales.b, scales.b_extent, batch, column, group, acc.shape[1], MAINLOOP.groups,
        MAINLOOP.scale_mode, False, MAINLOOP.b_batched, True, MAINLOOP.ragged_k,
    )  # fmt: skip
    if MAINLOOP.scaled_mma:
        acc = tl.dot_scaled(a, a_scales, "e4m3", b, b_scales, "e4m3", acc)
    else:  # Triton would emulate it in the same way, but it reads the scale 2^−127 as zero
        acc = tl.dot(_widened(a, a_scales, 1), _widened(b, b_scales, 0), acc)
    return acc
