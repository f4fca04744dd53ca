"""The portable kernel's configs for sm_90, where weights are packed or scales vary along K."""

from dataclasses import replace

from crossgemm.backends.configs.tiling import covering_block, split_to_fill, tile_count
from crossgemm.backends.nvidia.hopper import for_few_tokens
from crossgemm.backends.triton_features import fits_paired_block_tiles
from crossgemm.specs import Device, KernelConfig, Problem


def propose(problem: Problem, device: Device) -> list[KernelConfig]:
    """The likeliest winner first."""
    if problem.is_packed:
        configs = _packed(problem, device.cores)
    else:
        configs = (_blocks if problem.scaling == "block" else _mx)(problem, device.cores)
    return [for_few_tokens(problem, config, device) for config in configs]


def _tile(m: int, n: int, k: int, warps: int, stages: int, swapped: bool = False) -> KernelConfig:
    return KernelConfig(m, n, k, warps, stages, "host_descriptors", weight_as_a=swapped)


def _packed(problem: Problem, cores: int) -> list[KernelConfig]:
    # A program unpacks, multiplies and waits in turn, so each core needs several.
    rows = covering_block(problem.m, 16, 128)
    if rows <= 32:  # each step has a fixed cost, and 256 bytes a row make up for it
        deep = _tile(rows, 64, 2048 // problem.weight_bits, 4, 3 + problem.weight_bits // 8, True)
        programs = cores * 8 // problem.weight_bits
        shallow = replace(deep, block_k=deep.block_k // 2, num_stages=4)
        return [
            split_to_fill(problem, deep, programs),
            deep,
            split_to_fill(problem, shallow, programs),
        ]
    narrow = split_to_fill(problem, _tile(rows, 64, 128, 4, 3, True), (2 + (rows < 128)) * cores)
    wide = _tile(rows, 128, 64, 4, 4, True)
    return [wide, narrow] if tile_count(problem, wide) >= cores else [narrow, wide]


def _blocks(problem: Problem, cores: int) -> list[KernelConfig]:
    if problem.m <= 64:
        deep = _tile(covering_block(problem.m, 16, 64), 64, 128, 4, 8, swapped=True)
        configs = [split_to_fill(problem, deep, cores), replace(deep, num_stages=6)]
        if tile_count(problem, deep) <= 2 * cores:
            return configs
        return [replace(deep, block_n=128, num_stages=5), *configs[::-1]]
    narrow = _tile(128, 64, 128, 4, 8)
    if tile_count(problem, narrow) <= cores:
        return [split_to_fill(problem, narrow, cores), _tile(64, 64, 128, 4, 6)]
    alone, small = _tile(128, 128, 128, 8, 4), _tile(64, 128, 128, 4, 3)
    # Two fit on a core, so one multiplies while the other scales. Whole, its sums would spill.
    paired = replace(_tile(128, 128, 128, 4, 3), second_n=64)
    if tile_count(problem, alone) <= cores:
        return [alone, small]
    return [paired, small] if fits_paired_block_tiles() else [alone, paired, small]


def _mx(problem: Problem, cores: int) -> list[KernelConfig]:
    """The kernel widens both operands to bf16, which is what takes the time."""
    if problem.m <= 64:
        narrow = _tile(covering_block(problem.m, 16, 64), 128, 128, 4, 3, swapped=True)
        return [split_to_fill(problem, narrow, factor * cores) for factor in (4, 2)]
    wide = _tile(128, 128, 64, 8, 3)
    return [split_to_fill(problem, wide, factor * cores) for factor in (2, 1)]
