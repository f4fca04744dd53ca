"""Tile arithmetic that every backend's choices rest on."""

from collections.abc import Iterable
from dataclasses import replace

from crossgemm.specs import DTYPE_BYTES, KernelConfig, Problem

BARRIER_BYTES = 1024  # barriers and alignment padding
MIN_STEPS_PER_SPLIT = 4  # fewer never fill the pipeline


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
    """Best first, by the operand traffic of the busiest core: wide tiles win until cores idle."""

    def traffic(config: KernelConfig) -> float:
        waves = ceil_div(tile_count(problem, config) * config.split_k, cores)
        reduction = config.block_m * config.block_n * 4 * (config.split_k - 1)
        depth_bytes = problem.k / config.split_k * problem.operand_bytes
        return waves * ((config.block_m + config.block_n) * depth_bytes + 2 * reduction)

    return sorted(configs, key=traffic)
