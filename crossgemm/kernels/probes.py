"""Kernels that measure the device and compute nothing of use."""

import triton
import triton.language as tl

from crossgemm.kernels.block_scaled import dot_unit_scales
from crossgemm.kernels.dependent_launch import await_previous_kernel


@triton.jit
def read_kernel(
    data_ptr: tl.tensor, sums_ptr: tl.tensor, BLOCK: tl.constexpr, DEPENDENT_LAUNCH: tl.constexpr
) -> None:
    """Reads each element once."""
    if DEPENDENT_LAUNCH:
        await_previous_kernel()
    program = tl.program_id(0)
    block = tl.load(data_ptr + program * BLOCK + tl.arange(0, BLOCK))
    tl.store(sums_ptr + program, tl.sum(block))


@triton.jit
def copy_kernel(
    data_ptr: tl.tensor, copy_ptr: tl.tensor, BLOCK: tl.constexpr, DEPENDENT_LAUNCH: tl.constexpr
) -> None:
    """Reads each element once and writes it once."""
    if DEPENDENT_LAUNCH:
        await_previous_kernel()
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(copy_ptr + offsets, tl.load(data_ptr + offsets))


@triton.jit(do_not_specialize=["steps"])
def matrix_kernel(
    a_ptr: tl.tensor,
    b_ptr: tl.tensor,
    sums_ptr: tl.tensor,
    steps: tl.tensor,
    BLOCK: tl.constexpr,
    BLOCK_K: tl.constexpr,
    UNIT_SCALES: tl.constexpr = False,
) -> None:
    """Multiplies the same two tiles again and again, so that only the matrix units work."""
    lines, depth = tl.arange(0, BLOCK), tl.arange(0, BLOCK_K)
    a = tl.load(a_ptr + lines[:, None] * BLOCK_K + depth[None, :])
    b = tl.load(b_ptr + lines[None, :] * BLOCK_K + depth[:, None])
    acc = tl.zeros((BLOCK, BLOCK), sums_ptr.dtype.element_ty)
    if a.dtype == tl.uint8:  # pairs of FP4 codes. For sm_100, Triton 3.6 needs two tiles of scales
        of_a = tl.full((BLOCK, BLOCK_K // 16), 127, tl.uint8)
        of_b = tl.full((BLOCK, BLOCK_K // 16), 126, tl.uint8)
    for _ in range(steps):
        if a.dtype == tl.uint8:
            acc = tl.dot_scaled(a, of_a, "e2m1", b, of_b, "e2m1", acc)
        elif UNIT_SCALES:
            acc = dot_unit_scales(a, b, acc)
        else:
            acc = tl.dot(a, b, acc, out_dtype=acc.dtype)
    tl.store(sums_ptr + tl.program_id(0) * BLOCK + lines, tl.sum(acc, 1))


@triton.jit(do_not_specialize=["steps"])
def spin_kernel(sink_ptr: tl.tensor, steps: tl.tensor) -> None:
    """Takes a time proportional to `steps`."""
    value = tl.load(sink_ptr)
    for _ in range(steps):
        value = value * 0.5 + 1.0
    tl.store(sink_ptr, value)
