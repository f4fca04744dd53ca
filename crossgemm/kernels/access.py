"""Loads and stores of one tile, in each addressing mode.

A matrix travels as `source`, which is a pointer or a descriptor, and an Extent. MODE is "pointers",
"wide_pointers" (64-bit offsets), "block_pointers", "host_descriptors" or "device_descriptors". A
descriptor needs its last dimension contiguous, so it describes a column-major matrix as its
transpose.
"""

from typing import NamedTuple

import triton
import triton.language as tl

from crossgemm.kernels.launch import View

_EVERY_CACHE = tl.constexpr("")  # Triton 3.6 takes no plain string for a default


class Extent(NamedTuple):
    """A matrix's size, and its strides in elements."""

    rows: tl.tensor
    columns: tl.tensor
    batch_stride: tl.tensor
    row_stride: tl.tensor
    column_stride: tl.tensor


class Strided(NamedTuple):
    """A matrix whose size the kernel knows from elsewhere."""

    pointer: tl.tensor
    row_stride: tl.tensor
    column_stride: tl.tensor


def extent_of(view: View) -> Extent:
    *_, rows, columns = view.shape
    return Extent(rows, columns, *(view.strides if view.ndim == 3 else (0, *view.strides)))


def strided(view: View | None) -> Strided | None:
    return None if view is None else Strided(view, *view.strides)


@triton.jit
def open_matrix(
    source: tl.tensor,
    extent: Extent,
    batches: tl.tensor,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    MODE: tl.constexpr,
    COLUMN_MAJOR: tl.constexpr,
    BATCHED: tl.constexpr,
) -> tl.tensor:
    """Build the descriptor where the device does that; any other source is ready as it is."""
    if MODE == "device_descriptors":
        INNER: tl.constexpr = ROWS if COLUMN_MAJOR else COLUMNS
        OUTER: tl.constexpr = COLUMNS if COLUMN_MAJOR else ROWS
        if COLUMN_MAJOR:
            outer, inner, stride = extent.columns, extent.rows, extent.column_stride
        else:
            outer, inner, stride = extent.rows, extent.columns, extent.row_stride
        if BATCHED:
            opened = tl.make_tensor_descriptor(
                source, [batches, outer, inner], [extent.batch_stride, stride, 1], [1, OUTER, INNER]
            )
        else:
            opened = tl.make_tensor_descriptor(source, [outer, inner], [stride, 1], [OUTER, INNER])
    else:
        opened = source
    return opened


@triton.jit
def batch_base(
    pointer: tl.tensor, extent: Extent, batch: tl.tensor, BATCHED: tl.constexpr
) -> tl.tensor:
    if BATCHED:
        pointer += batch.to(tl.int64) * extent.batch_stride
    return pointer


@triton.jit
def lines_from(first: tl.tensor, COUNT: tl.constexpr) -> tl.tensor:
    """The numbers of COUNT rows or columns from `first` on, unless it already lists them."""
    first = tl.cast(first, tl.int32)
    return first if len(first.shape) == 1 else first + tl.arange(0, COUNT)


@triton.jit
def _pointers(
    base: tl.tensor, extent: Extent, rows: tl.tensor, columns: tl.tensor, MODE: tl.constexpr
) -> tl.tensor:
    if MODE == "wide_pointers":
        rows, columns = rows.to(tl.int64), columns.to(tl.int64)
    return base + (rows * extent.row_stride + columns * extent.column_stride)


@triton.jit
def _block_pointer(
    base: tl.tensor,
    extent: Extent,
    row: tl.tensor,
    column: tl.tensor,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    COLUMN_MAJOR: tl.constexpr,
) -> tl.tensor:
    shape, strides = (extent.rows, extent.columns), (extent.row_stride, extent.column_stride)
    if COLUMN_MAJOR:
        block = tl.make_block_ptr(base, shape, strides, (row, column), (ROWS, COLUMNS), (0, 1))
    else:
        block = tl.make_block_ptr(base, shape, strides, (row, column), (ROWS, COLUMNS), (1, 0))
    return block


@triton.jit
def _descriptor_load(
    descriptor: tl.tensor,
    batch: tl.tensor,
    outer: tl.tensor,
    inner: tl.tensor,
    BATCHED: tl.constexpr,
) -> tl.tensor:
    if BATCHED:
        block = descriptor.load([batch, outer, inner])
        tile = block.reshape(block.shape[1], block.shape[2])
    else:
        tile = descriptor.load([outer, inner])
    return tile


