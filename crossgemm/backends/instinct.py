"""Configs for MI300 (gfx942) and MI350 (gfx950), after AMD's tuning guide. None was timed.

Addressing is by pointers, which Triton turns into buffer loads for tensors under 2 GiB.
"""

from typing import NamedTuple

from crossgemm.backends.tiling import covering_block, split_to_fill
from crossgemm.specs import Device, KernelConfig, Problem

MOST_SPLITS = 16


class Tile(NamedTuple):
    m: int
    n: int
    k_bytes: int
    warps: int
    waves_per_eu: int = 0  # asks for few enough registers to hold this many waves on a SIMD
    mfma: int = 16  # the instruction's M and N
    kpack: int = 2  # one LDS read feeds this many instructions


# 256×256 takes half of a wave's registers. It spills with kpack, and with deeper steps than these.
LARGEST = {
    "gfx942": (Tile(256, 256, 128, 8, mfma=32, kpack=1), Tile(256, 256, 64, 8, kpack=1)),
    "gfx950": (Tile(256, 256, 64, 8, mfma=32), Tile(256, 256, 64, 8)),
}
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
        tiles = [Tile(rows, n, k_bytes, 4, 2) for n, k_bytes in ((64, 256), (32, 512), (128, 256))]
    else:
        # Other layouts are transposed on their way through the LDS, which takes more registers.
        largest = LARGEST[device.arch] if problem.layout == "kk" else ()
        tiles = [tile for tile in (*largest, *WIDE) if tile.m < 2 * problem.m]
    configs = []
    for tile in tiles:
        config = _config(problem, tile, device)
        configs.append(config)
        if tile.m * tile.n <= 2048 * tile.warps:  # a wider sum of partials would spill
            # One workgroup for each CU, then two, so that one loads while the other multiplies.
            configs += [
                split_to_fill(problem, config, share * device.cores, MOST_SPLITS)
                for share in (1, 2)
            ]
    return configs


def _config(problem: Problem, tile: Tile, device: Device) -> KernelConfig:
    options = {"matrix_instr_nonkdim": tile.mfma, "waves_per_eu": tile.waves_per_eu}
    if device.arch == "gfx942":  # gfx950's instructions are deep enough, and Triton objects
        options["kpack"] = tile.kpack
    block_k = tile.k_bytes // problem.operand_bytes
    return KernelConfig(
        tile.m, tile.n, block_k, tile.warps, compiler_options=tuple(options.items())
    )
