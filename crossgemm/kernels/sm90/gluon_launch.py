"""What the launchers of the Gluon kernels share."""

from dataclasses import replace
from typing import Any

import torch
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.nvidia.hopper import TensorDescriptor

from crossgemm.kernels.dependent_launch import prefetch_for
from crossgemm.kernels.launch import Tensors, View
from crossgemm.kernels.params import tile_order_for
from crossgemm.kernels.sm90.pipeline import LineScales, Tiling
from crossgemm.kernels.triton_launch import TritonLauncher, constant
from crossgemm.specs import KernelConfig, Problem

GLUON_TYPES = {
    torch.float8_e4m3fn: gl.float8e4nv,
    torch.float16: gl.float16,
    torch.bfloat16: gl.bfloat16,
    torch.int8: gl.int8,
    torch.int32: gl.int32,
    torch.uint8: gl.uint8,
}


class GluonLauncher(TritonLauncher):
    def declare_gemm(
        self,
        kernel: Any,
        arguments: tuple[Any, ...],
        options: dict[str, Any],
        views: Tensors,
        problem: Problem,
        config: KernelConfig,
        cores: int,
    ) -> None:
        """Adds the prefetch, the grid and TILING, with which each kernel's arguments end."""
        tiles_m, tiles_n = problem.most_bands(config.block_m), -(-problem.n // config.block_n)
        tiling = Tiling(
            *(config.block_m, config.block_n, config.block_k, config.num_stages),
            *(tile_order_for(problem, config), config.dependent_launch, config.prefetch_bytes),
        )
        grid = (problem.m, problem.n, tiles_m, tiles_n, -(-problem.k // config.block_k))
        arguments += (prefetch_for(views.b, problem, config), *grid)
        options |= {"TILING": constant(tiling), "num_warps": 4}  # those of the first partition
        tiles = tiles_m * tiles_n
        programs = min(tiles, cores) if config.schedule == "persistent" else tiles
        self.declare(kernel, programs, arguments, options, config)


def descriptor(matrix: View, rows: int, columns: int) -> Any:
    layout = gl.NVMMASharedLayout.get_default_for([rows, columns], GLUON_TYPES[matrix.dtype])
    return TensorDescriptor(matrix, matrix.shape, matrix.strides, [rows, columns], layout)


def by_line(scale: View | None, transposed: bool) -> tuple[Any, ...]:
    """LineScales, or an empty tuple. The weights' scales come `transposed`, as [groups, N]."""
    if scale is None:
        return ()
    if scale.ndim < 2:  # one element
        scale = replace(scale, shape=(1, 1), strides=(1, 1))
    matrix = scale.mT if transposed else scale
    (lines, groups), (line_stride, group_stride) = matrix.shape[-2:], matrix.strides[-2:]
    in_fours = all(size % 4 == 0 for size in (matrix.misalignment, groups, line_stride))
    if matrix.dtype == torch.uint8 and group_stride == 1 and in_fours:  # E8M0 bytes load as words
        groups, line_stride = groups // 4, line_stride // 4
        matrix = replace(matrix, dtype=torch.int32, shape=(lines, groups), strides=(line_stride, 1))
    expert_stride = matrix.strides[0] if matrix.ndim == 3 else 0
    return LineScales(matrix, lines, line_stride, group_stride, expert_stride, groups)
