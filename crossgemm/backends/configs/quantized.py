"""Pointer configs for scales that vary along K and for packed weights, on any chip."""

from crossgemm.backends.configs.tiling import covering_block, split_to_fill, vectorises
from crossgemm.specs import Device, KernelConfig, Problem


def propose(problem: Problem, device: Device) -> list[KernelConfig]:
    """The likeliest winner first. Each fits 64 KiB of shared memory at two stages."""
    rows = covering_block(problem.m, 16, 64)
    narrow_k = 64 if problem.is_packed or problem.is_fp4 else 128
    if not vectorises(problem):  # each element is loaded alone, with its own address register
        tiles = [(min(rows, 32), 64, 64, 4, 2)]
    elif problem.m <= 64:
        tiles = [(rows, 64, 128, 4, 4), (rows, 128, narrow_k, 4, 3)]
    else:
        tiles = [(128, 128, narrow_k, 8, 3), (64, 128, narrow_k, 4, 3), (64, 64, narrow_k, 4, 3)]
    configs = []
    for tile in tiles:
        swapped = problem.is_packed or (problem.scaling == "block" and tile[0] < 64)
        config = KernelConfig(*tile, weight_as_a=swapped)
        configs += [split_to_fill(problem, config, 2 * device.cores), config]
    return configs
