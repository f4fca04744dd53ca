"""Configs for SwiGLU with MX quantization, which streams through memory and multiplies nothing.

Blocks are in the rows and columns of one half of the input. block_k is the run of elements that a
thread holds side by side: 8 makes loads of 16 bytes, and 16 makes stores of 16 bytes too.
"""

from dataclasses import replace

from crossgemm.backends.configs.tiling import ceil_div, covering_block
from crossgemm.backends.triton_features import has_launch_control
from crossgemm.specs import MX_BLOCK, Device, KernelConfig, Problem

# Threads, elements a thread, and run. With little work the time is one thread's latency.
SMALL_TILES = ((256, 8, 8), (128, 8, 8), (128, 4, 4), (64, 8, 8))
LARGE_TILES = ((256, 8, 8), (128, 16, 8), (256, 16, 8), (128, 32, 8), (128, 16, 16))
SCALAR_TILES = ((256, 4, 4), (128, 8, 8))  # each element has an address of its own
# Rows, columns and threads, where a tile must hold whole blocks of a column.
COLUMN_TILES = ((32, 64, 128), (32, 128, 256), (32, 256, 256), (64, 64, 256))
SMALL_ELEMENTS_PER_CORE = 16384  # one wave of programs
MOST_OVERHANG = 1.04
WARP_LANES = {"rocm": 64, "xpu": 16}  # 32 elsewhere
LAUNCH_CONTROL = ("sm_100", "sm_103")


def propose(problem: Problem, device: Device) -> list[KernelConfig]:
    """The likeliest winner first."""
    h, lanes = problem.n // 2, WARP_LANES.get(device.backend, 32)
    is_small = problem.m * h <= SMALL_ELEMENTS_PER_CORE * device.cores
    straddles = problem.activation == "backward" and h % MX_BLOCK != 0
    is_scalar = straddles or not (problem.aligned and problem.out_aligned)
    if problem.scale_axes != "rowwise":
        tiles = ((32, 32, 256), (32, 64, 256)) if is_scalar else COLUMN_TILES
        return [_tile(m, n, 8, threads // lanes) for m, n, threads in tiles]
    configs = []
    shapes = SCALAR_TILES if is_scalar else SMALL_TILES if is_small else LARGE_TILES
    for threads, each, run in shapes:
        columns = _columns(h, threads * each)
        rows = covering_block(problem.m, 1, threads * each // columns)
        configs.append(_tile(rows, columns, run, threads // lanes))
    if not (is_small or is_scalar or device.arch == "sm_90"):  # where a loop is 9% slower or more
        configs += _looping(configs[1], device)
    return list(dict.fromkeys(configs))


def _tile(rows: int, columns: int, run: int, warps: int) -> KernelConfig:
    return KernelConfig(rows, columns, run, warps, num_stages=1, group=1, kernel="mx_swiglu")


def _columns(h: int, most: int) -> int:
    """The widest tile that the rows nearly fill, so that a program reads long stretches."""
    columns = covering_block(h, MX_BLOCK, most)
    while columns > 2 * MX_BLOCK and ceil_div(h, columns) * columns > MOST_OVERHANG * h:
        columns //= 2
    return columns


def _looping(tile: KernelConfig, device: Device) -> list[KernelConfig]:
    # On NVIDIA the next tiles' loads go to shared memory while this one is computed.
    stages = 3 if device.backend == "cuda" else 1
    configs = [replace(tile, schedule="persistent", num_stages=stages)]
    if device.arch in LAUNCH_CONTROL and has_launch_control():
        # Triton turns a tiled grid into a loop that takes over programs which have not started.
        configs.append(replace(tile, compiler_options=(("clc", True),)))
    return configs
