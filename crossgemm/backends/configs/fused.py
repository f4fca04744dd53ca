"""Configs for gated and grouped GEMMs, from those of the plain GEMM that does the same work."""

import math
from dataclasses import replace

from crossgemm.backends.configs.tiling import ceil_div, deepest_that_fits, split_to_fill, vectorises
from crossgemm.specs import Device, KernelConfig, Problem

SMALL_TILE = 8192  # sums, which four warps hold with room for a second set


def plain_equivalent(problem: Problem) -> Problem:
    """Experts become a batch, with as many rows as uniform routing gives a busy one."""
    plain = replace(problem, interleave=0, experts=0, gathered=False, experts_apart=False)
    if problem.out_dtype.startswith("float8"):
        plain = replace(plain, out_dtype="bfloat16")
    if problem.gathered:  # those rows load by pointers
        plain = replace(plain, aligned=vectorises(problem) and problem.layout[0] == "k")
    if problem.experts:
        mean = problem.m / problem.experts
        rows = min(problem.m, math.ceil(mean + 2 * math.sqrt(mean)))
        plain = replace(plain, m=rows, batch=min(problem.experts, problem.m), out_aligned=False)
    return plain


def adapt(problem: Problem, config: KernelConfig, device: Device) -> KernelConfig:
    if problem.experts:
        schedule = "persistent" if config.is_persistent else config.schedule
        config = replace(config, schedule=schedule, warp_specialize=False, prefetch_bytes=0)
    if not config.suits(problem):
        config = _widened(problem, config, device)
    return config


def _widened(problem: Problem, config: KernelConfig, device: Device) -> KernelConfig:
    """One pair of runs wide, in about the same registers and shared memory."""
    pair = 2 * problem.interleave
    sums = max(config.block_m * config.block_n, SMALL_TILE)
    factor = ceil_div(pair, config.block_n)
    # A partial sum that is half as wide leaves registers for the rest.
    halves = problem.is_fp8 and config.block_m >= 64 and not config.weight_as_a
    wide = replace(
        config,
        block_m=64 if halves else min(config.block_m, 1 << (sums // pair).bit_length() - 1),
        block_n=pair,
        block_k=max(config.block_k // factor, min(config.block_k, 128 // problem.operand_bytes)),
        num_warps=max(config.num_warps, 8) if halves else config.num_warps,
        second_n=pair // 2 if halves else 0,
        schedule="persistent" if config.is_persistent else "tiled",
        split_k=1,
    )
    plain = plain_equivalent(problem)
    if wide.schedule == "tiled" and not halves and wide.block_m * pair <= SMALL_TILE:
        wide = split_to_fill(plain, wide, device.cores)
    return deepest_that_fits(plain, wide, device)
