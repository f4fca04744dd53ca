"""The portable GEMM: its schedules and its one main loop. MULTIPLY gives the arithmetic."""

import triton
import triton.language as tl

from crossgemm.kernels.access import load_tile, open_matrix
from crossgemm.kernels.dependent_launch import await_previous_kernel, prefetch_weights
from crossgemm.kernels.epilogue import clear_rows, finish_tile
from crossgemm.kernels.split_k import publish_partial, sum_partials
from crossgemm.kernels.tiles import gather_rows, locate_tile, read_routing, spread_over_chiplets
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
    """One K step. Every MULTIPLY takes these; `position` is the batch, row, column and K."""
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
    place: tl.tuple,
    first_step: tl.tensor,
    last_step: tl.tensor,
    MULTIPLY: tl.constexpr,
    FORM: tl.constexpr,
    ACC_TYPE: tl.constexpr,
) -> tl.tuple:
    """One tile's sums over a range of K steps, in one or two accumulators side by side."""
    a, a_extent, b_parts, b_extent = operands[:4]
    batch, tokens, features, end = place
    if operands[4] is not None:  # the index
        count = b_extent[2] if FORM.swapped else a_extent[1]
        rows = tokens + tl.arange(0, FORM.block_n if FORM.swapped else FORM.block_m)
        tokens = gather_rows(operands[4], rows, end, count)
    row, column = (features, tokens) if FORM.swapped else (tokens, features)
    # Triton overlaps steps only if the loop carries the very accumulator, and not its bits.
    CARRIED: tl.constexpr = tl.int32 if FORM.waits else ACC_TYPE
    parts: tl.tuple = (tl.zeros((FORM.block_m, FORM.block_n), CARRIED),)
    if FORM.second_n > 0:
        parts += (tl.zeros((FORM.block_m, FORM.second_n), CARRIED),)
    for step in tl.range(first_step, last_step, num_stages=FORM.scale_stages):
        k = step * FORM.block_k
        a_tile = load_tile(
            a, a_extent, batch, row, step * FORM.a_step, FORM.block_m, FORM.a_step,
            FORM.a_mode, FORM.a_column_major, FORM.a_batched, True, FORM.ragged_k,
        )  # fmt: skip
        b_tiles: tl.tuple = ()
        advanced: tl.tuple = ()
        for part in tl.static_range(len(parts)):
            b_tiles += (
                load_tile(
                    b_parts[part], b_extent, batch, k, column + part * FORM.block_n,
                    FORM.block_k, parts[part].shape[1],
                    FORM.b_mode, FORM.b_column_major, FORM.b_batched, FORM.ragged_k, True,
                ),
            )  # fmt: skip
        for part in tl.static_range(len(parts)):
            position = (batch, row, column + part * FORM.block_n, k)
            sums = parts[part].to(ACC_TYPE, bitcast=True)
            sums = MULTIPLY(a_tile, b_tiles[part], sums, scales, position, FORM)
            advanced += (sums.to(CARRIED, bitcast=True),)
        parts = advanced
    if FORM.waits or FORM.deferred_bits > 0:  # then there is one accumulator
        parts = (parts[0].to(ACC_TYPE, bitcast=True) * 2.0**FORM.deferred_bits,)
    return parts


@triton.jit
def _tokens_first(parts: tl.tuple, FORM: tl.constexpr) -> tl.tuple:
    return (parts[0].T,) if FORM.swapped else parts


