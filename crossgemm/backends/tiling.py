"""Tile arithmetic that every backend's choices rest on."""

from collections.abc import Iterable
from dataclasses import replace

from crossgemm.specs import DTYPE_BYTES, KernelConfig, Problem

BARRIER_BYTES = 1024  # barriers and alignment padding
MIN_STEPS_PER_SPLIT = 4  # fewer never fill the pipeline
# Fitted on an H100. They only order the candidates; the tuner decides.
CACHE_SPEEDUP = 3.5  # of loads from the last-level cache over loads from memory
SPLIT_COST_BYTES = 80_000  # what a core could load during a split-K handover
HOPELESS = 1.45


def ceil_div(numerator: int, denominator: int) -> int:
    return -(-numerator // denominator)


def covering_block(size: int, smallest: int, largest: int) -> int:
    """The power of two that just covers `size`, within limits."""
    return max(smallest, min(largest, 1 << (size - 1).bit_length()))


def tile_count(problem: Problem, config: KernelConfig) -> int:
    return problem.batch * ceil_div(problem.m, config.block_m) * ceil_div(problem.n, config.block_n)


def shared_bytes(problem: Problem, config: KernelConfig) -> int:
    """An upper estimate. Triton compiles a kernel that needs too much, and fails at launch."""
    stage = (config.block_m + config.block_n) * config.block_k * problem.operand_bytes
    loads = config.num_stages * stage
    store = config.block_m * config.block_n * DTYPE_BYTES[problem.out_dtype] // config.store_slices
    if config.schedule == "persistent":  # the next tile's loads are in flight during the store
        return loads + store + BARRIER_BYTES
    return max(loads, store if "descriptors" in config.addressing else 0) + BARRIER_BYTES


def split_to_fill(problem: Problem, config: KernelConfig, programs: int) -> KernelConfig:
    """Split K as far as keeps the grid within `programs`."""
    steps = ceil_div(problem.k, config.block_k)
    split_k = min(programs // tile_count(problem, config), steps // MIN_STEPS_PER_SPLIT, 8)
    return replace(config, schedule="split_k", split_k=split_k) if split_k > 1 else config


def by_waves(problem: Problem, configs: Iterable[KernelConfig], cores: int) -> list[KernelConfig]:
    """Best first, and without the hopeless: wide tiles win until they leave cores idle.

    The cost is the bytes that the busiest core loads. Ties keep their order.
    """
    depth_bytes = problem.k * problem.operand_bytes
    memory_floor = CACHE_SPEEDUP * problem.batch * (problem.m + problem.n) * depth_bytes / cores

    def cost(config: KernelConfig) -> float:
        waves = ceil_div(tile_count(problem, config) * config.split_k, cores)
        loads = waves * (config.block_m + config.block_n) * depth_bytes / config.split_k
        reduction = SPLIT_COST_BYTES + 32 * config.block_m * config.block_n
        return max(loads, memory_floor) + (reduction if config.split_k > 1 else 0)

    ranked = sorted(configs, key=cost)
    return [config for config in ranked if cost(config) <= HOPELESS * cost(ranked[0])]