@triton.jit
def load_tile(
    source: tl.tensor,
    extent: Extent,
    batch: tl.tensor,
    row: tl.tensor,
    column: tl.tensor,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    MODE: tl.constexpr,
    COLUMN_MAJOR: tl.constexpr,
    BATCHED: tl.constexpr,
    RAGGED_ROWS: tl.constexpr,
    RAGGED_COLUMNS: tl.constexpr,
    CACHE: tl.constexpr = _EVERY_CACHE,
) -> tl.tensor:
    """A [ROWS, COLUMNS] tile, with zeros past the matrix's edge."""
    if MODE == "host_descriptors" or MODE == "device_descriptors":
        if COLUMN_MAJOR:
            tile = _descriptor_load(source, batch, column, row, BATCHED).T
        else:
            tile = _descriptor_load(source, batch, row, column, BATCHED)
    elif MODE == "block_pointers":
        base = batch_base(source, extent, batch, BATCHED)
        block = _block_pointer(base, extent, row, column, ROWS, COLUMNS, COLUMN_MAJOR)
        tile = tl.load(block, boundary_check=(0, 1), padding_option="zero")
    else:
        rows, columns = lines_from(row, ROWS)[:, None], lines_from(column, COLUMNS)[None, :]
        inside = tl.full((ROWS, COLUMNS), True, tl.int1)
        if RAGGED_ROWS:
            inside &= rows < extent.rows
        if RAGGED_COLUMNS:
            inside &= columns < extent.columns
        base = batch_base(source, extent, batch, BATCHED)
        tile = tl.load(
            _pointers(base, extent, rows, columns, MODE), inside, other=0.0, cache_modifier=CACHE
        )
    return tile


@triton.jit
def swizzled_offsets(lines: tl.tensor, groups: tl.tensor, padded_groups: tl.tensor) -> tl.tensor:
    """Tiles of 128 lines by 4 groups, each stored as 32 rows of 4 lines."""
    start = lines // 128 * 128 * padded_groups + groups // 4 * 512
    return start + lines % 32 * 16 + lines % 128 // 32 * 4 + groups % 4


@triton.jit
def load_swizzled(
    source: tl.tensor,
    extent: Extent,
    line: tl.tensor,
    group: tl.tensor,
    LINES: tl.constexpr,
    GROUPS: tl.constexpr,
    MODE: tl.constexpr,
    RAGGED_GROUPS: tl.constexpr,
) -> tl.tensor:
    """[LINES, GROUPS] of swizzled scales, whose extent includes their padding."""
    if MODE == "host_descriptors":
        # Triton knows this reordering, and copies the tiles to tensor memory as they are.
        tiles = source.load([0, line // 128, group // 4, 0, 0])
        tiles = tiles.reshape(LINES // 128, GROUPS // 4, 32, 4, 4)
        scales = tiles.permute(0, 3, 2, 1, 4).reshape(LINES, GROUPS)
    else:
        lines, groups = lines_from(line, LINES)[:, None], lines_from(group, GROUPS)[None, :]
        inside = lines < extent.rows
        if RAGGED_GROUPS:
            inside &= groups < extent.columns
        if MODE == "wide_pointers":
            lines, groups = lines.to(tl.int64), groups.to(tl.int64)
        scales = tl.load(source + swizzled_offsets(lines, groups, extent.columns), inside, other=0)
    return scales


@triton.jit
def store_tile(
    target: tl.tensor,
    extent: Extent,
    batch: tl.tensor,
    row: tl.tensor,
    column: tl.tensor,
    tile: tl.tensor,
    MODE: tl.constexpr,
    BATCHED: tl.constexpr,
) -> None:
    """Round a tile to the target's type and store the part inside the matrix."""
    ROWS: tl.constexpr = tile.shape[0]
    COLUMNS: tl.constexpr = tile.shape[1]
    if MODE == "host_descriptors" or MODE == "device_descriptors":
        if BATCHED:
            target.store([batch, row, column], tile.to(target.dtype).reshape(1, ROWS, COLUMNS))
        else:
            target.store([row, column], tile.to(target.dtype))
    else:
        base = batch_base(target, extent, batch, BATCHED)
        rounded = tile.to(target.dtype.element_ty)
        if MODE == "block_pointers":
            block = _block_pointer(base, extent, row, column, ROWS, COLUMNS, False)
            tl.store(block, rounded, boundary_check=(0, 1))
        else:
            rows = row + tl.arange(0, ROWS)[:, None]
            columns = column + tl.arange(0, COLUMNS)[None, :]
            inside = (rows < extent.rows) & (columns < extent.columns)
            tl.store(_pointers(base, extent, rows, columns, MODE), rounded, inside)
