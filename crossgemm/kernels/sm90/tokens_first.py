"""Tokens as the rows of sm_90's matrix instruction, for when there are many.

Plain Triton keeps its warps in step, so the matrix unit idles whenever they do anything else: add
an FP8 sum in fp32, or wait for an integer one. Here a warp of its own loads, and two warpgroups
share the tile's rows and drift apart, so that one multiplies while the other cannot.
"""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia.ampere import async_copy
from triton.experimental.gluon.language.nvidia.hopper import mbarrier, tma

from crossgemm.kernels.sm90.pipeline import (
    LANES,
    await_threads,
    load_box,
    load_elements,
    open_pipeline,
    scale_pointers,
    stage_of,
    stages_for,
    thread_numbers,
    wait_empty,
)
from crossgemm.kernels.sm90.tokens_epilogue import fetch_scales, scaled, store_rows
from crossgemm.kernels.sm90.tokens_steps import (
    CONSUMERS,
    baton,
    multiply_promoting,
    multiply_through,
    zeroed_parts,
)
from crossgemm.kernels.tiles import gather_rows, locate_tile, read_routing


@gluon.jit
def _survey(grid: gl.tuple, experts: gl.tuple, WALK: gl.constexpr) -> tuple[gl.tuple, gl.tensor]:
    """The routing and the number of tiles, counting those of the rows that no expert has."""
    M, _, bands, tiles_n, _ = grid
    routing = ()
    if WALK.experts > 0:
        routing = read_routing(experts[0], thread_numbers(WALK.experts), experts[1], M, WALK)
        bands = gl.max(routing[1], 0) + gl.cdiv(M - gl.max(routing[0], 0), WALK.block_m)
    return routing, bands * tiles_n


@gluon.jit
def _steps_of(expert: gl.tensor, grid: gl.tuple, experts: gl.tuple) -> gl.tensor:
    k_steps = grid[4]
    return gl.where(expert < experts[1], k_steps, 0) if len(experts) > 0 else k_steps


