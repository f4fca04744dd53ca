"""FP8 on sm_90, with each 128 of K summed by the matrix unit and then added in fp32.

Plain Triton keeps its warps in step, so the matrix unit idles during every such promotion. Here
one warp loads, and two warpgroups share the tile's rows and drift apart: one multiplies while
the other promotes. Each owns one or two parts of 64 rows and up to 128 columns.
"""

import triton.language as tl
from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia import hopper
from triton.experimental.gluon.language.nvidia.hopper import mbarrier, tma

from crossgemm.kernels.tiles import locate_tile

BLOCK_K = gl.constexpr(128)
PART_M = gl.constexpr(64)
CONSUMERS = gl.constexpr(2)

# Renamed after Triton 3.6, where the new names are absent.
async_load = getattr(tma, "async_load", None) or tma.async_copy_global_to_shared
async_store = getattr(tma, "async_store", None) or tma.async_copy_shared_to_global


@gluon.jit
def _corner(tile: gl.tensor, grid: gl.tuple, TILING: gl.constexpr) -> tuple[gl.tensor, gl.tensor]:
    _, row, column = locate_tile(
        tile, grid[0], grid[1],
        TILING.block_m, TILING.block_n, TILING.group, TILING.row_bands, False,
    )  # fmt: skip
    return row, column


