"""FP8 on sm_90, with each 128 of K summed by the matrix unit and then added in fp32.

Plain Triton keeps its warps in step, so the matrix unit idles during every such promotion. Here
one warp loads, and two warpgroups share the tile's rows and drift apart: one multiplies while
the other promotes. Each owns one or two parts of 64 rows and up to 128 columns.
"""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia import hopper
from triton.experimental.gluon.language.nvidia.ampere import async_copy
from triton.experimental.gluon.language.nvidia.hopper import mbarrier, tma

from crossgemm.kernels.native.ring import (
    corner,
    load_box,
    load_elements,
    load_scales,
    open_ring,
    release,
    scale_pointers,
    stage_of,
    store_box,
    wait_loaded,
    wait_released,
)

PART_M = gl.constexpr(64)
CONSUMERS = gl.constexpr(2)
LANES = gl.constexpr(32)


@gluon.jit
def _produce(
    a: gl.tensor,
    b: gl.tensor,
    scale_a: gl.tuple,
    scale_b: gl.tuple,
    stages: gl.tuple,
    ring: gl.tuple,
    grid: gl.tuple,
    TILING: gl.constexpr,
    SCALING: gl.constexpr,
) -> None:
    BY_LANE: gl.constexpr = gl.BlockedLayout([1], [LANES], [1], [0])
    turn = 0
    for tile in range(gl.program_id(0), grid[0] * grid[1], gl.num_programs(0)):
        row, column = corner(tile, grid, TILING)
        for step in range(grid[2]):
            stage, k = stage_of(turn, TILING.stages), step * TILING.block_k
            loaded = ring[0].index(stage)
            wait_released(ring, turn, TILING.stages)
            if SCALING == "block":  # element by element, so that any strides will do
                rows = row + gl.arange(0, TILING.block_m, BY_LANE)
                blocks = (column + gl.arange(0, LANES, BY_LANE) * (TILING.block_n // LANES)) // 128
                load_elements(stages[2].index(stage), scale_pointers(scale_a, rows, step))
                load_elements(stages[3].index(stage), scale_pointers(scale_b, blocks, step))
                async_copy.mbarrier_arrive(loaded)
            mbarrier.expect(loaded, (TILING.block_m + TILING.block_n) * TILING.block_k)
            load_box(a, [row, k], loaded, stages[0].index(stage))
            load_box(b, [column, k], loaded, stages[1].index(stage))
            turn += 1


@gluon.jit
def _promote(partial: gl.tensor, scale: gl.tensor, total: gl.tensor) -> gl.tensor:
    # A pure form sinks below the next multiplication, keeps two partial sums alive, and spills.
    if scale is None:
        total = gl.inline_asm_elementwise(
            "add.rn.f32 $0, $1, $2;", "=f,f,f", [partial, total], gl.float32, is_pure=False, pack=1
        )
    else:
        total = gl.inline_asm_elementwise(
            "fma.rn.f32 $0, $1, $2, $3;",
            "=f,f,f,f", [partial, scale, total], gl.float32, is_pure=False, pack=1,
        )  # fmt: skip
    return total


@gluon.jit
def _baton(ACTION: gl.constexpr, CONSUMER: gl.constexpr) -> None:
    """With "sync" a consumer waits for its turn at the matrix unit, which "arrive" gives it.

    Left alone, the two can fall into step. Triton numbers its own barriers from 0.
    """
    BARRIER: gl.constexpr = "14" if CONSUMER == 0 else "15"
    gl.inline_asm_elementwise(
        "bar." + ACTION + " " + BARRIER + ", 256; // $0", "=r", [], gl.int32, is_pure=False, pack=1
    )


@gluon.jit
def _step(
    totals: gl.tuple,
    partial: gl.tensor,
    stages: gl.tuple,
    ring: gl.tuple,
    turn: gl.tensor,
    step: gl.tensor,
    steps: gl.tensor,
    TILING: gl.constexpr,
    SCALING: gl.constexpr,
    CONSUMER: gl.constexpr,
    DOWN: gl.constexpr,
    ACROSS: gl.constexpr,
) -> gl.tuple:
    """All that can be is done while the matrix unit is busy, between the issue and the wait."""
    FIRST_ROW: gl.constexpr = CONSUMER * TILING.block_m // CONSUMERS
    ROWS: gl.constexpr = gl.SliceLayout(1, partial.type.layout)
    stage = stage_of(turn, TILING.stages)
    promoted = ()
    for part in gl.static_range(len(totals)):
        a_part = stages[0].index(stage).slice(FIRST_ROW + part * DOWN, PART_M)
        b_part = stages[1].index(stage).slice(part * ACROSS, partial.shape[1])
        if len(totals) > 1:
            _baton("sync", CONSUMER)
        pending = hopper.warpgroup_mma(
            a_part, b_part.permute((1, 0)), partial, use_acc=False, is_async=True
        )
        if len(totals) > 1:
            _baton("arrive", 1 - CONSUMER)
        if part == 0:
            release(ring, turn - 1, TILING.stages, step > 0)
        if SCALING == "block":
            of_rows = stages[2].index(stage).slice(FIRST_ROW + part * DOWN, PART_M).load(ROWS)
            of_block = stages[3].index(stage).slice(part * LANES // 2, 1).load(ROWS)
            scales = (of_rows * of_block)[:, None]
        if part == len(totals) - 1:
            wait_loaded(ring, turn + 1, TILING.stages, step + 1 < steps)
        partial = hopper.warpgroup_mma_wait(0, deps=(pending,))
        promoted += (_promote(partial, scales if SCALING == "block" else None, totals[part]),)
    return promoted, partial


@gluon.jit
def _consume(
    c: gl.tensor,
    staging: gl.tensor,
    scale_a: gl.tuple,
    scale_b: gl.tuple,
    stages: gl.tuple,
    ring: gl.tuple,
    grid: gl.tuple,
    TILING: gl.constexpr,
    SCALING: gl.constexpr,
    CONSUMER: gl.constexpr,
) -> None:
    PART_N: gl.constexpr = staging.shape[1]
    # How far the second part lies from the first, if there is one.
    DOWN: gl.constexpr = TILING.block_m // CONSUMERS - PART_M
    ACROSS: gl.constexpr = TILING.block_n - PART_N
    PARTS: gl.constexpr = 2 if DOWN + ACROSS > 0 else 1
    SUMS: gl.constexpr = gl.NVMMADistributedLayout([3, 0], [4, 1], [16, PART_N, 32])
    if SCALING == "tensor":
        tensor_scale = gl.load(scale_a[0]) * gl.load(scale_b[0])
    partial = gl.zeros((PART_M, PART_N), gl.float32, SUMS)
    if PARTS > 1 and CONSUMER == 1:
        _baton("arrive", 0)
    turn = 0
    for tile in range(gl.program_id(0), grid[0] * grid[1], gl.num_programs(0)):
        row, column = corner(tile, grid, TILING)
        row += CONSUMER * TILING.block_m // CONSUMERS
        totals = (gl.zeros((PART_M, PART_N), gl.float32, SUMS),) * PARTS
        wait_loaded(ring, turn, TILING.stages)
        for step in range(grid[2]):
            totals, partial = _step(
                totals, partial, stages, ring, turn, step, grid[2],
                TILING, SCALING, CONSUMER, DOWN, ACROSS,
            )  # fmt: skip
            turn += 1
        release(ring, turn - 1, TILING.stages)

        for part in gl.static_range(PARTS):
            top, left = row + part * DOWN, column + part * ACROSS
            result = totals[part]
            if SCALING == "tensor":
                result *= tensor_scale
            elif SCALING == "row":
                rows = top + gl.arange(0, PART_M, gl.SliceLayout(1, SUMS))
                columns = left + gl.arange(0, PART_N, gl.SliceLayout(0, SUMS))
                result *= load_scales(scale_a, rows, 0)[:, None]
                result *= load_scales(scale_b, columns, 0)[None, :]
            rounded = result.to(c.dtype)
            tma.store_wait(0)
            staging.store(rounded)
            hopper.fence_async_shared()
            store_box(c, [top, left], staging)
    if PARTS > 1 and CONSUMER == 0:
        _baton("sync", 0)  # leaves the barrier as it was found
    tma.store_wait(0)


@gluon.jit(do_not_specialize=["tiles_m", "tiles_n", "k_steps"])
def promoting_kernel(
    a: gl.tensor,
    b: gl.tensor,
    c: gl.tensor,
    scale_a: gl.tuple,
    scale_b: gl.tuple,
    tiles_m: gl.tensor,
    tiles_n: gl.tensor,
    k_steps: gl.tensor,
    TILING: gl.constexpr,
    SCALING: gl.constexpr,
) -> None:
    STAGES: gl.constexpr = TILING.stages
    PLAIN: gl.constexpr = gl.SwizzledSharedLayout(1, 1, 1, [0])
    stages = (
        gl.allocate_shared_memory(a.dtype, [STAGES, TILING.block_m, TILING.block_k], a.layout),
        gl.allocate_shared_memory(b.dtype, [STAGES, TILING.block_n, TILING.block_k], b.layout),
    )
    upper = gl.allocate_shared_memory(c.dtype, c.block_shape, c.layout)
    lower = gl.allocate_shared_memory(c.dtype, c.block_shape, c.layout)
    if SCALING == "block":
        stages += (
            gl.allocate_shared_memory(gl.float32, [STAGES, TILING.block_m], PLAIN),
            gl.allocate_shared_memory(gl.float32, [STAGES, LANES], PLAIN),
        )
    ring, grid = open_ring(TILING, CONSUMERS), (tiles_m, tiles_n, k_steps)
    gl.warp_specialize(
        [
            (_consume, (c, upper, scale_a, scale_b, stages, ring, grid, TILING, SCALING, 0)),
            (_consume, (c, lower, scale_a, scale_b, stages, ring, grid, TILING, SCALING, 1)),
            (_produce, (a, b, scale_a, scale_b, stages, ring, grid, TILING, SCALING)),
        ],
        [4, 1],  # warps and registers of all but the first
        [232, 40],
    )
