"""Binds the Gluon kernels."""

import math
from typing import Any, NamedTuple

import torch
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.nvidia.hopper import TensorDescriptor

from crossgemm.kernels.dequant import deferred_bits
from crossgemm.kernels.launch import Launch, Scales, launch_options
from crossgemm.kernels.native.promoting import PART_M, promoting_kernel
from crossgemm.kernels.native.ring import Tiling
from crossgemm.kernels.native.steps import FEATURES
from crossgemm.kernels.native.weights_first import (
    FEW_TOKENS,
    LOADER_REGISTERS,
    weights_first_kernel,
)
from crossgemm.specs import KernelConfig, Problem

WIDEST_PART = 128  # with the partial sum beside two of these, the registers are full
PROMOTING_TILES = ((128, 64), (128, 128), (128, 256), (256, 128))
REGISTERS_PER_LANE = 512  # shared by the warpgroups of a core
GLUON_TYPES = {
    torch.float8_e4m3fn: gl.float8e4nv,
    torch.float16: gl.float16,
    torch.bfloat16: gl.bfloat16,
    torch.int32: gl.int32,
    torch.uint8: gl.uint8,
}


class Packing(NamedTuple):
    packed_type: str  # empty for FP8 operands
    deferred_bits: int
    group_size: int
    groups: int  # that a step touches
    last_group: int
    splits: int  # warpgroups that take turns along K
    stage_bytes: int


def prepare_native(
    a: torch.Tensor,
    b: torch.Tensor,
    out: torch.Tensor,
    scales: Scales,
    problem: Problem,
    config: KernelConfig,
    cores: int,
) -> Launch:
    bind = _weights_first if config.weight_as_a else _promoting
    kernel, arguments, options = bind(a, b, out, scales, problem, config)
    blocks = config.block_m, config.block_n, config.block_k
    grid = [-(-size // block) for size, block in zip((*out.shape, problem.k), blocks, strict=True)]
    row_bands = config.tile_order == "row"
    tiling = Tiling(*blocks, config.num_stages, config.group, row_bands, config.dependent_launch)
    options |= {"TILING": Tiling(*map(gl.constexpr, tiling)), **launch_options(config)}
    tiles = grid[0] * grid[1]
    programs = min(tiles, cores) if config.schedule == "persistent" else tiles
    return Launch(kernel, programs, (*arguments, *grid), options | {"num_warps": 4}, out)


def _promoting(
    a: torch.Tensor,
    b: torch.Tensor,
    out: torch.Tensor,
    scales: Scales,
    problem: Problem,
    config: KernelConfig,
) -> tuple[Any, tuple[Any, ...], dict[str, Any]]:
    if (config.block_m, config.block_n) not in PROMOTING_TILES or config.block_k != 128:
        raise ValueError(f"the native kernel cannot run {config.label}")
    arguments = (
        _descriptor(a, config.block_m, config.block_k),
        _descriptor(b.mT, config.block_n, config.block_k),
        _descriptor(out, PART_M.value, min(config.block_n, WIDEST_PART)),
        _by_line(scales.a, transposed=False),
        _by_line(scales.b, transposed=True),
    )
    return promoting_kernel, arguments, {"SCALING": problem.scaling}


def _weights_first(
    a: torch.Tensor,
    b: torch.Tensor,
    out: torch.Tensor,
    scales: Scales,
    problem: Problem,
    config: KernelConfig,
) -> tuple[Any, tuple[Any, ...], dict[str, Any]]:
    consumers, bands = config.num_warps // 4, config.block_n // FEATURES.value
    splits = consumers // max(1, bands)
    takes_turns = bands == 1 and config.schedule == "tiled" and config.num_stages % consumers == 0
    can_step = problem.is_packed or (not problem.group_size and config.block_k > 128)
    if consumers not in (1, 2, 4) or not (bands == consumers or takes_turns) or not can_step:
        raise ValueError(f"the native kernel cannot run {config.label}")
    groups = -(-config.block_k // (problem.group_size or config.block_k))
    by_group = problem.scaling in ("group", "mx")
    activations = _descriptor(a, config.block_m, config.block_k)
    weights = [
        _descriptor(b.mT, FEATURES.value, config.block_k * problem.weight_bits // (8 * b.itemsize)),
        *(
            _descriptor(one, groups, FEATURES.value) if by_group and one is not None else None
            for one in (scales.b, scales.zeros)
        ),
    ]
    packing = Packing(
        problem.b_dtype if problem.is_packed else "",
        deferred_bits(problem.b_dtype, problem.a_dtype) if problem.is_packed else 0,
        problem.group_size,
        groups,
        (problem.k - 1) // 128 if problem.scaling == "block" else 0,
        splits,
        _box_bytes(activations) + bands * sum(_box_bytes(one) for one in weights if one),
    )
    average, registers = _register_shares(config, consumers, problem.is_packed)
    arguments = (
        activations,
        *weights,
        out if config.block_m <= FEW_TOKENS else _descriptor(out, config.block_m, FEATURES.value),
        (*out.shape, *out.stride()),
        () if by_group else _by_line(scales.b, transposed=True),
        () if problem.is_packed else _by_line(scales.a, transposed=False),
    )
    options = {
        "PACKING": Packing(*map(gl.constexpr, packing)),
        "REGISTERS": registers,
        "maxnreg": average,
    }
    return weights_first_kernel, arguments, options


def _register_shares(config: KernelConfig, consumers: int, unpacks: bool) -> tuple[int, int]:
    """Registers a thread at launch, and in a consumer once the loader has given up its own.

    They are no more than the tile needs, so that small tiles can share a core.
    """
    for_sums = config.block_m // 2 + 40
    for_step = config.block_k // 4 if unpacks else config.block_k // 128 * config.block_m // 2
    needed = consumers * (for_sums + for_step) + LOADER_REGISTERS.value
    average = math.ceil(max(for_sums, needed / (consumers + 1)) / 8) * 8
    average = min(average, REGISTERS_PER_LANE // (consumers + 1) // 8 * 8)
    return average, (average * (consumers + 1) - LOADER_REGISTERS.value) // consumers // 8 * 8


def _descriptor(matrix: torch.Tensor, rows: int, columns: int) -> Any:
    layout = gl.NVMMASharedLayout.get_default_for([rows, columns], GLUON_TYPES[matrix.dtype])
    return TensorDescriptor.from_tensor(matrix, [rows, columns], layout)


def _box_bytes(descriptor: Any) -> int:
    return math.prod(descriptor.block_shape) * descriptor.base.element_size()


def _by_line(scale: torch.Tensor | None, transposed: bool) -> tuple[Any, ...]:
    """The pointer, the lines, and the strides between lines and between groups."""
    matrix = torch.atleast_2d(scale)
    matrix = matrix.mT if transposed else matrix
    return matrix, matrix.shape[-2], *matrix.stride()[-2:]
