"""C = A @ B for 16-bit, int8 and FP8 operands, with optional scales."""

import triton
import triton.language as tl

from crossgemm.kernels.access import load_tile, open_matrix
from crossgemm.kernels.epilogue import publish_partial, scale_and_store, sum_partials
from crossgemm.kernels.tiles import locate_tile, spread_over_chiplets


@triton.jit
def multiply_add(
    a: tl.tensor, b: tl.tensor, acc: tl.tensor, PROMOTE_EVERY: tl.constexpr
) -> tl.tensor:
    if PROMOTE_EVERY == 0:
        acc = tl.dot(a, b, acc, out_dtype=acc.dtype)
    else:
        acc = tl.dot(a, b, acc, max_num_imprecise_acc=PROMOTE_EVERY)
    return acc


@triton.jit
def accumulate(
    a: tl.tensor,
    b: tl.tensor,
    a_extent: tl.tuple,
    b_extent: tl.tuple,
    batch: tl.tensor,
    row: tl.tensor,
    column: tl.tensor,
    first_step: tl.tensor,
    last_step: tl.tensor,
    BLOCK_M: tl.constexpr,
    BLOCK_N: tl.constexpr,
    BLOCK_K: tl.constexpr,
    MODE: tl.constexpr,
    A_COLUMN_MAJOR: tl.constexpr,
    B_COLUMN_MAJOR: tl.constexpr,
    BATCHED: tl.constexpr,
    RAGGED_K: tl.constexpr,
    ACC_TYPE: tl.constexpr,
    PROMOTE_EVERY: tl.constexpr,
) -> tl.tensor:
    """The main loop: one tile's sum over a range of K steps."""
    acc = tl.zeros((BLOCK_M, BLOCK_N), ACC_TYPE)
    for step in range(first_step, last_step):
        k = step * BLOCK_K
        a_tile = load_tile(
            a, a_extent, batch, row, k, BLOCK_M, BLOCK_K,
            MODE, A_COLUMN_MAJOR, BATCHED, RAGGED_ROWS=True, RAGGED_COLUMNS=RAGGED_K,
        )  # fmt: skip
        b_tile = load_tile(
            b, b_extent, batch, k, column, BLOCK_K, BLOCK_N,
            MODE, B_COLUMN_MAJOR, BATCHED, RAGGED_ROWS=RAGGED_K, RAGGED_COLUMNS=True,
        )  # fmt: skip
        acc = multiply_add(a_tile, b_tile, acc, PROMOTE_EVERY)
    return acc


@triton.jit(do_not_specialize=["batches", "tiles_m", "tiles_n", "k_steps"])
def gemm_kernel(
    a: tl.tensor,
    b: tl.tensor,
    c: tl.tensor,
    scale_a_ptr: tl.tensor,
    scale_b_ptr: tl.tensor,
    partials_ptr: tl.tensor,
    arrivals_ptr: tl.tensor,
    batches: tl.tensor,
    M: tl.tensor,
    N: tl.tensor,
    K: tl.tensor,
    stride_ab: tl.tensor,
    stride_am: tl.tensor,
    stride_ak: tl.tensor,
    stride_bb: tl.tensor,
    stride_bk: tl.tensor,
    stride_bn: tl.tensor,
    stride_cb: tl.tensor,
    stride_cm: tl.tensor,
    stride_cn: tl.tensor,
    tiles_m: tl.tensor,
    tiles_n: tl.tensor,
    k_steps: tl.tensor,
    BLOCK_M: tl.constexpr,
    BLOCK_N: tl.constexpr,
    BLOCK_K: tl.constexpr,
    LOAD_MODE: tl.constexpr,
    STORE_MODE: tl.constexpr,
    A_COLUMN_MAJOR: tl.constexpr,
    B_COLUMN_MAJOR: tl.constexpr,
    BATCHED: tl.constexpr,
    RAGGED_K: tl.constexpr,
    ACC_TYPE: tl.constexpr,
    PROMOTE_EVERY: tl.constexpr,
    SCALING: tl.constexpr,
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
    if FLATTEN:
        tl.assume(k_steps > 0)  # spares a second copy of the loop for the empty case
    if DEPENDENT_LAUNCH:
        # No memory is touched until the previous kernel has finished and flushed.
        tl.extra.cuda.gdc_wait()
        tl.extra.cuda.gdc_launch_dependents()

    a_extent = (batches, M, K, stride_ab, stride_am, stride_ak)
    b_extent = (batches, K, N, stride_bb, stride_bk, stride_bn)
    c_extent = (batches, M, N, stride_cb, stride_cm, stride_cn)
    a_source = open_matrix(a, a_extent, BLOCK_M, BLOCK_K, LOAD_MODE, A_COLUMN_MAJOR, BATCHED)
    b_source = open_matrix(b, b_extent, BLOCK_K, BLOCK_N, LOAD_MODE, B_COLUMN_MAJOR, BATCHED)
    target = open_matrix(c, c_extent, BLOCK_M, BLOCK_N // STORE_SLICES, STORE_MODE, False, BATCHED)
    tensor_scale = 1.0
    if SCALING == "tensor":
        tensor_scale = tl.load(scale_a_ptr) * tl.load(scale_b_ptr)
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
                a_source, b_source, a_extent, b_extent, batch, row, column, 0, k_steps,
                BLOCK_M, BLOCK_N, BLOCK_K, LOAD_MODE, A_COLUMN_MAJOR, B_COLUMN_MAJOR,
                BATCHED, RAGGED_K, ACC_TYPE, PROMOTE_EVERY,
            )  # fmt: skip
            if FLATTEN:
                finished += programs
                batch, row, column = locate_tile(
                    finished, tiles_m, tiles_n, BLOCK_M, BLOCK_N, GROUP, ROW_BANDS, BATCHED
                )
            scale_and_store(
                acc, target, c_extent, scale_a_ptr, scale_b_ptr, tensor_scale, batch, row, column,
                SCALING, STORE_SLICES, STORE_MODE, BATCHED,
            )  # fmt: skip
    else:
        tile, split = program // SPLIT_K, program % SPLIT_K
        batch, row, column = locate_tile(
            tile, tiles_m, tiles_n, BLOCK_M, BLOCK_N, GROUP, ROW_BANDS, BATCHED
        )
        acc = accumulate(
            a_source, b_source, a_extent, b_extent, batch, row, column,
            split * k_steps // SPLIT_K, (split + 1) * k_steps // SPLIT_K,
            BLOCK_M, BLOCK_N, BLOCK_K, LOAD_MODE, A_COLUMN_MAJOR, B_COLUMN_MAJOR,
            BATCHED, RAGGED_K, ACC_TYPE, PROMOTE_EVERY,
        )  # fmt: skip
        complete = True
        if SPLIT_K > 1:
            complete = publish_partial(acc, partials_ptr, arrivals_ptr, tile, split, SPLIT_K)
        if complete:
            if SPLIT_K > 1:
                acc = sum_partials(acc, partials_ptr, arrivals_ptr, tile, SPLIT_K)
            scale_and_store(
                acc, target, c_extent, scale_a_ptr, scale_b_ptr, tensor_scale, batch, row, column,
                SCALING, STORE_SLICES, STORE_MODE, BATCHED,
            )  # fmt: skip
