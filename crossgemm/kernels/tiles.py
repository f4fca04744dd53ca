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
def locate_tile(
    tile: tl.tensor,
    tiles_m: tl.tensor,
    tiles_n: tl.tensor,
    BLOCK_M: tl.constexpr,
    BLOCK_N: tl.constexpr,
    GROUP: tl.constexpr,
    ROW_BANDS: tl.constexpr,
    BATCHED: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """The batch, first row and first column of a tile, walking bands of GROUP rows or columns."""
    batch = 0
    if BATCHED:
        batch = tile // (tiles_m * tiles_n)
        tile = tile % (tiles_m * tiles_n)
    if ROW_BANDS:
        tile_m, tile_n = _walk_bands(tile, tiles_m, tiles_n, GROUP)
    else:
        tile_n, tile_m = _walk_bands(tile, tiles_n, tiles_m, GROUP)
    return batch, tile_m * BLOCK_M, tile_n * BLOCK_N
