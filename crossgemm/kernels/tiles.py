"""Which output tile a program computes."""

from typing import NamedTuple

import triton
import triton.language as tl


class Grid(NamedTuple):
    m: tl.tensor
    n: tl.tensor
    tiles_m: tl.tensor
    tiles_n: tl.tensor
    k_steps: tl.tensor


class Tile(NamedTuple):
    """A tile's place in the output."""

    batch: tl.tensor  # or its expert
    row: tl.tensor
    column: tl.tensor
    row_end: tl.tensor  # M, or where its expert's rows end


class Routing(NamedTuple):
    """Running totals over the experts. A band is one row of tiles."""

    row_ends: tl.tensor
    band_ends: tl.tensor


@triton.jit
def spread_over_chiplets(program: tl.tensor, CHIPLETS: tl.constexpr) -> tl.tensor:
    """Undo round-robin dispatch, so that neighbouring tiles run on one die and share its cache."""
    if CHIPLETS > 1:
        programs = tl.num_programs(0)
        die = program % CHIPLETS
        first = die * (programs // CHIPLETS) + tl.minimum(die, programs % CHIPLETS)
        program = first + program // CHIPLETS
    return program


@triton.jit
def _grouped_order(
    tile: tl.tensor, across: tl.tensor, along: tl.tensor, GROUP: tl.constexpr
) -> tuple[tl.tensor, tl.tensor]:
    """Numbers the tiles GROUP abreast, so that those which run together share operands in L2."""
    group_start = tile // along // GROUP * GROUP
    group_width = tl.minimum(across - group_start, GROUP)
    within = tile - group_start * along
    return group_start + within % group_width, within // group_width


@triton.jit
def _larger(first: tl.tensor, second: tl.tensor) -> tl.tensor:
    return tl.maximum(first, second)


@triton.jit
def _tighter(
    count: tl.tensor,
    band: tl.tensor,
    start: tl.tensor,
    end: tl.tensor,
    count2: tl.tensor,
    band2: tl.tensor,
    start2: tl.tensor,
    end2: tl.tensor,
) -> tl.tuple:
    """Four reductions as one, which then share their barriers."""
    return count + count2, tl.maximum(band, band2), tl.maximum(start, start2), tl.minimum(end, end2)


@triton.jit
def read_routing(
    offsets_ptr: tl.tensor, experts: tl.tensor, count: tl.tensor, M: tl.tensor, ORDER: tl.constexpr
) -> Routing:
    """`experts` counts from 0 to at least `count`. Offsets that fall or pass M are clamped."""
    earlier = tl.load(offsets_ptr + experts - 1, (experts > 0) & (experts <= count), other=0)
    starts = tl.minimum(tl.associative_scan(earlier, 0, _larger), M)
    ends = tl.minimum(tl.maximum(tl.load(offsets_ptr + experts, experts < count, 0), starts), M)
    return Routing(ends, tl.cumsum(tl.cdiv(ends - starts, ORDER.block_m), 0))


@triton.jit
def locate_tile(tile: tl.tensor, grid: Grid, routing: Routing, ORDER: tl.constexpr) -> Tile:
    """The place of the tile with this number. Rows that no expert has make one expert more."""
    end, N, tiles_m, tiles_n, _ = grid
    batch, start = 0, 0
    if ORDER.batched:
        batch = tile // (tiles_m * tiles_n)
        tile = tile % (tiles_m * tiles_n)
    if ORDER.experts > 0:
        # The experts before this tile say which is its own, and where that one's rows lie.
        ends, band_ends = routing
        earlier = band_ends <= tile // tiles_n
        bounds = (
            earlier.to(tl.int32),
            tl.where(earlier, band_ends, 0),
            tl.where(earlier, ends, 0),
            tl.where(earlier, end, ends),
        )
        batch, first_band, start, end = tl.reduce(bounds, 0, _tighter)
        tile -= first_band * tiles_n
        tiles_m = tl.maximum(tl.cdiv(end - start, ORDER.block_m), 1)
    if ORDER.groups_rows:
        tile_m, tile_n = _grouped_order(tile, tiles_m, tiles_n, ORDER.group)
    else:
        tile_n, tile_m = _grouped_order(tile, tiles_n, tiles_m, ORDER.group)
    row, column = start + tile_m * ORDER.block_m, tile_n * ORDER.block_n
    if ORDER.rows_inside:
        row = tl.minimum(row, end - ORDER.block_m)
    if ORDER.column_grain > 0:
        column = tl.minimum(
            column, tl.cdiv(N - ORDER.block_n, ORDER.column_grain) * ORDER.column_grain
        )
    return Tile(batch, row, column, end)


@triton.jit
def gather_rows(
    index_ptr: tl.tensor, rows: tl.tensor, end: tl.tensor, source_rows: tl.tensor
) -> tl.tensor:
    """The row of A for each of `rows`, or the one past A's edge where there is none."""
    found = tl.load(index_ptr + rows, rows < end, other=-1)
    return tl.where((found >= 0) & (found < source_rows), found, source_rows).to(tl.int32)
