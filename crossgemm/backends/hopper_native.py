"""Configs of the Gluon kernels for sm_90.

With weight_as_a, each four warps take 64 of block_n; any left over take turns along K.
"""

from dataclasses import replace

from crossgemm.backends.tiling import by_load, ceil_div, covering_block, tile_count
from crossgemm.errors import Unsupported
from crossgemm.specs import Device, KernelConfig, Problem

BARRIER_BYTES = 384
FEW_TOKENS = 32  # up to here the output needs no staging, and so no alignment
LONG_K = 4096


def propose(problem: Problem, device: Device) -> list[KernelConfig]:
    """The likeliest winner first. Raises Unsupported where the portable kernel should run."""
    promotes = problem.is_fp8 and not problem.fast_accum and problem.scaling != "mx"
    if not promotes and not problem.is_packed:
        raise Unsupported("the native FP8 kernels are for sums that are promoted each 128 of K")
    if problem.batch > 1 or (problem.m > FEW_TOKENS and not problem.out_aligned):
        raise Unsupported("the native kernels store one matrix, whose rows lie on 16 bytes")
    if problem.m > 64:
        configs = (_unpacking if problem.is_packed else _promoting)(problem, device)
    elif problem.is_fp8 and problem.scaling == "block":
        raise Unsupported("for so few tokens the portable kernel is already bound by memory")
    else:
        configs = _few_tokens(problem, device.cores)
    if problem.k > LONG_K and all(3 * tile_count(problem, one) < device.cores for one in configs):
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


def _promoting(problem: Problem, device: Device) -> list[KernelConfig]:
    tiles = [(128, 256, 4, 16), (256, 128, 4, 8), (128, 128, 6, 8), (128, 64, 8, 8)]
    if problem.scaling == "block":  # the tall tile's scales would cost it a stage
        del tiles[1]
    configs = [
        KernelConfig(
            m, n, 128, 8, stages, "host_descriptors", "persistent", group=group, native=True
        )
        for m, n, stages, group in tiles
    ]
    return by_load(problem, configs, device.cores)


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
        fixed = 2 * 2 * 64 * min(config.block_n, 128)
        stage += 4 * (config.block_m + 32) if problem.scaling == "block" else 0
    room = (device.shared_bytes - fixed - BARRIER_BYTES) // stage
    return replace(config, num_stages=min(config.num_stages, room) // turns * turns)