@gluon.jit
def _produce(
    a: gl.tensor, b: gl.tensor, ring: gl.tuple, grid: gl.tuple, TILING: gl.constexpr
) -> None:
    a_stages, b_stages, loaded, consumed = ring
    turn = 0
    for tile in range(gl.program_id(0), grid[0] * grid[1], gl.num_programs(0)):
        row, column = _corner(tile, grid, TILING)
        for step in range(grid[2]):
            stage = turn % TILING.stages
            mbarrier.wait(consumed.index(stage), (turn // TILING.stages & 1) ^ 1)
            mbarrier.expect(loaded.index(stage), (TILING.block_m + TILING.block_n) * BLOCK_K)
            async_load(a, [row, step * BLOCK_K], loaded.index(stage), a_stages.index(stage))
            async_load(b, [column, step * BLOCK_K], loaded.index(stage), b_stages.index(stage))
            turn += 1


@gluon.jit
def _promote(partial: gl.tensor, scale: gl.tensor, total: gl.tensor) -> gl.tensor:
    # A pure form sinks below the next multiplication, keeps two partial sums alive, and spills.
    return gl.inline_asm_elementwise(
        "fma.rn.f32 $0, $1, $2, $3;",
        "=f,f,f,f", [partial, scale, total], gl.float32, is_pure=False, pack=1,
    )  # fmt: skip


@gluon.jit
def _add(partial: gl.tensor, total: gl.tensor) -> gl.tensor:
    return gl.inline_asm_elementwise(
        "add.rn.f32 $0, $1, $2;", "=f,f,f", [partial, total], gl.float32, is_pure=False, pack=1
    )


@gluon.jit
def _load_scales(scales: gl.tuple, index: gl.tensor, group: gl.tensor) -> gl.tensor:
    """Lines past the edge repeat the last one's scale. Their results are never stored."""
    pointer, lines, line_stride, group_stride = scales
    return gl.load(pointer + gl.minimum(index, lines - 1) * line_stride + group * group_stride)


@gluon.jit
def _block_scales(
    scale_a: gl.tuple,
    scale_b: gl.tuple,
    rows: gl.tensor,
    column: gl.tensor,
    step: gl.tensor,
    TILING: gl.constexpr,
) -> gl.tuple:
    found = ()
    for part in gl.static_range(TILING.parts):
        of_rows = _load_scales(scale_a, rows + part * TILING.part_down, step)
        of_block = _load_scales(scale_b, (column + part * TILING.part_across) // BLOCK_K, step)
        found += (of_rows, of_block)
    return found


@gluon.jit
def _consume(
    c: gl.tensor,
    staging: gl.tensor,
    scale_a: gl.tuple,
    scale_b: gl.tuple,
    ring: gl.tuple,
    grid: gl.tuple,
    TILING: gl.constexpr,
    SCALING: gl.constexpr,
    CONSUMER: gl.constexpr,
) -> None:
    PART_N: gl.constexpr = staging.shape[1]
    FIRST_ROW: gl.constexpr = CONSUMER * TILING.block_m // CONSUMERS
    SUMS: gl.constexpr = gl.NVMMADistributedLayout([3, 0], [4, 1], [16, PART_N, 32])
    a_stages, b_stages, loaded, consumed = ring
    if SCALING == "tensor":
        tensor_scale = gl.load(scale_a[0]) * gl.load(scale_b[0])
    partial = gl.zeros((PART_M, PART_N), gl.float32, SUMS)
    turn = 0
    for tile in range(gl.program_id(0), grid[0] * grid[1], gl.num_programs(0)):
        row, column = _corner(tile, grid, TILING)
        row += FIRST_ROW
        rows = row + gl.arange(0, PART_M, gl.SliceLayout(1, SUMS))
        totals = (gl.zeros((PART_M, PART_N), gl.float32, SUMS),) * TILING.parts
        if SCALING == "block":
            ahead = _block_scales(scale_a, scale_b, rows, column, 0, TILING)
        for step in range(grid[2]):
            stage = turn % TILING.stages
            if SCALING == "block":  # fetched a step early, to hide the latency
                scales = ()
                for part in gl.static_range(TILING.parts):
                    scales += (ahead[2 * part] * ahead[2 * part + 1],)
                following = gl.minimum(step + 1, grid[2] - 1)
                ahead = _block_scales(scale_a, scale_b, rows, column, following, TILING)
            mbarrier.wait(loaded.index(stage), turn // TILING.stages & 1)
            if TILING.a_in_registers:
                a_tile = (
                    a_stages.index(stage)
                    .slice(FIRST_ROW, PART_M)
                    .load(gl.DotOperandLayout(0, SUMS, 4))
                )
            promoted = ()
            for part in gl.static_range(TILING.parts):
                if not TILING.a_in_registers:
                    a_tile = a_stages.index(stage).slice(
                        FIRST_ROW + part * TILING.part_down, PART_M
                    )
                b_tile = b_stages.index(stage).slice(part * TILING.part_across, PART_N)
                pending = hopper.warpgroup_mma(
                    a_tile, b_tile.permute((1, 0)), partial, use_acc=False, is_async=True
                )
                partial = hopper.warpgroup_mma_wait(0, deps=(pending,))
                if part == TILING.parts - 1:
                    mbarrier.arrive(consumed.index(stage))
                if SCALING == "block":
                    promoted += (_promote(partial, scales[part][:, None], totals[part]),)
                else:
                    promoted += (_add(partial, totals[part]),)
            totals = promoted
            turn += 1

        for part in gl.static_range(TILING.parts):
            down, across = part * TILING.part_down, part * TILING.part_across
            result = totals[part]
            if SCALING == "tensor":
                result *= tensor_scale
            elif SCALING == "row":
                columns = column + across + gl.arange(0, PART_N, gl.SliceLayout(0, SUMS))
                result *= _load_scales(scale_a, rows + down, 0)[:, None]
                result *= _load_scales(scale_b, columns, 0)[None, :]
            rounded = result.to(c.dtype)
            tma.store_wait(0)
            staging.store(rounded)
            hopper.fence_async_shared()
            async_store(c, [row + down, column + across], staging)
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
    DEPENDENT_LAUNCH: gl.constexpr,
) -> None:
    STAGES: gl.constexpr = TILING.stages
    a_stages = gl.allocate_shared_memory(a.dtype, [STAGES, TILING.block_m, BLOCK_K], a.layout)
    b_stages = gl.allocate_shared_memory(b.dtype, [STAGES, TILING.block_n, BLOCK_K], b.layout)
    upper = gl.allocate_shared_memory(c.dtype, c.block_shape, c.layout)
    lower = gl.allocate_shared_memory(c.dtype, c.block_shape, c.layout)
    loaded = gl.allocate_shared_memory(gl.int64, [STAGES, 1], mbarrier.MBarrierLayout())
    consumed = gl.allocate_shared_memory(gl.int64, [STAGES, 1], mbarrier.MBarrierLayout())
    for stage in gl.static_range(STAGES):
        mbarrier.init(loaded.index(stage), count=1)
        mbarrier.init(consumed.index(stage), count=CONSUMERS)
    hopper.fence_async_shared()
    if DEPENDENT_LAUNCH:
        tl.extra.cuda.gdc_wait()
        tl.extra.cuda.gdc_launch_dependents()
    ring, grid = (a_stages, b_stages, loaded, consumed), (tiles_m, tiles_n, k_steps)
    gl.warp_specialize(
        [
            (_consume, (c, upper, scale_a, scale_b, ring, grid, TILING, SCALING, 0)),
            (_consume, (c, lower, scale_a, scale_b, ring, grid, TILING, SCALING, 1)),
            (_produce, (a, b, ring, grid, TILING)),
        ],
        [4, 1],  # warps and registers of all but the first
        [232, 40],
    )
