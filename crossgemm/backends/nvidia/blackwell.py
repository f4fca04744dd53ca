"""Configs for Blackwell, none of them timed: they rest on what the compiler makes of them.

Data-centre chips (sm_100) multiply into tensor memory. GeForce chips (sm_120) have TMA too, but
multiply in registers and have under half the shared memory. Both sum FP8 without Hopper's loss.
"""

from dataclasses import replace

from crossgemm.backends.configs.tiling import (
    covering_block,
    deepest_that_fits,
    split_to_fill,
    tile_count,
)
from crossgemm.backends.nvidia import ampere
from crossgemm.backends.triton_features import has_int8_tcgen05, has_launch_control
from crossgemm.specs import Device, KernelConfig, Problem

# block_m, block_n, bytes of K, warps, store slices. Tensor memory holds two accumulators of up to
# 128×256, so that one is stored while the other fills. Specialisation needs 4 warps or more.
TENSOR_MEMORY_TILES = (
    (128, 256, 128, 8, 4),
    (256, 128, 128, 8, 4),
    (128, 128, 128, 4, 2),
    (128, 128, 256, 4, 4),
    (128, 64, 256, 4, 1),
)
REGISTER_TILES = (
    (128, 256, 64, 8, 4),
    (128, 128, 128, 8, 2),
    (128, 128, 64, 4, 2),
    (64, 128, 128, 4, 2),
)
MOST_STAGES = 8


def propose_data_centre(problem: Problem, device: Device) -> list[KernelConfig]:
    if problem.a_dtype == "int8" and not (device.arch == "sm_100" and has_int8_tcgen05()):
        return _in_registers(problem, device)
    if problem.m <= 64:
        return _few_tokens(problem, device, ((128, 256), (64, 256), (128, 128)))
    configs = []
    for index, shape in enumerate(TENSOR_MEMORY_TILES):
        tile = _tile(problem, *shape)
        if _can_specialise(problem):
            looping = _specialised(problem, tile, device)
            configs.append(looping)
            if index == 0 and tile_count(problem, tile) > device.cores:
                configs += _other_schedules(looping)
        tiled = deepest_that_fits(problem, tile, device)
        if tile.block_m * tile.block_n <= 128 * 128:  # a wider sum of partials would spill
            tiled = split_to_fill(problem, tiled, device.cores)
        if index == 0 or tiled.split_k > 1 or not _can_specialise(problem):
            configs.append(tiled)
    return configs


def propose_microscaled(problem: Problem, device: Device) -> list[KernelConfig]:
    """Triton emulates the scaled instruction unless its M side is 128, so weights may take it."""
    rows, depth = covering_block(problem.m, 16, 128), 1024 // problem.weight_bits
    tile = KernelConfig(rows, 128, depth, 8 if rows == 128 else 4, 4, weight_as_a=rows < 128)
    tiles = [split_to_fill(problem, tile, device.cores, most=4), tile]
    if rows == 128:
        wide = replace(tile, block_n=256)
        tiles.insert(0 if tile_count(problem, wide) >= device.cores else len(tiles), wide)
    if problem.layout == "kk":
        # Plain scales load by pointers either way: a row's are too few bytes for TMA.
        tiles[:0] = [
            replace(one, addressing="host_descriptors", scales_by_descriptor=problem.swizzled)
            for one in tiles
        ]
    return [deepest_that_fits(problem, one, device) for one in tiles]


def propose_geforce_fp4(problem: Problem, device: Device) -> list[KernelConfig]:
    rows = covering_block(problem.m, 16, 128)
    tiles = [(rows, 64, 256, 4)] if rows < 128 else [(128, 128, 128, 8), (64, 128, 256, 8)]
    configs = []
    for tile in tiles:
        config = deepest_that_fits(problem, KernelConfig(*tile, 4, "host_descriptors"), device)
        configs += [split_to_fill(problem, config, device.cores, most=4), config]
    return configs


def propose_geforce(problem: Problem, device: Device) -> list[KernelConfig]:
    configs = _in_registers(problem, device)
    if _can_specialise(problem) and tile_count(problem, configs[0]) > device.cores:
        configs.append(_specialised(problem, _tile(problem, 128, 128, 64, 8, 4), device))
    return configs + ampere.propose(problem, device)


def _in_registers(problem: Problem, device: Device) -> list[KernelConfig]:
    if problem.m <= 32:
        return _few_tokens(problem, device, ((64, 256), (128, 128)))
    # Triton 3.6 passes a whole int32 tile through shared memory to slice it.
    shapes = REGISTER_TILES[1:] if problem.out_dtype == "int32" else REGISTER_TILES
    tiles = [deepest_that_fits(problem, _tile(problem, *one), device) for one in shapes]
    return [*tiles, split_to_fill(problem, tiles[-1], device.cores)]


def _few_tokens(
    problem: Problem, device: Device, shapes: tuple[tuple[int, int], ...]
) -> list[KernelConfig]:
    """The weights take the instruction's M side, which is wider than its N side need be."""
    rows = covering_block(problem.m, 16, 64)
    configs = []
    for block_n, k_bytes in shapes:
        swapped = replace(_tile(problem, rows, block_n, k_bytes, 4, 1), weight_as_a=True)
        swapped = deepest_that_fits(problem, swapped, device)
        configs += [swapped, split_to_fill(problem, swapped, device.cores)]
    return configs


def _tile(problem: Problem, m: int, n: int, k_bytes: int, warps: int, slices: int) -> KernelConfig:
    block_k = k_bytes // problem.operand_bytes
    return KernelConfig(m, n, block_k, warps, MOST_STAGES, "host_descriptors", store_slices=slices)


def _can_specialise(problem: Problem) -> bool:
    """The specialised loop is kept to shapes where TMA does every load and store."""
    return problem.m > 32 and problem.out_aligned and problem.k % 16 == problem.n % 16 == 0


def _specialised(problem: Problem, tile: KernelConfig, device: Device) -> KernelConfig:
    looping = replace(tile, schedule="persistent", flatten=True, warp_specialize=True)
    return deepest_that_fits(problem, looping, device)


def _other_schedules(looping: KernelConfig) -> list[KernelConfig]:
    configs = [replace(looping, group=16), replace(looping, tile_order="column")]
    if has_launch_control():
        # Triton turns a tiled grid into a loop that takes over programs which have not started.
        tiled = replace(looping, schedule="tiled", warp_specialize=False)
        configs.append(replace(tiled, compiler_options=(("clc", True),)))
    return configs
