"""Which output tile a program computes."""

import triton
import triton.language as tl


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
def _walk_bands(
    tile: tl.tensor, across: tl.tensor, along: tl.tensor, GROUP: tl.constexpr
) -> tuple[tl.tensor, tl.tensor]:
    band_start = tile // along // GROUP * GROUP
    band_width = tl.minimum(across - band_start, GROUP)
    within = tile - band_start * along
    return band_start + within % band_width, within // band_width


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
    offsets_ptr: tl.tensor, experts: tl.tensor, count: tl.tensor, M: tl.tensor, WALK: tl.constexpr
) -> tl.tuple:
    """Where the rows of each of `experts` end, and its bands of tiles. Any offsets are safe."""
    earlier = tl.load(offsets_ptr + experts - 1, (experts > 0) & (experts <= count), other=0)
    starts = tl.minimum(tl.associative_scan(earlier, 0, _larger), M)
    ends = tl.minimum(tl.maximum(tl.load(offsets_ptr + experts, experts < count, 0), starts), M)
    return ends, tl.cumsum(tl.cdiv(ends - starts, WALK.block_m), 0)


@triton.jit
def locate_tile(
    tile: tl.tensor, grid: tl.tuple, routing: tl.tuple, WALK: tl.constexpr
) -> tuple[tl.tensor, tl.tensor, tl.tensor, tl.tensor]:
    """A tile's batch or expert, its first row and column, and where its rows end.

    `grid` begins with M, N and the tiles along each. Rows that no expert has make one expert more.
    """
    end, N, tiles_m, tiles_n = grid[:4]
    batch, start = 0, 0
    if WALK.batched:
        batch = tile // (tiles_m * tiles_n)
        tile = tile % (tiles_m * tiles_n)
    if WALK.experts > 0:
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
        tiles_m = tl.maximum(tl.cdiv(end - start, WALK.block_m), 1)
    if WALK.row_bands:
        tile_m, tile_n = _walk_bands(tile, tiles_m, tiles_n, WALK.group)
    else:
        tile_n, tile_m = _walk_bands(tile, tiles_n, tiles_m, WALK.group)
    row, column = start + tile_m * WALK.block_m, tile_n * WALK.block_n
    if WALK.rows_inside:
        row = tl.minimum(row, end - WALK.block_m)
    if WALK.column_grain > 0:
        column = tl.minimum(
            column, tl.cdiv(N - WALK.block_n, WALK.column_grain) * WALK.column_grain
        )
    return batch, row, column, end


@triton.jit
def gather_rows(
    index_ptr: tl.tensor, rows: tl.tensor, end: tl.tensor, source_rows: tl.tensor
) -> tl.tensor:
    """The row of A for each of `rows`, or the one past A's edge where there is none."""
    found = tl.load(index_ptr + rows, rows < end, other=-1)
    return tl.where((found >= 0) & (found < source_rows), found, source_rows).to(tl.int32)
