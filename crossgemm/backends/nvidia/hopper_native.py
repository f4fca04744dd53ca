"""Configs of the Gluon kernels for sm_90.

With weight_as_a, each four warps take 64 of block_n; any left over take turns along K.
"""

from dataclasses import replace

from crossgemm.backends.configs.fused import plain_equivalent
from crossgemm.backends.configs.tiling import (
    HOPELESS,
    by_waves,
    ceil_div,
    covering_block,
    filling_width,
    tile_count,
    with_columns,
)
from crossgemm.backends.nvidia.hopper import BUSY_SHARE, drifts, for_few_tokens
from crossgemm.errors import Unsupported
from crossgemm.specs import Device, KernelConfig, Problem

BARRIER_BYTES = 384
FEW_TOKENS = 32  # up to here the output needs no staging, and so no alignment
LONG_K = 4096
NEARLY_FULL = 112  # tokens in a tile of 128
MOST_NATIVE_EXPERTS = 512  # whose offsets the loading warps have registers for
STAGING_BYTES = 32768


def propose(problem: Problem, device: Device) -> list[KernelConfig]:
    """The likeliest winner first. Raises Unsupported where the portable kernel should run."""
    plain = plain_equivalent(problem)
    _require_form(problem, plain)
    if plain.m > 64:
        if plain.m < NEARLY_FULL and not problem.experts and problem.n <= 128 * device.cores:
            raise Unsupported("TMA is slow to pad so few tokens, and the portable kernel need not")
        configs = (_unpacking if problem.is_packed else _tokens_first)(problem, device)
    elif problem.is_packed or _promotes_few(problem):
        configs = _few_tokens(problem, device.cores)
    else:
        raise Unsupported("for so few tokens the portable kernel is already bound by memory")
    if problem.fast_accum:
        configs = [one for one in configs if not drifts(problem, one, device)]
    is_long = problem.k > LONG_K or not configs
    if is_long and all(3 * tile_count(plain, one) < device.cores for one in configs):
        raise Unsupported("so few tiles need K split between cores, as the portable kernel does")
    fitted = (_deepest_that_fits(problem, config, device) for config in configs)
    usable = [for_few_tokens(problem, one, device) for one in fitted if one.num_stages >= 2]
    return list(dict.fromkeys(usable))


def _require_form(problem: Problem, plain: Problem) -> None:
    if problem.is_fp8 and problem.scaling == "mx" and problem.m > 16:
        raise Unsupported("Hopper has no MX instruction, and scaling sums pays up to 16 tokens")
    if problem.batch > 1 or (plain.m > FEW_TOKENS and not problem.out_aligned):
        raise Unsupported("the native kernels store one matrix, whose rows lie on 16 bytes")
    if problem.is_packed and (problem.experts or problem.interleave):
        raise Unsupported("the native kernel for packed weights has no experts and no activation")
    if problem.experts_apart or problem.experts > MOST_NATIVE_EXPERTS or not plain.aligned:
        raise Unsupported(
            f"the native kernel takes up to {MOST_NATIVE_EXPERTS} experts that lie back to back, "
            "and gathers rows whose length 16 divides"
        )


def _promotes_few(problem: Problem) -> bool:
    if not problem.is_fp8 or problem.fast_accum or problem.experts or problem.interleave:
        return False
    return problem.m <= FEW_TOKENS or not problem.group_size


def _tile(m: int, n: int, k: int, warps: int, stages: int) -> KernelConfig:
    swapped = KernelConfig(m, n, k, warps, stages, "host_descriptors", weight_as_a=True)
    return replace(swapped, kernel="sm90_swap_ab")


def _few_tokens(problem: Problem, cores: int) -> list[KernelConfig]:
    rows = covering_block(problem.m, 8, 64)
    if ceil_div(problem.n, 64) <= cores:
        return _one_band(problem, rows)
    # Small programs share a core, and even out the last wave.
    deep = problem.weight_bits == 4 and rows <= 16
    small = _tile(rows, 64, 512 if deep else 256, 4, 3 if deep or rows > 16 else 4)
    if not problem.is_packed:
        configs = [_tile(rows, 64, 256, 8, 4), small, replace(small, num_stages=3)]
        return configs[::-1] if problem.scaling == "mx" else configs
    configs = [replace(small, num_stages=2), small] if deep else [small]
    configs.append(_tile(rows, 128, 256, 8, 4 if deep else 2))
    if problem.weight_bits == 4:
        configs.append(_tile(rows, 256, 256 if deep else 128, 16, 4))
    return sorted(configs, key=lambda one: not BUSY_SHARE <= tile_count(problem, one) / cores <= 1)


def _one_band(problem: Problem, rows: int) -> list[KernelConfig]:
    """One program a core, with as many warpgroups as have registers."""
    two, shallow = _tile(rows, 64, 256, 8, 8), _tile(rows, 64, 128, 16, 16)
    if rows > 16:
        second = replace(shallow, num_stages=8) if problem.is_packed else _tile(rows, 64, 256, 4, 4)
        return [replace(two, num_stages=6), second]
    four = _tile(rows, 64, 256, 16, 8)
    if problem.weight_bits == 4:
        return [four, replace(four, num_stages=16), two]
    if problem.scaling == "mx":
        return [shallow, two]
    if problem.is_packed:
        return [four, shallow, two]
    return [four, two] if problem.group_size else [two, four]


def _unpacking(problem: Problem, device: Device) -> list[KernelConfig]:
    looping = [
        _tile(256, 128, 64, 8, 4),
        _tile(128, 256, 64, 16, 6),
        _tile(128, 128, 128, 8, 4),
        _tile(128, 192, 64, 12, 6),
    ]
    configs = [replace(one, schedule="persistent") for one in looping]
    configs += [_tile(128, 64, 64, 8, 8), _tile(64, 64, 128, 8, 4)]
    return _ranked(problem, configs, device)


def _tokens_first(problem: Problem, device: Device) -> list[KernelConfig]:
    plain, block_k = plain_equivalent(problem), 128 // problem.operand_bytes
    square = KernelConfig(
        128, 128, block_k, 8, 6, "host_descriptors", "persistent", kernel="sm90_tokens"
    )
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
    if problem.operand_bytes == 1 and tile_count(problem, flat) > device.cores:
        by_columns = replace(flat, tile_order="column", group=2)
        configs.insert(0 if problem.fast_accum else 1, by_columns)
    if 192 < problem.m <= 256:  # in one band of tall tiles each weight is loaded once
        configs.sort(key=lambda one: -one.block_m)
    configs = _ranked(plain, [one for one in configs if one.suits(problem)], device)
    best = configs[0]
    is_even = not best.second_n and best.block_m * best.block_n != 128 * 128
    if problem.operand_bytes == 2 and not problem.experts and is_even:
        raise Unsupported("with these tiles the portable kernel is as fast in 16 bits")
    return configs


def _ranked(problem: Problem, configs: list[KernelConfig], device: Device) -> list[KernelConfig]:
    return by_waves(problem, configs, device.cores, cache_speedup=0, hopeless=HOPELESS)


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
