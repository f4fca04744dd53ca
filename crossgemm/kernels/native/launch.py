"""Binds the Gluon kernels."""

import math
from typing import Any, NamedTuple

import torch
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.nvidia.hopper import TensorDescriptor

from crossgemm.kernels.dequant import deferred_bits
from crossgemm.kernels.launch import (
    Launch,
    Tensors,
    constant,
    finish_for,
    launch_options,
    walk_for,
    weights_ahead,
)
from crossgemm.kernels.native.ring import Tiling
from crossgemm.kernels.native.tokens_first import tokens_first_kernel
from crossgemm.kernels.native.tokens_steps import CONSUMERS, PART_M
from crossgemm.kernels.native.weights_first import (
    FEW_TOKENS,
    LOADER_REGISTERS,
    weights_first_kernel,
)
from crossgemm.kernels.native.weights_steps import FEATURES
from crossgemm.specs import KernelConfig, Problem

LINE_BYTES = 128  # of a K step, and the most of a stored slice: TMA's widest swizzle
STAGING_BYTES = 16384  # for each warpgroup's stores
REGISTERS_PER_LANE = 512  # shared by the warpgroups of a core
GLUON_TYPES = {
    torch.float8_e4m3fn: gl.float8e4nv,
    torch.float16: gl.float16,
    torch.bfloat16: gl.bfloat16,
    torch.int8: gl.int8,
    torch.int32: gl.int32,
    torch.uint8: gl.uint8,
}


class Packing(NamedTuple):
    packed_type: str  # empty for FP8 operands
    deferred_bits: int
    group_size: int
    groups: int  # that a step touches
    splits: int  # warpgroups that take turns along K
    stage_bytes: int


class Share(NamedTuple):
    """One warpgroup's share of a tile, where tokens come first."""

    parts: int
    down: int  # rows from the first part to the second, or 0 if they lie side by side
    promotes: bool
    buffers: int  # that stores pass through


