"""Swap-AB on sm_90: the weights are wgmma's 64 rows, and the tokens, even a few, its columns.

One producer warp loads. Each consumer warpgroup takes a band of 64 output features and works in
its own time. Where bands are few, several warpgroups take turns along K on one band and add their
sums in shared memory, which costs a fraction of a reduction between SMs.
"""

from typing import NamedTuple

from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia import hopper
from triton.experimental.gluon.language.nvidia.hopper import mbarrier, tma

from crossgemm.kernels.dependent_launch import Prefetch
from crossgemm.kernels.sm90.pipeline import (
    LineScales,
    Pipeline,
    load_box,
    load_scales,
    open_pipeline,
    stage_of,
    stages_for,
    store_box,
    wait_empty,
)
from crossgemm.kernels.sm90.swap_ab_steps import FEATURES, Operands, promoting_step, unpacking_step
from crossgemm.kernels.tiles import Grid, locate_tile

LOADER_REGISTERS = gl.constexpr(24)
FEW_TOKENS = gl.constexpr(32)  # stored from registers, sooner than TMA could start


class Reduction(NamedTuple):
    """Where the warpgroups that split K leave their sums for the first of them."""

    sums: gl.shared_memory_descriptor
    ready: gl.shared_memory_descriptor  # an mbarrier


@gluon.jit
def _produce(
    sources: Operands,
    stages: Operands,
    pipeline: Pipeline,
    grid: Grid,
    TILING: gl.constexpr,
    PACKING: gl.constexpr,
) -> None:
    BANDS: gl.constexpr = TILING.block_n // FEATURES
    count = 0
    for tile in range(gl.program_id(0), grid.tiles_m * grid.tiles_n, gl.num_programs(0)):
        _, row, column, _ = locate_tile(tile, grid, (), TILING.order)
        for step in range(grid.k_steps):
            stage, k = stage_of(count, TILING.stages), step * TILING.block_k
            full = pipeline.full.index(stage)
            wait_empty(pipeline, count, TILING.stages)
            mbarrier.expect(full, PACKING.stage_bytes)
            for band in gl.static_range(BANDS):
                slot, feature = stage * BANDS + band, column + band * FEATURES
                word = step * sources.weights.block_shape[1]
                load_box(sources.weights, [feature, word], full, stages.weights.index(slot))
                if sources.group_scales is not None:
                    corner = k // PACKING.group_size, feature
                    load_box(sources.group_scales, corner, full, stages.group_scales.index(slot))
                    if sources.zeros is not None:
                        load_box(sources.zeros, corner, full, stages.zeros.index(slot))
            load_box(sources.tokens, [row, k], full, stages.tokens.index(stage))
            count += 1


@gluon.jit
def _store(
    target: gl.tuple, sums: gl.tensor, row: gl.tensor, feature: gl.tensor, BAND: gl.constexpr
) -> None:
    if sums.shape[1] <= FEW_TOKENS:
        pointer, m, n, stride_m, stride_n = target
        tokens = row + gl.arange(0, sums.shape[1], gl.SliceLayout(0, sums.type.layout))[None, :]
        features = feature + gl.arange(0, FEATURES, gl.SliceLayout(1, sums.type.layout))[:, None]
        offsets = tokens.to(gl.int64) * stride_m + features.to(gl.int64) * stride_n
        gl.store(
            pointer + offsets, sums.to(pointer.dtype.element_ty), (tokens < m) & (features < n)
        )
    else:
        descriptor, buffers = target
        staging = buffers.index(BAND)
        rounded = sums.to(descriptor.dtype)
        tma.store_wait(0)
        staging.permute((1, 0)).store(rounded)
        hopper.fence_async_shared()
        store_box(descriptor, [row, feature], staging)