@gluon.jit
def _produce(sources: gl.tuple, work: gl.tuple, TILING: gl.constexpr) -> None:
    a, weights, gathered = sources
    scales, stages, ring, grid, experts = work
    BLOCK_M: gl.constexpr = TILING.block_m
    BY_BOX: gl.constexpr = TILING.block_n + (BLOCK_M if len(gathered) == 0 else 0)
    EACH: gl.constexpr = 128 // stages[0].dtype.primitive_bitwidth
    PIECES: gl.constexpr = gl.BlockedLayout([1, EACH], [4, 8], [gl.num_warps(), 1], [1, 0])
    routing, tiles = _survey(grid, experts, TILING.order)
    turn = 0
    for tile in range(gl.program_id(0), tiles, gl.num_programs(0)):
        expert, row, column, end = locate_tile(tile, grid, routing, TILING.order)
        line = column + expert * grid[1] if len(experts) > 0 else column
        rows = row + thread_numbers(BLOCK_M)
        if len(gathered) > 0:
            index_ptr, source_rows, K, pitch_in_pieces = gathered
            lines = row + gl.arange(0, BLOCK_M, gl.SliceLayout(1, PIECES))
            lines = gather_rows(index_ptr, lines, end, source_rows)[:, None]
            rows = gather_rows(index_ptr, rows, end, source_rows)
        for step in range(_steps_of(expert, grid, experts)):
            stage, k = stage_of(turn, TILING.stages), step * TILING.block_k
            loaded = ring[0].index(stage)
            wait_empty(ring, turn, TILING.stages)
            if len(gathered) > 0:
                ks = k + gl.arange(0, TILING.block_k, gl.SliceLayout(0, PIECES))[None, :]
                inside = (lines < source_rows) & (ks < K)
                pointers = a + ks + lines.to(gl.int64) * pitch_in_pieces * EACH
                load_elements(stages[0].index(stage), pointers, inside)
            if len(stages) > 2:  # element by element, so that any strides will do
                blocks = (column + thread_numbers(LANES) * (TILING.block_n // LANES)) // 128
                of_blocks = scale_pointers(scales[1], blocks, step) + expert * scales[1][4]
                load_elements(stages[2].index(stage), scale_pointers(scales[0], rows, step))
                load_elements(stages[3].index(stage), of_blocks)
            if len(gathered) > 0 or len(stages) > 2:
                async_copy.mbarrier_arrive(loaded)
                await_threads()  # each has made the barrier wait for it, before it can open
            mbarrier.expect(loaded, BY_BOX * 128)
            if len(gathered) == 0:
                load_box(a, [row, k], loaded, stages[0].index(stage))
            for part in gl.static_range(len(weights)):
                first = line + part * weights[0].block_shape[0]
                load_box(weights[part], [first, k], loaded, stages[1][part].index(stage))
            turn += 1


@gluon.jit
def _consume(
    target: gl.tuple,
    staging: gl.tensor,
    work: gl.tuple,
    TILING: gl.constexpr,
    SHARE: gl.constexpr,
    FINISH: gl.constexpr,
    TOP: gl.constexpr,
) -> None:
    """TOP is where this warpgroup's rows begin in the tile.

    It multiplies even where it has no rows. Else programs that share weights drift apart, and each
    fetches them from memory anew.
    """
    scales, stages, ring, grid, experts = work
    routing, tiles = _survey(grid, experts, TILING.order)
    gain = gl.load(scales[0][0]) * gl.load(scales[1][0]) if FINISH.scaling == "tensor" else ()
    if TOP > 0:
        baton("arrive", True, SHARE)
    turn = 0
    for tile in range(gl.program_id(0), tiles, gl.num_programs(0)):
        expert, row, column, end = locate_tile(tile, grid, routing, TILING.order)
        top, steps = row + TOP, _steps_of(expert, grid, experts)
        if FINISH.scaling == "row":
            gains = fetch_scales(scales, zeroed_parts(stages, SHARE), top, column, SHARE)
        else:
            gains = gain
        if SHARE.promotes:
            totals = multiply_promoting(stages, ring, turn, steps, SHARE, TOP)
        else:
            totals = multiply_through(stages, ring, turn, steps, SHARE, TOP)
        totals = scaled(totals, gains, FINISH.scaling)
        if SHARE.down > 0:
            store_rows(totals[:1], target, staging, top, column, end, FINISH)
            store_rows(totals[1:], target, staging, top + SHARE.down, column, end, FINISH)
        else:
            store_rows(totals, target, staging, top, column, end, FINISH)
        turn += steps
    if TOP == 0:
        baton("sync", True, SHARE)  # leaves the barrier as it was found
    tma.store_wait(0)


@gluon.jit(do_not_specialize=["M", "tiles_m", "tiles_n", "k_steps"])
def tokens_first_kernel(
    a: gl.tensor,
    b: gl.tensor,
    second_b: gl.tensor,
    c: gl.tensor,
    c_extent: gl.tuple,
    out_scales: gl.tuple,
    scales: gl.tuple,
    experts: gl.tuple,
    gathered: gl.tuple,
    ahead: gl.tuple,
    M: gl.tensor,
    N: gl.tensor,
    tiles_m: gl.tensor,
    tiles_n: gl.tensor,
    k_steps: gl.tensor,
    TILING: gl.constexpr,
    SHARE: gl.constexpr,
    FINISH: gl.constexpr,
) -> None:
    """`experts` is their offsets and their number. They lie back to back in b."""
    STAGES: gl.constexpr = TILING.stages
    PLAIN: gl.constexpr = gl.SwizzledSharedLayout(1, 1, 1, [0])
    SECOND_TOP: gl.constexpr = TILING.block_m // CONSUMERS
    weights, weight_stages = (b,), (stages_for(b, STAGES),)
    if second_b is not None:
        weights += (second_b,)
        weight_stages += (stages_for(second_b, STAGES),)
    shape: gl.constexpr = [STAGES, TILING.block_m, TILING.block_k]
    stages = (gl.allocate_shared_memory(b.dtype, shape, b.layout), weight_stages)
    upper, lower = stages_for(c, SHARE.buffers), stages_for(c, SHARE.buffers)
    if FINISH.scaling == "block":
        stages += (
            gl.allocate_shared_memory(gl.float32, [STAGES, TILING.block_m], PLAIN),
            gl.allocate_shared_memory(gl.float32, [STAGES, LANES], PLAIN),
        )
    grid, target = (M, N, tiles_m, tiles_n, k_steps), (c, c_extent, out_scales)
    work = (scales, stages, open_pipeline(ahead, grid, TILING, CONSUMERS), grid, experts)
    gl.warp_specialize(
        [
            (_consume, (target, upper, work, TILING, SHARE, FINISH, 0)),
            (_consume, (target, lower, work, TILING, SHARE, FINISH, SECOND_TOP)),
            (_produce, ((a, weights, gathered), work, TILING)),
        ],
        [4, 4 if len(experts) > 0 else 1],  # warps and registers of all but the first
        [224, 56] if len(gathered) > 0 else [232, 40],
    )