def prepare_native(tensors: Tensors, problem: Problem, config: KernelConfig, cores: int) -> Launch:
    bind = _weights_first if config.weight_as_a else _tokens_first
    kernel, arguments, options = bind(tensors, problem, config)
    tiles_m, tiles_n = problem.most_bands(config.block_m), -(-problem.n // config.block_n)
    tiling = Tiling(
        *(config.block_m, config.block_n, config.block_k, config.num_stages),
        *(walk_for(problem, config), config.dependent_launch, config.prefetch_bytes),
    )
    grid = (problem.m, problem.n, tiles_m, tiles_n, -(-problem.k // config.block_k))
    arguments += (weights_ahead(tensors, problem, config), *grid)
    options |= {"TILING": constant(tiling), **launch_options(config), "num_warps": 4}
    tiles = tiles_m * tiles_n
    programs = min(tiles, cores) if config.schedule == "persistent" else tiles
    return Launch(kernel, programs, arguments, options, tensors.result)


def _tokens_first(
    tensors: Tensors, problem: Problem, config: KernelConfig
) -> tuple[Any, tuple[Any, ...], dict[str, Any]]:
    a, b, out = tensors[:3]
    first_n = config.block_n - config.second_n
    down = config.block_m // CONSUMERS.value - PART_M.value
    promotes = problem.is_fp8 and not problem.fast_accum
    if (
        down not in (0, 0 if config.second_n else PART_M.value)
        or config.block_k * problem.operand_bytes != LINE_BYTES
        # Promotion needs registers for a partial sum, and Triton 3.6 has no wider int8 instruction.
        or (first_n > 128 and (promotes or problem.a_dtype == "int8"))
        or problem.is_packed
        or problem.experts_apart
        or not problem.aligned
    ):
        raise ValueError(f"the native kernel cannot run {config.label}")
    stored_n = config.block_n // 2 if problem.interleave else config.block_n
    finish = finish_for(tensors, problem, config, LINE_BYTES // out.itemsize)
    staged_n = min(stored_n, STAGING_BYTES // config.store_slices // PART_M.value // out.itemsize)
    parts, buffers = 2 if down or config.second_n else 1, max(1, staged_n // finish.slice_n)
    weights = b.mT.flatten(end_dim=-2)
    scales = _by_line(tensors.scale_a, transposed=False), _by_line(tensors.scale_b, transposed=True)
    arguments = (
        a if problem.gathered else _descriptor(a, config.block_m, config.block_k),
        _descriptor(weights, first_n, config.block_k),
        _descriptor(weights, config.second_n, config.block_k) if config.second_n else None,
        _descriptor(out, PART_M.value, finish.slice_n),
        (out, out.shape[1], out.stride(0)) if problem.experts else (),
        tensors.strided_out_scales or (),
        scales,
        (tensors.offsets, problem.experts) if problem.experts else (),
        (tensors.index, *a.shape, a.stride(0) * a.itemsize // 16) if problem.gathered else (),
    )
    options = {"SHARE": constant(Share(parts, down, promotes, buffers)), "FINISH": constant(finish)}
    return tokens_first_kernel, arguments, options


def _weights_first(
    tensors: Tensors, problem: Problem, config: KernelConfig
) -> tuple[Any, tuple[Any, ...], dict[str, Any]]:
    a, b, out = tensors[:3]
    consumers, bands = config.num_warps // 4, config.block_n // FEATURES.value
    splits = consumers // max(1, bands)
    may_take_turns = bands == 1 and config.schedule == "tiled" and consumers in (2, 4)
    has_slices = problem.is_fp8 and config.block_k > (problem.group_size or 128)
    if (
        not (bands == consumers <= 4 or (may_take_turns and config.num_stages % consumers == 0))
        or not (problem.is_packed or has_slices)
        or problem.experts
        or problem.interleave
    ):
        raise ValueError(f"the native kernel cannot run {config.label}")
    groups = -(-config.block_k // (problem.group_size or config.block_k))
    by_group = problem.is_packed and problem.scaling in ("group", "mx")
    activations = _descriptor(a, config.block_m, config.block_k)
    weights = [
        _descriptor(b.mT, FEATURES.value, config.block_k * problem.weight_bits // (8 * b.itemsize)),
        *(
            _descriptor(one, groups, FEATURES.value) if by_group and one is not None else None
            for one in (tensors.scale_b, tensors.zeros)
        ),
    ]
    packing = Packing(
        problem.b_dtype if problem.is_packed else "",
        deferred_bits(problem.b_dtype, problem.a_dtype) if problem.is_packed else 0,
        problem.group_size,
        groups,
        splits,
        _box_bytes(activations) + bands * sum(_box_bytes(one) for one in weights if one),
    )
    average, registers = _register_shares(problem, config, consumers)
    arguments = (
        activations,
        *weights,
        out if config.block_m <= FEW_TOKENS else _descriptor(out, config.block_m, FEATURES.value),
        (*out.shape, *out.stride()),
        () if by_group else _by_line(tensors.scale_b, transposed=True),
        () if problem.is_packed else _by_line(tensors.scale_a, transposed=False),
    )
    options = {"PACKING": constant(packing), "REGISTERS": registers, "maxnreg": average}
    return weights_first_kernel, arguments, options


def _register_shares(problem: Problem, config: KernelConfig, consumers: int) -> tuple[int, int]:
    """Registers a thread at launch, and in a consumer once the loader has given up its own.

    They are no more than the tile needs, so that small tiles can share a core.
    """
    for_sums = config.block_m // 2 + 40
    for_step = config.block_k // (problem.group_size or 128) * config.block_m // 2
    if problem.is_packed:
        for_step = config.block_k // 4
    elif problem.group_size:
        for_step += for_step // 2 + 16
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
    """The pointer, the lines, the strides between lines, groups and experts, and the groups."""
    if scale is None:
        return ()
    matrix = torch.atleast_2d(scale)
    matrix = matrix.mT if transposed else matrix
    if matrix.dtype == torch.uint8 and matrix.stride(1) == 1:
        sizes = matrix.data_ptr(), matrix.storage_offset(), matrix.shape[1], matrix.stride(0)
        if all(size % 4 == 0 for size in sizes):  # E8M0 bytes then load four at a time
            matrix = matrix.view(torch.int32)
    *_, lines, groups = matrix.shape
    return matrix, lines, *matrix.stride()[-2:], matrix.stride(0) * (matrix.dim() == 3), groups
