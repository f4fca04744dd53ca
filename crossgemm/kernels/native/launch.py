"""Binds the Gluon FP8 kernel."""

from typing import Any, NamedTuple

import torch
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.nvidia.hopper import TensorDescriptor

from crossgemm.kernels.launch import Launch, Scales, launch_options
from crossgemm.kernels.native.promoting import BLOCK_K, CONSUMERS, PART_M, promoting_kernel
from crossgemm.specs import KernelConfig, Problem

WIDEST_PART = 128  # with the partial sum beside two of these, the registers are full
GLUON_TYPES = {
    torch.float8_e4m3fn: gl.float8e4nv,
    torch.float16: gl.float16,
    torch.bfloat16: gl.bfloat16,
}


class Tiling(NamedTuple):
    block_m: int
    block_n: int
    stages: int
    group: int
    row_bands: bool
    # Each consumer's parts, and how far one lies from the next.
    parts: int
    part_down: int
    part_across: int
    a_in_registers: bool


def prepare_promoting(
    a: torch.Tensor,
    b: torch.Tensor,
    out: torch.Tensor,
    scales: Scales,
    problem: Problem,
    config: KernelConfig,
    cores: int,
) -> Launch:
    part_m, part_n = PART_M.value, min(config.block_n, WIDEST_PART)
    down, across = config.block_m // (CONSUMERS.value * part_m), config.block_n // part_n
    if down * across not in (1, 2):
        raise ValueError(f"the native kernel has no {config.block_m}x{config.block_n} tile")
    tiling = Tiling(
        config.block_m,
        config.block_n,
        config.num_stages,
        config.group,
        row_bands=config.tile_order == "row",
        parts=down * across,
        part_down=part_m * (down - 1),
        part_across=part_n * (across - 1),
        a_in_registers=across > 1 and config.flatten,
    )
    tiles_m, tiles_n = -(-problem.m // config.block_m), -(-problem.n // config.block_n)
    assert scales.a is not None and scales.b is not None
    arguments = (
        _descriptor(a, config.block_m, BLOCK_K.value),
        _descriptor(b.mT, config.block_n, BLOCK_K.value),
        _descriptor(out, part_m, part_n),
        _by_line(torch.atleast_2d(scales.a)),
        _by_line(torch.atleast_2d(scales.b).mT),
        *(tiles_m, tiles_n, -(-problem.k // BLOCK_K.value)),
    )
    options = {
        "TILING": Tiling(*map(gl.constexpr, tiling)),
        "SCALING": problem.scaling,
        **launch_options(config),
    }
    return Launch(promoting_kernel, min(tiles_m * tiles_n, cores), arguments, options, out)


def _descriptor(matrix: torch.Tensor, rows: int, columns: int) -> Any:
    layout = gl.NVMMASharedLayout.get_default_for([rows, columns], GLUON_TYPES[matrix.dtype])
    return TensorDescriptor.from_tensor(matrix, [rows, columns], layout)


def _by_line(scale: torch.Tensor) -> tuple[Any, ...]:
    return scale, scale.shape[-2], *scale.stride()[-2:]
