"""The portable GEMM: its schedules and its one main loop. MULTIPLY gives the arithmetic."""

from typing import NamedTuple

import triton
import triton.language as tl

from crossgemm.kernels.access import Extent, Strided, load_tile, open_matrix
from crossgemm.kernels.block_scaled import Position, Scales, dot_unit_scales
from crossgemm.kernels.dependent_launch import Prefetch, await_previous_kernel, prefetch_weights
from crossgemm.kernels.epilogue import EpilogueScales, Output, clear_rows, run_epilogue
from crossgemm.kernels.split_k import (
    Piece,
    Workspace,
    publish_partial,
    split_piece,
    streamed_piece,
    stretch_of,
    sum_partials,
)
from crossgemm.kernels.tiles import (
    Grid,
    Tile,
    gather_rows,
    locate_tile,
    read_routing,
    spread_over_chiplets,
)
from crossgemm.specs import EVERY_STEP

_EVERY_STEP = tl.constexpr(EVERY_STEP)


class Operands(NamedTuple):
    a: tl.tensor
    a_extent: Extent
    b_parts: tl.tuple  # B once for each accumulator, since a descriptor has one tile width
    b_extent: Extent
    index_ptr: tl.tensor  # the row of the activations for each row of the result, or None


@triton.jit
def multiply_plain(
    a: tl.tensor,
    b: tl.tensor,
    acc: tl.tensor,
    scales: Scales,
    position: Position,
    MAINLOOP: tl.constexpr,
) -> tl.tensor:
    """One K step, with the arguments that every MULTIPLY takes."""
    if MAINLOOP.unit_scales:
        acc = dot_unit_scales(a, b, acc)
    elif MAINLOOP.promote_every == 0:
        acc = tl.dot(a, b, acc, out_dtype=acc.dtype)
    elif MAINLOOP.promote_every == _EVERY_STEP:  # the argument stops Triton folding the add back in
        acc += tl.dot(a, b, max_num_imprecise_acc=MAINLOOP.block_k)
    else:
        acc = tl.dot(a, b, acc, max_num_imprecise_acc=MAINLOOP.promote_every)
    return acc


@triton.jit
def run_mainloop(
    operands: Operands,
    scales: Scales,
    tile: Tile,
    first_step: tl.tensor,
    last_step: tl.tensor,
    MULTIPLY: tl.constexpr,
    MAINLOOP: tl.constexpr,
    ACC_TYPE: tl.constexpr,
) -> tl.tuple:
    """One tile's sums over a range of K steps, in one or two accumulators side by side."""
    a, a_extent, b_parts, b_extent, index_ptr = operands
    batch, tokens, features, end = tile
    if index_ptr is not None:
        count = b_extent.columns if MAINLOOP.swap_ab else a_extent.rows
        rows = tokens + tl.arange(0, MAINLOOP.block_n if MAINLOOP.swap_ab else MAINLOOP.block_m)
        tokens = gather_rows(index_ptr, rows, end, count)
    row, column = (features, tokens) if MAINLOOP.swap_ab else (tokens, features)
    # Triton leaves an MMA in flight between steps only if the loop carries its very accumulator.
    # Carrying the same bits as integers therefore makes each step wait.
    CARRIED: tl.constexpr = tl.int32 if MAINLOOP.waits else ACC_TYPE
    parts: tl.tuple = (tl.zeros((MAINLOOP.block_m, MAINLOOP.block_n), CARRIED),)
    if MAINLOOP.second_n > 0:
        parts += (tl.zeros((MAINLOOP.block_m, MAINLOOP.second_n), CARRIED),)
    for step in tl.range(first_step, last_step, num_stages=MAINLOOP.scale_stages):
        k = step * MAINLOOP.block_k
        b_row = k if MAINLOOP.b_step == MAINLOOP.block_k else step * MAINLOOP.b_step
        a_tile = load_tile(
            a, a_extent, batch, row, step * MAINLOOP.a_step, MAINLOOP.block_m, MAINLOOP.a_step,
            MAINLOOP.a_mode, MAINLOOP.a_column_major, MAINLOOP.a_batched, True, MAINLOOP.ragged_k,
            MAINLOOP.a_cache,
        )  # fmt: skip
        b_tiles: tl.tuple = ()
        advanced: tl.tuple = ()
        for part in tl.static_range(len(parts)):
            b_tiles += (
                load_tile(
                    b_parts[part], b_extent, batch, b_row, column + part * MAINLOOP.block_n,
                    MAINLOOP.b_step, parts[part].shape[1],
                    MAINLOOP.b_mode, MAINLOOP.b_column_major, MAINLOOP.b_batched,
                    MAINLOOP.ragged_k, True, MAINLOOP.b_cache,
                ),
            )  # fmt: skip
        # The wider comes last, since only the last MMA hides the issuing of the next loads.
        for part in tl.static_range(len(parts) - 1, -1, -1):
            position = Position(batch, row, column + part * MAINLOOP.block_n, k)
            sums = parts[part].to(ACC_TYPE, bitcast=True)
            sums = MULTIPLY(a_tile, b_tiles[part], sums, scales, position, MAINLOOP)
            advanced = (sums.to(CARRIED, bitcast=True),) + advanced
        parts = advanced
    if MAINLOOP.waits or MAINLOOP.deferred_bits > 0:  # then there is one accumulator
        parts = (parts[0].to(ACC_TYPE, bitcast=True) * 2.0**MAINLOOP.deferred_bits,)
    return parts


