"""Configs for MI300 (gfx942) and MI350 (gfx950), after AMD's tuning guide and AITER's tables.

None was timed. Addressing is by pointers, which Triton makes buffer loads for tensors under 2 GiB.
"""

from dataclasses import replace
from typing import NamedTuple

from crossgemm.backends.configs.tiling import covering_block, split_to_fill, tile_count
from crossgemm.specs import ELEMENT_BITS, Device, KernelConfig, Problem

MOST_SPLITS = 16
PARTIAL_REGISTERS = 128  # the compiler loads all of a tile's partial sums before it adds them
LEAST_LDS_BYTES = 64 << 10


class Tile(NamedTuple):
    m: int
    n: int
    k_bytes: int  # of a row of the activations
    warps: int
    waves_per_eu: int = 0  # asks for few enough registers to hold this many waves on a SIMD
    mfma: int = 16  # the instruction's M and N
    kpack: int = 2  # one LDS read feeds this many instructions


WIDE = (
    Tile(256, 128, 128, 8),
    Tile(128, 256, 128, 8),
    Tile(128, 128, 128, 4, waves_per_eu=2),
    Tile(128, 128, 256, 8),
    Tile(64, 128, 256, 4, waves_per_eu=2),
    Tile(64, 64, 256, 4, waves_per_eu=2),
)


def propose(problem: Problem, device: Device) -> list[KernelConfig]:
    if problem.m <= 32:
        rows = covering_block(problem.m, 16, 32)
        tiles = [Tile(rows, 64, 256, 4, 2), Tile(rows, 32, 512, 2), Tile(rows, 128, 256, 4, 2)]
        if device.arch == "gfx950":  # narrow and deep, which fills the chip without splitting K
            tiles += [Tile(rows, 16, 1024, 2), Tile(rows, 32, 1024, 4)]
    else:
        tiles = [tile for tile in (*_largest(problem, device), *WIDE) if tile.m < 2 * problem.m]
    configs = []
    for tile in tiles:
        config = _config(problem, tile, device)
        configs += _in_stages(problem, config, device)
        accumulators = tile.m * tile.n // (64 * tile.warps)  # for each lane
        most_splits = min(MOST_SPLITS, PARTIAL_REGISTERS // accumulators)
        # A workgroup for each CU; or two where they fit, so that one loads as the other multiplies.
        two_fit = 2 * (tile.m + tile.n) * tile.k_bytes <= LEAST_LDS_BYTES
        for resident in (1, 2) if two_fit else (1,):
            configs.append(split_to_fill(problem, config, resident * device.cores, most_splits))
    return configs


def propose_quantized(problem: Problem, device: Device) -> list[KernelConfig]:
    """For packed weights, block scales, and MX scales that the instruction applies."""
    configs = []
    for tile in _quantized_tiles(problem, device):
        config = _config(problem, tile, device)
        swaps = problem.is_packed or (problem.scaling == "block" and tile.m < 64)
        config = replace(config, weight_as_a=swaps)
        if (
            tile.m > 64
            and 2 * tile_count(problem, config) < device.cores
            and tile.m * tile.n > 128 * 128
        ):
            continue
        most_splits = min(MOST_SPLITS, PARTIAL_REGISTERS * 64 * tile.warps // (tile.m * tile.n))
        configs += [split_to_fill(problem, config, 2 * device.cores, most_splits)]
        configs += _in_stages(problem, config, device)[::-1]
    return configs


def _quantized_tiles(problem: Problem, device: Device) -> list[Tile]:
    """The likeliest winner first."""
    if problem.m <= 64:
        rows = covering_block(problem.m, 16, 64)
        if problem.scaling == "block" and problem.is_fp8:  # a step must lie within a block
            return [Tile(rows, 64, 128, 4, 2), Tile(rows, 128, 128, 4, 2), Tile(rows, 32, 128, 2)]
        # 512 FP4 weights of a row, or as many bytes of wider ones, where the tokens leave room.
        deep = min(256 * ELEMENT_BITS[problem.a_dtype] // problem.weight_bits, 16384 // rows)
        return [
            Tile(rows, 64, deep // 2, 4, 2),
            Tile(rows, 64, deep, 4),
            Tile(rows, 128, deep // 2, 4),
        ]
    largest = [Tile(128, 256, 128, 8), Tile(256, 128, 128, 8)]
    if device.arch == "gfx942":
        largest.reverse()
    others = [Tile(128, 128, 128, 8), Tile(64, 128, 128, 4, 2), Tile(64, 64, 128, 4, 2)]
    if problem.scaling != "block" or problem.is_packed:
        others.insert(1, Tile(128, 128, 256, 8))
    return [*(tile for tile in largest if tile.m < 2 * problem.m), *others]


def _in_stages(problem: Problem, config: KernelConfig, device: Device) -> list[KernelConfig]:
    """gfx950 loads straight into its larger LDS, where a third stage often pays."""
    sums = config.block_m * config.block_n
    # With Triton 3.9, FP8's row scales spill beside the largest tile's third stage.
    is_cramped = sums == 256 * 256 and problem.is_fp8 and problem.scaling == "row"
    has_registers = sums <= 128 * 128 or (problem.is_plain and not is_cramped)
    return (
        [replace(config, num_stages=3), config]
        if device.arch == "gfx950" and has_registers
        else [config]
    )


def _largest(problem: Problem, device: Device) -> list[Tile]:
    """256×256 takes half of a wave's registers, and spills with most choices of the rest."""
    whole_vectors = problem.out_aligned and problem.n % 16 == 0 and problem.k % 128 == 0
    if problem.layout != "kk" or problem.wide_offsets or not whole_vectors:
        return []  # transposes, long addresses and masks each need registers too
    deep, shallow = Tile(256, 256, 128, 8, kpack=1), Tile(256, 256, 64, 8, kpack=1)
    if device.arch == "gfx942":
        return [deep._replace(mfma=32), shallow]
    # gfx950's full-rate 16×16 FP8 instruction is 128 deep.
    return [shallow._replace(mfma=32) if problem.is_fp8 else shallow, deep]


def _config(problem: Problem, tile: Tile, device: Device) -> KernelConfig:
    options = {"matrix_instr_nonkdim": tile.mfma, "waves_per_eu": tile.waves_per_eu}
    if device.arch == "gfx942":  # gfx950's instructions are deep enough, and Triton objects
        options["kpack"] = tile.kpack
    block_k = 8 * tile.k_bytes // ELEMENT_BITS[problem.a_dtype]
    return KernelConfig(
        *(tile.m, tile.n, block_k, tile.warps, 2),
        compiler_options=tuple(options.items()),
        streams_weights=device.arch == "gfx950" and problem.m <= tile.m,  # each is read once
    )
