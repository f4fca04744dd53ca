"""Configs for MI300 (gfx942) and MI350 (gfx950), after AMD's tuning guide. None was timed.

Addressing is by pointers, which Triton turns into buffer loads for tensors under 2 GiB.
"""

from typing import NamedTuple

from crossgemm.backends.configs.tiling import covering_block, split_to_fill
from crossgemm.specs import Device, KernelConfig, Problem

MOST_SPLITS = 16
PARTIAL_REGISTERS = 128  # the compiler loads all of a tile's partial sums before it adds them
LEAST_LDS_BYTES = 64 << 10


class Tile(NamedTuple):
    m: int
    n: int
    k_bytes: int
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
    else:
        tiles = [tile for tile in (*_largest(problem, device), *WIDE) if tile.m < 2 * problem.m]
    configs = []
    for tile in tiles:
        config = _config(problem, tile, device)
        configs.append(config)
        accumulators = tile.m * tile.n // (64 * tile.warps)  # for each lane
        most_splits = min(MOST_SPLITS, PARTIAL_REGISTERS // accumulators)
        # A workgroup for each CU; or two where they fit, so that one loads as the other multiplies.
        two_fit = 2 * (tile.m + tile.n) * tile.k_bytes <= LEAST_LDS_BYTES
        for resident in (1, 2) if two_fit else (1,):
            configs.append(split_to_fill(problem, config, resident * device.cores, most_splits))
    return configs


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
    block_k = tile.k_bytes // problem.operand_bytes
    return KernelConfig(
        tile.m, tile.n, block_k, tile.warps, compiler_options=tuple(options.items())
    )
