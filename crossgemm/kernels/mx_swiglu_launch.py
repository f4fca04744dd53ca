"""The launcher of the MXFP8 SwiGLU kernel."""

from dataclasses import replace
from typing import Any, NamedTuple

import torch

from crossgemm.kernels.access import Strided, strided
from crossgemm.kernels.launch import View
from crossgemm.kernels.mx_swiglu import mx_swiglu_kernel
from crossgemm.kernels.triton_launch import TritonLauncher
from crossgemm.specs import MX_BLOCK, KernelConfig, Problem

SWIZZLE_SIDE = 128  # swizzled scales cover whole squares of this many elements a side
RESIDENT_WARPS = 32  # of a persistent launch on each core: as many as have 64 registers a thread


class SwigluTensors(NamedTuple):
    """The kernel's slots. An axis that is not wanted has neither codes nor scales."""

    x: Any
    grad: Any
    row_codes: Any
    row_scales: Any
    column_codes: Any
    column_scales: Any


class MxSwigluLauncher(TritonLauncher):
    """A thread takes runs of `block_k` elements."""

    def __init__(
        self, views: SwigluTensors, problem: Problem, config: KernelConfig, cores: int
    ) -> None:
        super().__init__(views, problem, config, cores)
        x, grad = views.x, views.grad
        m, h, width = problem.m, problem.n // 2, (views.row_codes or views.column_codes).shape[1]
        rowwise, columnwise = problem.scale_axes != "columnwise", problem.scale_axes != "rowwise"
        if config.block_n % MX_BLOCK or (columnwise and config.block_m % MX_BLOCK):
            raise ValueError(f"a tile of {config.block_m}x{config.block_n} would split an MX block")
        rows, columns = (_padded(size) if problem.swizzled else size for size in (m, width))
        straddles = grad is not None and rowwise and h % MX_BLOCK != 0
        # A tile of the input yields one of da and one of db, unless a block lies across the two.
        tiles_n = -(-(columns if straddles else columns - width + h) // config.block_n)
        tiles = -(-rows // config.block_m) * tiles_n

        outputs = (
            strided(views.row_codes),
            _scales(views.row_scales, columns // MX_BLOCK),
            strided(views.column_codes),
            _scales(views.column_scales, rows // MX_BLOCK),
        )
        persistent = config.schedule == "persistent"
        options = {
            "BLOCK_M": config.block_m,
            "BLOCK_N": config.block_n,
            "RUN": config.block_k,
            "CLAMPED": problem.clamped,
            "SWIZZLED": problem.swizzled,
            "STRADDLES": straddles,
            "WIDE": problem.wide_offsets,
            "PERSISTENT": persistent,
            "STAGES": config.num_stages,
            "DEPENDENT_LAUNCH": config.dependent_launch,
            "num_stages": config.num_stages,
        }
        arguments = (
            strided(x),
            strided(grad),
            *outputs,
            m,
            h,
            tiles,
            tiles_n,
            *reciprocal(tiles_n),
        )
        resident = cores * max(1, RESIDENT_WARPS // config.num_warps)
        programs = min(tiles, resident) if persistent else tiles
        self.declare(mx_swiglu_kernel, programs, arguments, options, config)


def reciprocal(divisor: int) -> tuple[int, int]:
    """For any n under 2^31, n // divisor is (n * the first) >> the second."""
    shift = 31 + (divisor - 1).bit_length()
    return -(-(1 << shift) // divisor), shift


def _padded(size: int) -> int:
    return size + -size % SWIZZLE_SIDE


def _scales(view: View | None, padded_groups: int) -> Strided | None:
    """Swizzled ones have one dimension, and a line's groups stand in for the other stride."""
    if view is None:
        return None
    return Strided(replace(view, dtype=torch.uint8), *(padded_groups, *view.strides)[-2:])
