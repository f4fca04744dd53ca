"""Tile arithmetic that every backend's choices rest on."""

import math
from collections.abc import Iterable
from dataclasses import replace

from crossgemm.specs import DTYPE_BYTES, ELEMENT_BITS, Device, KernelConfig, Problem, TileOrder

BARRIER_BYTES = 1024  # barriers and alignment padding
MIN_STEPS_PER_SPLIT = 4  # fewer never fill the pipeline
LARGEST_GANG = 12
FEWEST_STREAMED_SUMS = 16384  # smaller tiles fill the chip well enough by splitting
# Fitted on an H100. They only order the candidates; the tuner decides.
CACHE_SPEEDUP = 3.5  # of loads from the last-level cache over loads from memory
SPLIT_COST_BYTES = 80_000  # what a core could load during a split-K handover
HOPELESS = 1.45
HOPELESS_UNFITTED = 1.8


def ceil_div(numerator: int, denominator: int) -> int:
    return -(-numerator // denominator)


def covering_block(size: int, smallest: int, largest: int) -> int:
    """The power of two that just covers `size`, within limits."""
    return max(smallest, min(largest, 1 << (size - 1).bit_length()))


def tile_count(problem: Problem, config: KernelConfig) -> int:
    return problem.batch * ceil_div(problem.m, config.block_m) * ceil_div(problem.n, config.block_n)


def with_columns(config: KernelConfig, block_n: int) -> KernelConfig:
    """Triton's tensors are powers of two, so any other width takes two accumulators."""
    return replace(config, block_n=block_n, second_n=block_n - (1 << block_n.bit_length() - 1))


def as_stream_k(problem: Problem, config: KernelConfig) -> KernelConfig:
    """A gang spans the result's shorter side, so that it shares the larger operand."""
    is_flat = ceil_div(problem.m, config.block_m) <= ceil_div(problem.n, config.block_n)
    order: TileOrder = "row" if is_flat else "column"
    return replace(config, schedule="stream_k", split_k=1, tile_order=order, group=LARGEST_GANG)


def worth_streaming(problem: Problem, config: KernelConfig, cores: int) -> bool:
    """Whether large tiles leave cores idle for so long that stream-K might repay its sums."""
    waves = tile_count(problem, config) / cores
    is_simple = config.schedule in ("tiled", "persistent") and not config.warp_specialize
    # Launch control hands a block other programs' numbers, and stream-K's stretches are fixed.
    is_simple &= not config.second_n and "clc" not in dict(config.compiler_options)
    is_long = config.block_m * config.block_n >= FEWEST_STREAMED_SUMS and problem.k >= 4096
    is_one_matrix = problem.batch == 1 and not problem.experts
    return is_simple and is_long and is_one_matrix and waves < 0.8 * math.ceil(waves)


def vectorises(problem: Problem) -> bool:
    """Pointer loads are 16 bytes wide only along a dimension that Triton knows 16 to divide."""
    sizes = {"m": problem.m, "n": problem.n, "k": problem.k // 2 if problem.is_fp4 else problem.k}
    return problem.aligned and all(sizes[contiguous] % 16 == 0 for contiguous in problem.layout)


def can_scale(problem: Problem) -> bool:
    """Whether to give microscaled operands to an instruction. FP4 must lie in vectors along K."""
    return not problem.is_fp4 or (problem.layout == "kk" and vectorises(problem))


def shared_bytes(problem: Problem, config: KernelConfig) -> int:
    """An upper estimate. Triton compiles a kernel that needs too much, and fails at launch."""
    line_bits = (
        config.block_m * ELEMENT_BITS[problem.a_dtype] + config.block_n * problem.weight_bits
    )
    stage = line_bits * config.block_k // 8
    if problem.group_size:  # four bytes a line hold any scale and zero point
        stage += (
            4 * (config.block_m + config.block_n) * ceil_div(config.block_k, problem.group_size)
        )
    loads = config.num_stages * stage
    store = config.block_m * config.block_n * DTYPE_BYTES[problem.out_dtype] // config.store_slices
    if config.is_persistent:  # the next tile's loads are in flight during the store
        return loads + store + BARRIER_BYTES
    if problem.out_dtype == "int32" and config.addressing == "host_descriptors":
        # Sums that are stored as they are get their buffer while the stages are still held.
        columns = config.second_n or config.block_n // config.store_slices
        return loads + 4 * config.block_m * columns + BARRIER_BYTES
    return max(loads, store if "descriptors" in config.addressing else 0) + BARRIER_BYTES


def deepest_that_fits(problem: Problem, config: KernelConfig, device: Device) -> KernelConfig:
    """With as many of its stages as shared memory holds, but at least two."""
    while config.num_stages > 2 and shared_bytes(problem, config) > device.shared_bytes:
        config = replace(config, num_stages=config.num_stages - 1)
    return config


def split_to_fill(
    problem: Problem, config: KernelConfig, programs: int, most: int = 8
) -> KernelConfig:
    """Split K as far as keeps the grid within `programs`."""
    steps = ceil_div(problem.k, config.block_k)
    split_k = min(programs // tile_count(problem, config), steps // MIN_STEPS_PER_SPLIT, most)
    return replace(config, schedule="split_k", split_k=split_k) if split_k > 1 else config


def by_waves(
    problem: Problem,
    configs: Iterable[KernelConfig],
    cores: int,
    cache_speedup: float = CACHE_SPEEDUP,
    hopeless: float = HOPELESS,
) -> list[KernelConfig]:
    """Best first, and without the hopeless: wide tiles win until they leave cores idle.

    The cost is the bytes that the busiest core loads. Ties keep their order.
    """
    depth_bytes = problem.k * problem.operand_bytes
    memory_floor = cache_speedup * problem.batch * (problem.m + problem.n) * depth_bytes / cores

    def cost(config: KernelConfig) -> float:
        waves = ceil_div(tile_count(problem, config) * config.split_k, cores)
        loads = waves * (config.block_m + config.block_n) * depth_bytes / config.split_k
        reduction = SPLIT_COST_BYTES + 32 * config.block_m * config.block_n
        return max(loads, memory_floor) + (reduction if config.split_k > 1 else 0)

    ranked = sorted(configs, key=cost)
    return [config for config in ranked if cost(config) <= hopeless * cost(ranked[0])]


def by_load(problem: Problem, configs: Iterable[KernelConfig], cores: int) -> list[KernelConfig]:
    """For a chip that needs every core to saturate its memory. More is left to the tuner."""
    return by_waves(problem, configs, cores, cache_speedup=0, hopeless=HOPELESS_UNFITTED)
