"""Configs of the Gluon kernels for sm_90.

With weight_as_a, each four warps take 64 of block_n; any left over take turns along K.
"""

from dataclasses import replace

from crossgemm.backends.fused import plain_equivalent
from crossgemm.backends.hopper import drifts
from crossgemm.backends.tiling import (
    by_load,
    ceil_div,
    covering_block,
    filling_width,
    tile_count,
    with_columns,
)
from crossgemm.errors import Unsupported
from crossgemm.specs import Device, KernelConfig, Problem

BARRIER_BYTES = 384
FEW_TOKENS = 32  # up to here the output needs no staging, and so no alignment
LONG_K = 4096
MOST_EXPERTS = 512  # whose offsets the loading warps have registers for
STAGING_BYTES = 32768


def propose(problem: Problem, device: Device) -> list[KernelConfig]:
    """The likeliest winner first. Raises Unsupported where the portable kernel should run."""
    plain = plain_equivalent(problem)
    is_fused = problem.experts > 0 or problem.interleave > 0
    if problem.is_fp8 and problem.scaling == "mx":
        raise Unsupported("Hopper has no MX instruction for a native kernel to use")
    if problem.batch > 1 or (plain.m > FEW_TOKENS and not problem.out_aligned):
        raise Unsupported("the native kernels store one matrix, whose rows lie on 16 bytes")
    if problem.is_packed and is_fused:
        raise Unsupported("the native kernel for packed weights has no experts and no activation")
    if problem.experts_apart or problem.experts > MOST_EXPERTS or not plain.aligned:
        raise Unsupported(
            f"the native kernel takes up to {MOST_EXPERTS} experts that lie back to back, "
            "and gathers rows whose length 16 divides"
        )
    if problem.is_packed:
        configs = (
            _unpacking(problem, device) if problem.m > 64 else _few_tokens(problem, device.cores)
        )
    elif plain.m > 64:
        configs = _tokens_first(problem, device)
    elif problem.is_fp8 and not problem.fast_accum and not problem.group_size:
        configs = _few_tokens(problem, device.cores)
    else:
        raise Unsupported("for so few tokens the portable kernel is already bound by memory")
    if problem.fast_accum:
        configs = [one for one in configs if not drifts(problem, one, device)]
    is_long = problem.k > LONG_K or not configs
    if is_long and all(3 * tile_count(plain, one) < device.cores for one in configs):
        raise Unsupported("so few tiles need K split between cores, as the portable kernel does")
    fitted = (_deepest_that_fits(problem, config, device) for config in configs)
    return list(dict.fromkeys(config for config in fitted if config.num_stages >= 2))


def _tile(m: int, n: int, k: int, warps: int, stages: int) -> KernelConfig:
    return KernelConfig(m, n, k, warps, stages, "host_descriptors", weight_as_a=True, native=True)


def _few_tokens(problem: Problem, cores: int) -> list[KernelConfig]:
    rows = covering_block(problem.m, 8, 64)
    bands = ceil_div(problem.n, 64)
    if bands <= cores:  # one program a core, with as many warpgroups as have registers
        if rows > 16:
            second = (
                _tile(rows, 64, 128, 16, 8) if problem.is_packed else _tile(rows, 64, 256, 4, 4)
            )
            return [_tile(rows, 64, 256, 8, 6), second]
        four, two = _tile(rows, 64, 256, 16, 16), _tile(rows, 64, 256, 8, 8)
        configs = [four, replace(four, num_stages=8), two]
        return configs if problem.is_packed else [two, four]
    # Small programs share a core, and even out the last wave.
    deep = problem.weight_bits == 4 and rows <= 16
    small = _tile(rows, 64, 512 if deep else 256, 4, 3 if deep or rows > 16 else 4)
    configs = [small, replace(small, num_stages=2 if deep else 5)]
    if not problem.is_packed:
        return configs
    wide = _tile(rows, 256, 256 if deep else 128, 16, 4)
    fills = 0.75 * cores <= tile_count(problem, wide) <= cores
    configs.append(replace(wide, block_n=128, num_warps=8))
    return [wide, *configs] if fills else [*configs, wide]


def _unpacking(problem: Problem, device: Device) -> list[KernelConfig]:
    looping = (_tile(256, 128, 64, 8, 4), _tile(128, 256, 64, 16, 6), _tile(128, 128, 128, 8, 4))
    configs = [replace(one, schedule="persistent") for one in looping]
    configs += [_tile(128, 64, 64, 8, 8), _tile(64, 64, 128, 8, 4)]
    return by_load(problem, configs, device.cores)


def _tokens_first(problem: Problem, device: Device) -> list[KernelConfig]:
    plain, block_k = plain_equivalent(problem), 128 // problem.operand_bytes
    square = KernelConfig(128, 128, block_k, 8, 6, "host_descriptors", "persistent", native=True)
    promotes = problem.is_fp8 and not problem.fast_accum
    flat = replace(square, block_n=256, group=16)
    if promotes or problem.a_dtype == "int8":
        flat = replace(flat, second_n=128)
    if problem.experts and problem.group_size:  # the scales and the routing need some room
        flat = replace(flat, store_slices=2)
    configs = [flat, square, replace(square, block_n=64, num_stages=8)]
    if not problem.group_size:  # whose scales would cost the tall tile a stage
        configs.insert(1, replace(square, block_m=256))
        if width := filling_width(plain, device.cores):
            configs.append(with_columns(square, width))
    return by_load(plain, [one for one in configs if one.suits(problem)], device.cores)


def _deepest_that_fits(problem: Problem, config: KernelConfig, device: Device) -> KernelConfig:
    """Warpgroups that take turns each keep to their own stages."""
    turns = config.num_warps * 16 // config.block_n if config.weight_as_a else 1
    line_bits = config.block_m * 8 * problem.operand_bytes + config.block_n * problem.weight_bits
    stage = line_bits * config.block_k // 8
    if config.weight_as_a:
        fixed = (turns - 1) * 4 * 64 * config.block_m
        fixed += 2 * config.block_m * config.block_n if config.block_m > FEW_TOKENS else 0
        if problem.scaling in ("group", "mx"):
            scale_bytes = 1 if problem.scaling == "mx" else 2 + 2 * problem.zero_points
            stage += scale_bytes * config.block_n * ceil_div(config.block_k, problem.group_size)
    else:
        fixed = STAGING_BYTES // config.store_slices
        fixed += 8 * config.block_n if problem.scaling == "row" else 0
        stage += 4 * (config.block_m + 32) if problem.scaling == "block" else 0
    room = (device.shared_bytes - fixed - BARRIER_BYTES) // stage
    return replace(config, num_stages=min(config.num_stages, room) // turns * turns)
