"""Tile arithmetic that every backend's choices rest on."""

from collections.abc import Iterable
from dataclasses import replace

from crossgemm.specs import DTYPE_BYTES, ELEMENT_BITS, Device, KernelConfig, Problem

BARRIER_BYTES = 1024  # barriers and alignment padding
MIN_STEPS_PER_SPLIT = 4  # fewer never fill the pipeline
# Fitted on an H100. They only order the candidates; the tuner decides.
CACHE_SPEEDUP = 3.5  # of loads from the last-level cache over loads from memory
SPLIT_COST_BYTES = 80_000  # what a core could load during a split-K handover
UNEVEN_WIDTHS = (192, 160, 96)  # a second accumulator of only 16 columns lost every race
WAVE_COST_COLUMNS = 48  # a narrow tile is the less efficient
WORTH_UNEVEN = 0.95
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


def filling_width(problem: Problem, cores: int) -> int | None:
    """For tiles of 128 rows, a width that wastes less of the last wave than 128 and 256 do."""

    def cost(width: int) -> int:
        tiles = tile_count(problem, KernelConfig(128, width, 1))
        return ceil_div(tiles, cores) * (width + WAVE_COST_COLUMNS)

    best = min(UNEVEN_WIDTHS, key=cost)
    return best if cost(best) < WORTH_UNEVEN * min(map(cost, (64, 128, 256))) else None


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
    if config.schedule == "persistent":  # the next tile's loads are in flight during the store
        return loads + store + BARRIER_BYTES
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
