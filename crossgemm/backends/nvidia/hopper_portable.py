"""The portable kernel's tiles for many tokens on sm_90, in the cost model's order."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from itertools import product

import numpy as np

from crossgemm.backends.configs.tiling import (
    FEWEST_STREAMED_SUMS,
    MIN_STEPS_PER_SPLIT,
    as_stream_k,
    deepest_that_fits,
    tile_count,
    with_columns,
)
from crossgemm.backends.nvidia import hopper_cost
from crossgemm.backends.nvidia.hopper_tiles import ALONE_BYTES, PAIRED_BYTES, SPLITS, Kind, Tile
from crossgemm.specs import DTYPE_BYTES, Device, KernelConfig, Problem

# Tokens, features, bytes of K, whether the weights are the MMA's A, warpgroups, blocks on an SM.
SHAPES = (
    *((128, n, 128, False, 2, 1) for n in (256, 192, 160, 128, 96, 64)),
    (128, 128, 256, False, 2, 1),
    *((256, n, 128, False, 2, 1) for n in (128, 64)),
    (64, 256, 128, False, 1, 1),
    *((64, n, 256, False, 1, 1) for n in (160, 128, 96, 64, 32)),
    (128, 64, 256, True, 1, 1),
    # One multiplies while the other promotes, waits or stores.
    *((m, n, 128, False, 1, 2) for m, n in ((128, 128), (128, 64), (64, 128), (64, 64))),
)
MOST_STAGES = 8
MOST_SUMS = 32768  # of a tile. Promotion needs a second accumulator, and so a smaller tile.


@cache
def tiles_for(kind: Kind) -> Tile:
    rows = []
    for (m, n, k_bytes, swaps, consumers, blocks), split_k, streams in product(
        SHAPES, SPLITS, (False, True)
    ):
        is_cut = streams or split_k > 1
        if (kind.promotes and m * n >= MOST_SUMS) or (is_cut and m * n * blocks > MOST_SUMS):
            continue
        k, accumulators = k_bytes // kind.operand_bytes, n.bit_count()
        if streams and (split_k * blocks * accumulators > 1 or m * n < FEWEST_STREAMED_SUMS):
            continue
        if streams and kind.promotes and consumers == 1:  # it would spill
            continue
        room = ALONE_BYTES if blocks == 1 else PAIRED_BYTES
        stages = min(MOST_STAGES, room // ((m + n) * k_bytes))
        rows.append(
            (m, n, k, swaps, consumers, accumulators, blocks, stages, 1, 1, split_k, streams)
        )
    return Tile(*np.array(rows).T)


def ranked(problem: Problem, device: Device) -> Iterator[tuple[float, Tile]]:
    """With their predicted nanoseconds, the fastest first."""
    kind = Kind.of(problem, problem.is_fp8 and not problem.fast_accum)._replace(is_portable=True)
    tiles = tiles_for(kind)
    pieces = np.where(tiles.streams, 4, tiles.split_k)
    is_deep = (pieces == 1) | (problem.k >= pieces * MIN_STEPS_PER_SPLIT * tiles.k)
    tiles = tiles.where(is_deep & (tiles.streams * problem.batch <= 1))
    rates = hopper_cost.fitted_rates(hopper_cost.mainloop_of(kind))
    times_ns = hopper_cost.predict_ns(problem, kind, tiles, device, rates)
    for row in np.argsort(times_ns, kind="stable"):
        yield float(times_ns[row]), Tile(*(int(field[row]) for field in tiles))


def config_of(problem: Problem, tile: Tile, device: Device) -> KernelConfig:
    config = KernelConfig(
        *(tile.m, tile.n, tile.k, 4 * tile.consumers, tile.stages, "host_descriptors"),
        schedule="split_k" if tile.split_k > 1 else "tiled",
        split_k=tile.split_k,
        weight_as_a=bool(tile.swaps),
    )
    config = with_columns(config, tile.n)
    if tile.blocks_per_sm == tile.mma_parts == 1:
        # Storing in slices of 32 KiB leaves shared memory for another stage.
        slices = tile.m * tile.n * DTYPE_BYTES[problem.out_dtype] // 32768
        config = replace(config, store_slices=max(1, slices))
    # Triton waits for each int32 wgmma, so a loop would hide nothing. With two accumulators a
    # loop measured nearly twice as slow.
    is_simple = tile.split_k == tile.blocks_per_sm == tile.mma_parts == 1
    can_loop = is_simple and problem.a_dtype != "int8"
    if tile.streams:
        config = as_stream_k(problem, config)
    elif can_loop and tile_count(problem, config) > device.cores:
        config = replace(config, schedule="persistent", group=16)
    return deepest_that_fits(problem, config, device)
