"""Configs for sm_90: TMA loads into wgmma.

Warp specialisation is left out. Triton 3.6 applies it only without flattening, where it measured
slower, and with FP8 promotion or block scales it gave wrong results.
"""

import math
from dataclasses import replace

from crossgemm.backends.configs.tiling import (
    by_waves,
    covering_block,
    deepest_that_fits,
    shared_bytes,
    split_to_fill,
    tile_count,
    vectorises,
)
from crossgemm.backends.nvidia import hopper_portable
from crossgemm.backends.nvidia.hopper_cost import HOPELESS
from crossgemm.backends.nvidia.hopper_fast_sums import longest_fast_sum, with_promotion
from crossgemm.specs import Device, KernelConfig, Problem

FEW_TOKENS = 64
CANDIDATES = 5
PROMOTE_EVERY = 128  # as cuBLASLt does
BUSY_SHARE = 0.7  # of the cores, from which memory is the limit and not each core


def propose(problem: Problem, device: Device) -> list[KernelConfig]:
    """The likeliest winner first."""
    return with_promotion(_configs, problem, device)


def _configs(problem: Problem, device: Device) -> list[KernelConfig]:
    if problem.m > FEW_TOKENS:
        return _modelled(problem, device)
    configs = [
        _finished(problem, deepest_that_fits(problem, one, device), device)
        for config in _narrow(problem, device.cores)
        for one in (config, split_to_fill(problem, config, device.cores))
    ]
    return by_waves(problem, configs, device.cores)


def _modelled(problem: Problem, device: Device) -> list[KernelConfig]:
    configs: list[KernelConfig] = []
    limit_ns = math.inf
    for time_ns, tile in hopper_portable.ranked(problem, device):
        if len(configs) == CANDIDATES or time_ns > limit_ns:
            break
        config = _finished(problem, hopper_portable.config_of(problem, tile, device), device)
        if not config.promote_every or tile.m * tile.n < hopper_portable.MOST_SUMS:
            configs.append(config)
            limit_ns = min(limit_ns, HOPELESS * time_ns)
    if configs[0].schedule == "persistent":  # the model knows nothing of tile orders
        configs.append(replace(configs[0], tile_order="column", group=2))
    return configs


def _finished(problem: Problem, config: KernelConfig, device: Device) -> KernelConfig:
    config = for_few_tokens(problem, config, device)
    if problem.is_fp8 and (not problem.fast_accum or _drifts(problem, config, device)):
        return replace(config, promote_every=PROMOTE_EVERY)
    return config


def _tile(problem: Problem, m: int, n: int, k_bytes: int, warps: int, stages: int) -> KernelConfig:
    return KernelConfig(m, n, k_bytes // problem.operand_bytes, warps, stages, "host_descriptors")


def _narrow(problem: Problem, cores: int) -> list[KernelConfig]:
    """Tiles for few tokens. Deep K steps keep enough bytes in flight."""
    rows = covering_block(problem.m, 16, FEW_TOKENS)
    # wgmma's M is always 64 but its N can be 16, so the weights take the M side.
    swapped = [
        replace(_tile(problem, rows, n, k_bytes, 4, stages), weight_as_a=True)
        for n, k_bytes, stages in ((64, 256, 5), (64, 512, 4), (128, 256, 4))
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


def _drifts(problem: Problem, config: KernelConfig, device: Device) -> bool:
    longest = longest_fast_sum(problem, tile_count(problem, config), device)
    return problem.k > longest * config.split_k
