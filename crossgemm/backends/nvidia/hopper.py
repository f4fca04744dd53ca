"""Configs for sm_90: TMA loads into wgmma.

Warp specialisation is left out. Triton 3.6 applies it only without flattening, where it measured
slower, and with FP8 promotion or block scales it gave wrong results.
"""

from dataclasses import replace

from crossgemm.backends.configs.tiling import (
    covering_block,
    deepest_that_fits,
    filling_width,
    shared_bytes,
    split_to_fill,
    tile_count,
    vectorises,
    with_columns,
)
from crossgemm.specs import DTYPE_BYTES, Device, KernelConfig, Problem

PROMOTE_EVERY = 128  # as cuBLASLt does
BUSY_SHARE = 0.7  # of the cores, from which memory is the limit and not each core


def propose(problem: Problem, device: Device) -> list[KernelConfig]:
    configs = []
    if problem.m > 64:
        configs += _wide(problem, device)
    for config in _narrow(problem, device.cores):
        configs += [config, split_to_fill(problem, config, device.cores)]
    configs = [deepest_that_fits(problem, config, device) for config in configs]
    configs = [for_few_tokens(problem, config, device) for config in configs]
    if problem.is_fp8:
        configs = [_with_promotion(problem, config, device) for config in configs]
    # Promotion needs a second accumulator, and the largest tiles leave no registers for one.
    return [one for one in configs if not one.promote_every or one.block_m * one.block_n < 32768]


def _tile(problem: Problem, m: int, n: int, k_bytes: int, warps: int, stages: int) -> KernelConfig:
    return KernelConfig(m, n, k_bytes // problem.operand_bytes, warps, stages, "host_descriptors")


def _wide(problem: Problem, device: Device) -> list[KernelConfig]:
    # Storing in 32 KiB slices leaves shared memory for a fourth stage.
    slices = DTYPE_BYTES[problem.out_dtype]
    flat = replace(_tile(problem, 128, 256, 128, 8, 4), store_slices=slices)
    tall = replace(flat, block_m=256, block_n=128)
    # Two of these fit on a core, so one multiplies while the other promotes, waits or stores.
    paired = _tile(problem, 128, 128, 128, 4, 3)
    width = filling_width(problem, device.cores)
    uneven = [with_columns(_tile(problem, 128, 128, 128, 8, 5), width)] if width else []
    if tile_count(problem, flat) <= device.cores:
        alone = replace(paired, num_warps=8, num_stages=6, store_slices=slices // 2)
        squares = [paired]
        if tile_count(problem, alone) <= device.cores:
            squares = [alone, split_to_fill(problem, alone, device.cores, most=4)]
        # In one band of tall tiles each weight is loaded once, which saves power.
        return [*([tall] if 192 < problem.m <= 256 else [flat, tall]), *squares, *uneven]
    looping = replace(flat, schedule="persistent")
    tall_looping = replace(tall, schedule="persistent")
    if problem.a_dtype == "int8":  # Triton waits for each int32 wgmma, so a loop hides nothing
        return [flat, tall, tall_looping, paired]
    orders = [replace(looping, group=16), looping, replace(looping, tile_order="column", group=2)]
    return [*orders, tall_looping, paired, *uneven]


def _narrow(problem: Problem, cores: int) -> list[KernelConfig]:
    """Tiles for few tokens, or a small output. Deep K steps keep enough bytes in flight."""
    rows = covering_block(problem.m, 16, 128)
    # wgmma's M is always 64 but its N can be 16, so the weights take the M side.
    swapped = [
        replace(_tile(problem, rows, n, k_bytes, 4, stages), weight_as_a=True)
        for n, k_bytes, stages in (
            ((64, 256, 5), (64, 512, 4), (128, 256, 4))
            if rows <= 64
            else ((64, 256, 4), (64, 128, 8))
        )
    ]
    # The deeper one wins, except where a good share of the cores would have no program.
    if rows == 16 and not 0.5 < tile_count(problem, swapped[0]) / cores < 0.8:
        swapped[:2] = swapped[1], swapped[0]
    if rows <= 32:
        return swapped
    return [*swapped, _tile(problem, 64, 128, 256, 4, 4), _tile(problem, 64, 64, 256, 4, 3)]


def for_few_tokens(problem: Problem, config: KernelConfig, device: Device) -> KernelConfig:
    """Keeps memory busy: between launches, and where TMA would be filling rows with zeros."""
    if 1 < problem.m < config.block_m and problem.batch == 1 and vectorises(problem):
        config = replace(config, tokens_by_pointers=True)
    # A program that could start beside the previous kernel's would prefetch far too early.
    is_alone = 2 * shared_bytes(problem, config) > device.shared_bytes
    is_busy = tile_count(problem, config) * config.split_k >= BUSY_SHARE * device.cores
    if (
        problem.can_prefetch
        and problem.m <= 128
        and is_alone
        and (is_busy or problem.weight_bits == 4)
    ):
        line_bytes = problem.k * problem.weight_bits // 8 // config.split_k
        is_long = line_bytes >= 4096 and problem.m <= 64 and config.block_n <= 64
        return replace(config, prefetch_bytes=1024 if is_long else 512)
    return config


def _with_promotion(problem: Problem, config: KernelConfig, device: Device) -> KernelConfig:
    if problem.fast_accum and not drifts(problem, config, device):
        return config
    return replace(config, promote_every=PROMOTE_EVERY)


def drifts(problem: Problem, config: KernelConfig, device: Device) -> bool:
    """With few tiles the library splits K, which shortens its fast sums, and ours must keep up."""
    tiles = tile_count(problem, config)
    return 2 * tiles <= device.cores and problem.k / config.split_k > max(1024, 64 * tiles)