@gluon.jit
def _consume(
    work: gl.tuple, TILING: gl.constexpr, PACKING: gl.constexpr, CONSUMER: gl.constexpr
) -> None:
    target, reduction, weight_scales, token_scales, stages, pipeline, grid = work
    DEPTH: gl.constexpr = 256 // stages.tokens.dtype.primitive_bitwidth
    SUMS: gl.constexpr = gl.NVMMADistributedLayout([3, 0], [4, 1], [16, TILING.block_m, DEPTH])
    BAND: gl.constexpr = CONSUMER // PACKING.splits
    SPLIT: gl.constexpr = CONSUMER % PACKING.splits
    first_count = 0
    for tile in range(gl.program_id(0), grid.tiles_m * grid.tiles_n, gl.num_programs(0)):
        _, row, column, _ = locate_tile(tile, grid, (), TILING.order)
        feature = column + BAND * FEATURES
        gain = 2.0**PACKING.deferred_bits
        if PACKING.group_size == 0:  # full now, so that they have arrived by the end
            features = feature + gl.arange(0, FEATURES, gl.SliceLayout(1, SUMS))
            gain *= load_scales(weight_scales, features, 0)[:, None]
        if PACKING.packed_type == "" and PACKING.group_size == 0:
            tokens = row + gl.arange(0, TILING.block_m, gl.SliceLayout(0, SUMS))
            gain *= load_scales(token_scales, tokens, 0)[None, :]
        acc = gl.zeros((FEATURES, TILING.block_m), gl.float32, SUMS)
        for step in range(SPLIT, grid.k_steps, PACKING.splits):
            count = first_count + step
            if PACKING.packed_type == "":
                acc = promoting_step(
                    acc, weight_scales, token_scales, stages, pipeline, count,
                    feature, row, step, TILING, PACKING,
                )  # fmt: skip
            else:
                acc = unpacking_step(
                    acc, weight_scales, stages, pipeline, count,
                    feature, step, TILING, PACKING, BAND,
                )  # fmt: skip
        first_count += grid.k_steps

        if SPLIT > 0:  # then there is one band, and one tile a program
            reduction.sums.index(SPLIT - 1).store(acc)
            mbarrier.arrive(reduction.ready)
        else:
            if PACKING.splits > 1:
                mbarrier.wait(reduction.ready, 0)
                for other in gl.static_range(PACKING.splits - 1):
                    acc += reduction.sums.index(other).load(SUMS)
            _store(target, acc * gain, row, feature, BAND)
    tma.store_wait(0)


@gluon.jit(do_not_specialize=["M", "tiles_m", "tiles_n", "k_steps"])
def swap_ab_kernel(
    a: gl.tensor,
    weights: gl.tensor,
    group_scales: gl.tensor,
    zeros: gl.tensor,
    c: gl.tensor,
    c_extent: gl.tuple,
    weight_scales: LineScales,
    token_scales: LineScales,
    prefetch: Prefetch,
    M: gl.tensor,
    N: gl.tensor,
    tiles_m: gl.tensor,
    tiles_n: gl.tensor,
    k_steps: gl.tensor,
    TILING: gl.constexpr,
    PACKING: gl.constexpr,
    REGISTERS: gl.constexpr,
) -> None:
    BANDS: gl.constexpr = TILING.block_n // FEATURES
    sources = Operands(a, weights, group_scales, zeros)
    SLOTS: gl.constexpr = TILING.stages * BANDS  # each band has its own weights in a stage
    stages = Operands(
        stages_for(a, TILING.stages),
        stages_for(weights, SLOTS),
        None if group_scales is None else stages_for(group_scales, SLOTS),
        None if zeros is None else stages_for(zeros, SLOTS),
    )
    target = (c,) + c_extent if TILING.block_m <= FEW_TOKENS else (c, stages_for(c, BANDS))
    reduction = ()
    if PACKING.splits > 1:
        shape: gl.constexpr = [PACKING.splits - 1, FEATURES, TILING.block_m]
        sums = gl.allocate_shared_memory(
            gl.float32, shape, gl.SwizzledSharedLayout(1, 1, 1, [1, 0])
        )
        summed = gl.allocate_shared_memory(gl.int64, [1], mbarrier.MBarrierLayout())
        mbarrier.init(summed, count=PACKING.splits - 1)
        reduction = Reduction(sums, summed)
    grid = Grid(M, N, tiles_m, tiles_n, k_steps)
    pipeline = open_pipeline(prefetch, grid, TILING, BANDS)
    work = (target, reduction, weight_scales, token_scales, stages, pipeline, grid)
    # Gluon takes the partitions only as a literal list.
    if BANDS * PACKING.splits == 1:
        gl.warp_specialize(
            [
                (_consume, (work, TILING, PACKING, 0)),
                (_produce, (sources, stages, pipeline, grid, TILING, PACKING)),
            ],
            [1],
            [LOADER_REGISTERS],
        )
    elif BANDS * PACKING.splits == 2:
        gl.warp_specialize(
            [
                (_consume, (work, TILING, PACKING, 0)),
                (_consume, (work, TILING, PACKING, 1)),
                (_produce, (sources, stages, pipeline, grid, TILING, PACKING)),
            ],
            [4, 1],
            [REGISTERS, LOADER_REGISTERS],
        )
    elif BANDS == 3:
        gl.warp_specialize(
            [
                (_consume, (work, TILING, PACKING, 0)),
                (_consume, (work, TILING, PACKING, 1)),
                (_consume, (work, TILING, PACKING, 2)),
                (_produce, (sources, stages, pipeline, grid, TILING, PACKING)),
            ],
            [4, 4, 1],
            [REGISTERS, REGISTERS, LOADER_REGISTERS],
        )
    else:
        gl.warp_specialize(
            [
                (_consume, (work, TILING, PACKING, 0)),
                (_consume, (work, TILING, PACKING, 1)),
                (_consume, (work, TILING, PACKING, 2)),
                (_consume, (work, TILING, PACKING, 3)),
                (_produce, (sources, stages, pipeline, grid, TILING, PACKING)),
            ],
            [4, 4, 4, 1],
            [REGISTERS, REGISTERS, REGISTERS, LOADER_REGISTERS],
        )
