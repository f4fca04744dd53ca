"""K steps for FP8 operands whose scales vary along K.

Both scale matrices are [lines, groups], where a line is a row of A or a column of B.
"""

import triton
import triton.language as tl

from crossgemm.kernels.access import batch_base, lines_from, load_tile


@triton.jit
def line_scales(
    scale_ptr: tl.tensor,
    extent: tl.tuple,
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
    index, group = tl.minimum(index, extent[1] - 1), tl.minimum(group, extent[2] - 1)
    base = batch_base(scale_ptr, extent, batch, BATCHED)
    return tl.load(base + index * extent[4] + group * extent[5])


@triton.jit
def multiply_blocks(
    a: tl.tensor,
    b: tl.tensor,
    acc: tl.tensor,
    scales: tl.tuple,
    position: tl.tuple,
    FORM: tl.constexpr,
) -> tl.tensor:
    tl.static_assert(FORM.block_k <= FORM.group_size, "a K step must lie within one scale block")
    batch, row, column, k = position
    group = k // FORM.group_size
    rows = line_scales(
        scales[0], scales[1], batch, row, group, acc.shape[0], FORM.a_rows_per_scale, FORM.a_batched
    )
    columns = line_scales(
        scales[2], scales[3], batch, column, group,
        acc.shape[1], FORM.b_columns_per_scale, FORM.b_batched,
    )  # fmt: skip
    # Where one side is a scalar, it goes into the other, leaving one multiply-add an element.
    if len(columns.shape) == 0:
        scale = (rows * columns)[:, None]
    elif len(rows.shape) == 0:
        scale = (rows * columns)[None, :]
    else:
        scale = rows[:, None] * columns[None, :]
    return acc + tl.dot(a, b) * scale


@triton.jit
def multiply_mx(
    a: tl.tensor,
    b: tl.tensor,
    acc: tl.tensor,
    scales: tl.tuple,
    position: tl.tuple,
    FORM: tl.constexpr,
) -> tl.tensor:
    batch, row, column, k = position
    group = k // FORM.group_size
    a_scales = load_tile(
        scales[0], scales[1], batch, row, group, acc.shape[0], FORM.groups,
        FORM.scale_mode, False, FORM.a_batched, True, FORM.ragged_k,
    )  # fmt: skip
    b_scales = load_tile(
        scales[2], scales[3], batch, column, group, acc.shape[1], FORM.groups,
        FORM.scale_mode, False, FORM.b_batched, True, FORM.ragged_k,
    )  # fmt: skip
    return tl.dot_scaled(a, a_scales, "e4m3", b, b_scales, "e4m3", acc)
