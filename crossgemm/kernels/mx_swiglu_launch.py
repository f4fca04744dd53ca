"""Turns tensors and a config into a launch of the MXFP8 SwiGLU kernel."""

from typing import Any

import torch

from crossgemm.kernels.launch import Launch, launch_options
from crossgemm.kernels.mx_swiglu import mx_swiglu_kernel
from crossgemm.specs import MX_BLOCK, KernelConfig, Problem

SWIZZLE_SIDE = 128  # swizzled scales cover whole squares of this many elements a side
RESIDENT_WARPS = 32  # of a persistent launch on each core: as many as have 64 registers a thread


def prepare_mx_swiglu(
    x: torch.Tensor,
    grad: torch.Tensor | None,
    out: Any,
    problem: Problem,
    config: KernelConfig,
    cores: int,
) -> Launch:
    """`out` holds codes and scales for each axis. A thread takes runs of `block_k` elements."""
    m, h, width = problem.m, problem.n // 2, out[0].shape[1]
    rowwise, columnwise = problem.scale_axes != "columnwise", problem.scale_axes != "rowwise"
    if config.block_n % MX_BLOCK or (columnwise and config.block_m % MX_BLOCK):
        raise ValueError(f"a tile of {config.block_m}x{config.block_n} would split an MX block")
    rows, columns = (_padded(size) if problem.swizzled else size for size in (m, width))
    straddles = grad is not None and rowwise and h % MX_BLOCK != 0
    # A tile of the input yields one of da and one of db, unless a block lies across the two.
    tiles_n = -(-(columns if straddles else columns - width + h) // config.block_n)
    tiles = -(-rows // config.block_m) * tiles_n

    outputs: list[Any] = [None] * 4
    if rowwise:
        outputs[:2] = _matrix(out[0]), _scales(out[1], columns // MX_BLOCK)
    if columnwise:
        outputs[2:] = _matrix(out[-2]), _scales(out[-1], rows // MX_BLOCK)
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
        **launch_options(config),
    }
    arguments = (_matrix(x), _matrix(grad), *outputs, m, h, tiles, tiles_n, *reciprocal(tiles_n))
    resident = cores * max(1, RESIDENT_WARPS // config.num_warps)
    programs = min(tiles, resident) if persistent else tiles
    return Launch(mx_swiglu_kernel, programs, arguments, options, out)


def reciprocal(divisor: int) -> tuple[int, int]:
    """For any n under 2^31, n // divisor is (n * the first) >> the second."""
    shift = 31 + (divisor - 1).bit_length()
    return -(-(1 << shift) // divisor), shift


def _padded(size: int) -> int:
    return size + -size % SWIZZLE_SIDE


def _matrix(tensor: torch.Tensor | None) -> tuple[Any, ...] | None:
    return None if tensor is None else (tensor, *tensor.stride())


def _scales(tensor: torch.Tensor, padded_groups: int) -> tuple[Any, ...]:
    """Swizzled ones have one dimension, and a line's groups stand in for the other stride."""
    return tensor.view(torch.uint8), *(padded_groups, *tensor.stride())[-2:]
