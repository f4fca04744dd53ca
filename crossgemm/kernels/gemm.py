"""The portable GEMM: its schedules and its one main loop. MULTIPLY gives the arithmetic."""

import triton
import triton.language as tl

from crossgemm.kernels.access import load_tile, open_matrix
from crossgemm.kernels.epilogue import publish_partial, scale_and_store, sum_partials
from crossgemm.kernels.tiles import locate_tile, spread_over_chiplets
from crossgemm.specs import EVERY_STEP

_EVERY_STEP = tl.constexpr(EVERY_STEP)


@triton.jit
def multiply_plain(
    a: tl.tensor,
    b: tl.tensor,
    acc: tl.tensor,
    scales: tl.tuple,
    position: tl.tuple,
    FORM: tl.constexpr,
) -> tl.tensor:
    """One K step. Every MULTIPLY takes these arguments; `position` is the row, column and K."""
    if FORM.promote_every == 0:
        acc = tl.dot(a, b, acc, out_dtype=acc.dtype)
    elif FORM.promote_every == _EVERY_STEP:  # the argument stops Triton folding the add back in
        acc += tl.dot(a, b, max_num_imprecise_acc=FORM.block_k)
    else:
        acc = tl.dot(a, b, acc, max_num_imprecise_acc=FORM.promote_every)
    return acc


@triton.jit
def accumulate(
    operands: tl.tuple,
    scales: tl.tuple,
    batch: tl.tensor,
    row: tl.tensor,
    column: tl.tensor,
    first_step: tl.tensor,
    last_step: tl.tensor,
    MULTIPLY: tl.constexpr,
    FORM: tl.constexpr,
    ACC_TYPE: tl.constexpr,
) -> tl.tensor:
    """One tile's sum over a range of K steps."""
    acc = tl.zeros((FORM.block_m, FORM.block_n), ACC_TYPE)
    # Triton overlaps steps only if the loop carries the very accumulator, and not its bits.
    CARRIED: tl.constexpr = tl.int32 if FORM.waits else ACC_TYPE
    acc = acc.to(CARRIED, bitcast=True)
    for step in tl.range(first_step, last_step, num_stages=FORM.scale_stages):
        k = step * FORM.block_k
        a_tile = load_tile(
            operands[0], operands[1], batch, row, step * FORM.a_step, FORM.block_m, FORM.a_step,
            FORM.mode, FORM.a_column_major, FORM.batched, True, FORM.ragged_k,
        )  # fmt: skip
        b_tile = load_tile(
            operands[2], operands[3], batch, k, column, FORM.block_k, FORM.block_n,
            FORM.mode, FORM.b_column_major, FORM.batched, FORM.ragged_k, True,
        )  # fmt: skip
        sums = acc.to(ACC_TYPE, bitcast=True)
        sums = MULTIPLY(a_tile, b_tile, sums, scales, (row, column, k), FORM)
        acc = sums.to(CARRIED, bitcast=True)
    acc = acc.to(ACC_TYPE, bitcast=True)
    if FORM.deferred_bits > 0:
        acc *= 2.0**FORM.deferred_bits
    return acc