@triton.jit
def _unswapped(parts: tl.tuple, MAINLOOP: tl.constexpr) -> tl.tuple:
    return (parts[0].T,) if MAINLOOP.swap_ab else parts


@triton.jit
def _finish_piece(
    parts: tl.tuple,
    workspace: Workspace,
    piece: Piece,
    output: Output,
    scales: EpilogueScales,
    tile: Tile,
    MAINLOOP: tl.constexpr,
    EPILOGUE: tl.constexpr,
    SCHEDULE: tl.constexpr,
) -> None:
    if workspace is None or piece.pieces == 1:
        run_epilogue(_unswapped(parts, MAINLOOP), output, scales, tile, EPILOGUE)
    elif publish_partial(parts, workspace, piece, SCHEDULE):
        totals = sum_partials(parts, workspace, piece, SCHEDULE)
        run_epilogue(_unswapped(totals, MAINLOOP), output, scales, tile, EPILOGUE)


@triton.jit(do_not_specialize=["batches", "tiles_m", "tiles_n", "k_steps", "streamed"])
def gemm_kernel(
    a: tl.tensor,
    b: tl.tensor,
    second_b: tl.tensor,
    c: tl.tensor,
    scale_a: tl.tensor,
    scale_b: tl.tensor,
    zeros: tl.tensor,
    tensor_scale_a: tl.tensor,
    tensor_scale_b: tl.tensor,
    a_extent: Extent,
    b_extent: Extent,
    c_extent: Extent,
    scale_a_extent: Extent,
    scale_b_extent: Extent,
    out_scales: Strided,
    offsets_ptr: tl.tensor,
    index_ptr: tl.tensor,
    workspace: Workspace,
    prefetch: Prefetch,
    batches: tl.tensor,
    tiles_m: tl.tensor,
    tiles_n: tl.tensor,
    k_steps: tl.tensor,
    streamed: tl.tensor,
    MULTIPLY: tl.constexpr,
    MAINLOOP: tl.constexpr,
    ORDER: tl.constexpr,
    EPILOGUE: tl.constexpr,
    SCHEDULE: tl.constexpr,
    ACC_TYPE: tl.constexpr,
) -> None:
    """C = A B. With swap-AB, `a` is Bᵀ and `b` is Aᵀ, and the sums are transposed for the store.

    `batches` counts the experts, if there are any, and `streamed` the last tiles, which stream-K
    shares out. An argument that a problem lacks is None.
    """
    SPLIT_K: tl.constexpr = SCHEDULE.split_k
    if SCHEDULE.flatten:
        tl.assume(k_steps > 0)  # spares a second copy of the loop for the empty case
    N = a_extent.rows if MAINLOOP.swap_ab else b_extent.columns
    grid = Grid(c_extent.rows, N, tiles_m, tiles_n, k_steps)
    program = spread_over_chiplets(tl.program_id(0), SCHEDULE.chiplets)
    tile_id, piece = program // SPLIT_K, split_piece(program, k_steps, SPLIT_K)
    first, last = piece.first_step, piece.last_step
    if SCHEDULE.prefetch_bytes > 0:
        threads, column = (
            tl.arange(0, SCHEDULE.threads),
            locate_tile(tile_id, grid, (), ORDER).column,
        )
        prefetch_weights(prefetch, threads, column, first, ORDER.block_n, SCHEDULE.prefetch_bytes)
    if SCHEDULE.dependent_launch:
        await_previous_kernel()

    a = open_matrix(
        a, a_extent, batches, MAINLOOP.block_m, MAINLOOP.a_step,
        MAINLOOP.a_mode, MAINLOOP.a_column_major, MAINLOOP.a_batched,
    )  # fmt: skip
    b = open_matrix(
        b, b_extent, batches, MAINLOOP.b_step, MAINLOOP.block_n,
        MAINLOOP.b_mode, MAINLOOP.b_column_major, MAINLOOP.b_batched,
    )  # fmt: skip
    c = open_matrix(
        c, c_extent, batches, ORDER.block_m, EPILOGUE.slice_n,
        EPILOGUE.mode, False, EPILOGUE.batched,
    )  # fmt: skip
    operands = Operands(a, a_extent, (b, second_b), b_extent, index_ptr)
    scales = Scales(scale_a, scale_a_extent, scale_b, scale_b_extent, zeros)
    output = Output(c, c_extent, out_scales)
    last_a = scale_a if tensor_scale_b is None else tensor_scale_a
    last_b = scale_b if tensor_scale_b is None else tensor_scale_b
    tensor_scale = tl.load(last_a) * tl.load(last_b) if EPILOGUE.scaling == "tensor" else 1.0
    final_scales = EpilogueScales(last_a, last_b, N, tensor_scale)
    if ORDER.experts > 0:
        routing = read_routing(offsets_ptr, tl.arange(0, ORDER.experts), batches, grid.m, ORDER)
        tiles = tl.max(routing.band_ends, 0) * tiles_n
        clear_rows(output, tl.max(routing.row_ends, 0), EPILOGUE)
    else:
        routing, tiles = (), batches * tiles_m * tiles_n

    if SCHEDULE.persistent:
        programs, whole = tl.num_programs(0), tiles if streamed is None else tiles - streamed
        # The epilogue counts tiles for itself: sharing the loads' count ties it to their stage.
        finished = program - programs
        for started in tl.range(
            program, whole, programs,
            flatten=SCHEDULE.flatten, warp_specialize=SCHEDULE.warp_specialize,
        ):  # fmt: skip
            tile = locate_tile(started, grid, routing, ORDER)
            parts = run_mainloop(operands, scales, tile, 0, k_steps, MULTIPLY, MAINLOOP, ACC_TYPE)
            if SCHEDULE.flatten:
                finished += programs
                tile = locate_tile(finished, grid, routing, ORDER)
            run_epilogue(_unswapped(parts, MAINLOOP), output, final_scales, tile, EPILOGUE)
        if streamed is not None:
            abreast = tl.minimum(ORDER.group, tiles_m if ORDER.groups_rows else tiles_n)
            stretch = stretch_of(program, abreast, streamed, k_steps)
            first_unit, last_unit = stretch.start // k_steps, tl.cdiv(stretch.end, k_steps)
            # Hoisted, the partial sums' addresses would hold registers through the main loop.
            for unit in tl.range(first_unit, last_unit, disable_licm=True):
                own = streamed_piece(stretch, unit, k_steps)
                if own.counter < streamed:
                    place = locate_tile(whole + own.counter, grid, routing, ORDER)
                    sums = run_mainloop(
                        operands, scales, place, own.first_step, own.last_step,
                        MULTIPLY, MAINLOOP, ACC_TYPE,
                    )  # fmt: skip
                    _finish_piece(
                        sums, workspace, own, output, final_scales, place,
                        MAINLOOP, EPILOGUE, SCHEDULE,
                    )  # fmt: skip
    elif ORDER.experts == 0 or tile_id < tiles:  # with experts, the grid is only an upper bound
        tile = locate_tile(tile_id, grid, routing, ORDER)
        parts = run_mainloop(operands, scales, tile, first, last, MULTIPLY, MAINLOOP, ACC_TYPE)
        _finish_piece(
            parts, workspace, piece, output, final_scales, tile, MAINLOOP, EPILOGUE, SCHEDULE
        )