@triton.jit(do_not_specialize=["batches", "tiles_m", "tiles_n", "k_steps"])
def gemm_kernel(
    a: tl.tensor,
    b: tl.tensor,
    second_b: tl.tensor,
    c: tl.tensor,
    scale_a: tl.tensor,
    scale_b: tl.tensor,
    zeros: tl.tensor,
    a_matrix: tl.tuple,
    b_matrix: tl.tuple,
    c_matrix: tl.tuple,
    scale_a_extent: tl.tuple,
    scale_b_extent: tl.tuple,
    out_scales: tl.tuple,
    offsets_ptr: tl.tensor,
    index_ptr: tl.tensor,
    partials_ptr: tl.tensor,
    arrivals_ptr: tl.tensor,
    ahead: tl.tuple,
    batches: tl.tensor,
    tiles_m: tl.tensor,
    tiles_n: tl.tensor,
    k_steps: tl.tensor,
    MULTIPLY: tl.constexpr,
    FORM: tl.constexpr,
    WALK: tl.constexpr,
    FINISH: tl.constexpr,
    SCHEDULE: tl.constexpr,
    ACC_TYPE: tl.constexpr,
) -> None:
    """A and B are as FORM has them; C is tokens first. Each `_matrix` is an extent less batches."""
    SPLIT_K: tl.constexpr = SCHEDULE.split_k
    if SCHEDULE.flatten:
        tl.assume(k_steps > 0)  # spares a second copy of the loop for the empty case
    a_extent, b_extent = (batches,) + a_matrix, (batches,) + b_matrix
    c_extent = (batches,) + c_matrix
    N = a_extent[1] if FORM.swapped else b_extent[2]
    grid = (c_extent[1], N, tiles_m, tiles_n)
    program = spread_over_chiplets(tl.program_id(0), SCHEDULE.chiplets)
    tile, split = program // SPLIT_K, program % SPLIT_K
    first, last = split * k_steps // SPLIT_K, (split + 1) * k_steps // SPLIT_K
    if SCHEDULE.prefetch_bytes > 0:
        threads, place = tl.arange(0, SCHEDULE.threads), locate_tile(tile, grid, (), WALK)
        prefetch_weights(ahead, threads, place[2], first, WALK.block_n, SCHEDULE.prefetch_bytes)
    if SCHEDULE.dependent_launch:
        await_previous_kernel()

    a = open_matrix(
        a, a_extent, FORM.block_m, FORM.a_step, FORM.a_mode, FORM.a_column_major, FORM.a_batched
    )
    b = open_matrix(
        b, b_extent, FORM.block_k, FORM.block_n, FORM.b_mode, FORM.b_column_major, FORM.b_batched
    )
    c = open_matrix(c, c_extent, WALK.block_m, FINISH.slice_n, FINISH.mode, False, FINISH.batched)
    operands = (a, a_extent, (b, second_b), b_extent, index_ptr)
    step_scales = (scale_a, scale_a_extent, scale_b, scale_b_extent, zeros)
    target = (c, c_extent, out_scales)
    tensor_scale = tl.load(scale_a) * tl.load(scale_b) if FINISH.scaling == "tensor" else 1.0
    end_scales = (scale_a, scale_b, tensor_scale, N)
    if WALK.experts > 0:
        routing = read_routing(offsets_ptr, tl.arange(0, WALK.experts), batches, grid[0], WALK)
        tiles = tl.max(routing[1], 0) * tiles_n
        clear_rows(target, tl.max(routing[0], 0), FINISH)
    else:
        routing, tiles = (), batches * tiles_m * tiles_n

    if SCHEDULE.persistent:
        programs = tl.num_programs(0)
        # The epilogue counts tiles for itself: sharing the loads' count ties it to their stage.
        finished = program - programs
        for started in tl.range(
            program, tiles, programs,
            flatten=SCHEDULE.flatten, warp_specialize=SCHEDULE.warp_specialize,
        ):  # fmt: skip
            where = locate_tile(started, grid, routing, WALK)
            parts = accumulate(operands, step_scales, where, 0, k_steps, MULTIPLY, FORM, ACC_TYPE)
            if SCHEDULE.flatten:
                finished += programs
                where = locate_tile(finished, grid, routing, WALK)
            finish_tile(_tokens_first(parts, FORM), target, end_scales, where, FINISH)
    elif WALK.experts == 0 or tile < tiles:
        where = locate_tile(tile, grid, routing, WALK)
        parts = accumulate(operands, step_scales, where, first, last, MULTIPLY, FORM, ACC_TYPE)
        complete = True
        if SPLIT_K > 1:
            complete = publish_partial(parts[0], partials_ptr, arrivals_ptr, tile, split, SPLIT_K)
        if complete:
            if SPLIT_K > 1:
                parts = (sum_partials(parts[0], partials_ptr, arrivals_ptr, tile, SPLIT_K),)
            finish_tile(_tokens_first(parts, FORM), target, end_scales, where, FINISH)