@triton.jit(do_not_specialize=["batches", "tiles_m", "tiles_n", "k_steps"])
def gemm_kernel(
    a: tl.tensor,
    b: tl.tensor,
    c: tl.tensor,
    scale_a: tl.tensor,
    scale_b: tl.tensor,
    zeros: tl.tensor,
    partials_ptr: tl.tensor,
    arrivals_ptr: tl.tensor,
    batches: tl.tensor,
    M: tl.tensor,
    N: tl.tensor,
    K: tl.tensor,
    a_columns: tl.tensor,
    stride_ab: tl.tensor,
    stride_am: tl.tensor,
    stride_ak: tl.tensor,
    stride_bb: tl.tensor,
    stride_bk: tl.tensor,
    stride_bn: tl.tensor,
    stride_cb: tl.tensor,
    stride_cm: tl.tensor,
    stride_cn: tl.tensor,
    scale_a_extent: tl.tuple,
    scale_b_extent: tl.tuple,
    tiles_m: tl.tensor,
    tiles_n: tl.tensor,
    k_steps: tl.tensor,
    MULTIPLY: tl.constexpr,
    FORM: tl.constexpr,
    ACC_TYPE: tl.constexpr,
    SCALING: tl.constexpr,
    STORE_MODE: tl.constexpr,
    STORE_SLICES: tl.constexpr,
    PERSISTENT: tl.constexpr,
    FLATTEN: tl.constexpr,
    WARP_SPECIALIZE: tl.constexpr,
    SPLIT_K: tl.constexpr,
    GROUP: tl.constexpr,
    ROW_BANDS: tl.constexpr,
    CHIPLETS: tl.constexpr,
    DEPENDENT_LAUNCH: tl.constexpr,
) -> None:
    BLOCK_M: tl.constexpr = FORM.block_m
    BLOCK_N: tl.constexpr = FORM.block_n
    BATCHED: tl.constexpr = FORM.batched
    if FLATTEN:
        tl.assume(k_steps > 0)  # spares a second copy of the loop for the empty case
    if DEPENDENT_LAUNCH:
        # No memory is touched until the previous kernel has finished and flushed.
        tl.extra.cuda.gdc_wait()
        tl.extra.cuda.gdc_launch_dependents()

    a_extent = (batches, M, a_columns, stride_ab, stride_am, stride_ak)
    b_extent = (batches, K, N, stride_bb, stride_bk, stride_bn)
    c_extent = (batches, M, N, stride_cb, stride_cm, stride_cn)
    operands = (
        open_matrix(a, a_extent, BLOCK_M, FORM.a_step, FORM.mode, FORM.a_column_major, BATCHED),
        a_extent,
        open_matrix(b, b_extent, FORM.block_k, BLOCK_N, FORM.mode, FORM.b_column_major, BATCHED),
        b_extent,
    )
    scales = (scale_a, scale_a_extent, scale_b, scale_b_extent, zeros)
    target = open_matrix(c, c_extent, BLOCK_M, BLOCK_N // STORE_SLICES, STORE_MODE, False, BATCHED)
    tensor_scale = 1.0
    if SCALING == "tensor":
        tensor_scale = tl.load(scale_a) * tl.load(scale_b)
    program = spread_over_chiplets(tl.program_id(0), CHIPLETS)
    tiles = batches * tiles_m * tiles_n

    if PERSISTENT:
        programs = tl.num_programs(0)
        # The epilogue counts tiles for itself: sharing the loads' count ties it to their stage.
        finished = program - programs
        for tile in tl.range(
            program, tiles, programs, flatten=FLATTEN, warp_specialize=WARP_SPECIALIZE
        ):
            batch, row, column = locate_tile(
                tile, tiles_m, tiles_n, BLOCK_M, BLOCK_N, GROUP, ROW_BANDS, BATCHED
            )
            acc = accumulate(
                operands, scales, batch, row, column, 0, k_steps, MULTIPLY, FORM, ACC_TYPE
            )
            if FLATTEN:
                finished += programs
                batch, row, column = locate_tile(
                    finished, tiles_m, tiles_n, BLOCK_M, BLOCK_N, GROUP, ROW_BANDS, BATCHED
                )
            scale_and_store(
                acc, target, c_extent, scale_a, scale_b, tensor_scale, batch, row, column,
                SCALING, STORE_SLICES, STORE_MODE, BATCHED,
            )  # fmt: skip
    else:
        tile, split = program // SPLIT_K, program % SPLIT_K
        batch, row, column = locate_tile(
            tile, tiles_m, tiles_n, BLOCK_M, BLOCK_N, GROUP, ROW_BANDS, BATCHED
        )
        first, last = split * k_steps // SPLIT_K, (split + 1) * k_steps // SPLIT_K
        acc = accumulate(
            operands, scales, batch, row, column, first, last, MULTIPLY, FORM, ACC_TYPE
        )
        complete = True
        if SPLIT_K > 1:
            complete = publish_partial(acc, partials_ptr, arrivals_ptr, tile, split, SPLIT_K)
        if complete:
            if SPLIT_K > 1:
                acc = sum_partials(acc, partials_ptr, arrivals_ptr, tile, SPLIT_K)
            scale_and_store(
                acc, target, c_extent, scale_a, scale_b, tensor_scale, batch, row, column,
                SCALING, STORE_SLICES, STORE_MODE, BATCHED,
            )  # fmt: skip
