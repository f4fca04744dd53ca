"""Configs for data-centre Blackwell: persistent, warp-specialised TMA loops into tensor memory."""

from dataclasses import replace

from crossgemm.backends.tiling import covering_block, split_to_fill, tile_count
from crossgemm.specs import Device, KernelConfig, Problem

# block_m, block_n, stages, store slices
TILES = ((128, 256, 4, 4), (128, 128, 5, 2), (128, 64, 6, 1), (64, 64, 8, 1))


def propose(problem: Problem, device: Device) -> list[KernelConfig]:
    base = KernelConfig(128, 128, 128 // problem.operand_bytes, addressing="host_descriptors")
    if problem.m <= 32:
        rows = covering_block(problem.m, 16, 32)
        tiles = [
            replace(base, block_m=rows, block_n=block_n, num_stages=8, weight_as_a=True)
            for block_n in (128, 64)
        ]
    else:
        tiles = [
            replace(base, block_m=m, block_n=n, num_stages=stages, store_slices=slices)
            for m, n, stages, slices in TILES
        ]
    configs = []
    for tile in tiles:
        if tile.block_n == 256:
            tile = replace(tile, num_warps=8)
        if tile_count(problem, tile) > device.cores and not tile.weight_as_a:
            configs.append(replace(tile, schedule="persistent", warp_specialize=True))
        configs += [tile, split_to_fill(problem, tile, device.cores)]
    return configs
