"""Weights as the rows of sm_90's matrix instruction, and tokens, even a few, as its columns.

One warp loads. Each warpgroup takes a band of 64 output features and works in its own time. Where
bands are few, several warpgroups take turns along K on one band and add their sums in shared
memory, which costs a fraction of a reduction between cores.
"""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia import hopper
from triton.experimental.gluon.language.nvidia.hopper import mbarrier, tma

from crossgemm.kernels.sm90.ring import (
    load_box,
    load_scales,
    open_ring,
    stage_of,
    stages_for,
    store_box,
    wait_released,
)
from crossgemm.kernels.sm90.weights_steps import FEATURES, promoting_step, unpacking_step
from crossgemm.kernels.tiles import locate_tile

LOADER_REGISTERS = gl.constexpr(24)
FEW_TOKENS = gl.constexpr(32)  # stored from registers, sooner than TMA could start


@gluon.jit
def _produce(
    sources: gl.tuple,
    stages: gl.tuple,
    ring: gl.tuple,
    grid: gl.tuple,
    TILING: gl.constexpr,
    PACKING: gl.constexpr,
) -> None:
    """`sources` are the activations and the words, then any group scales and zero points."""
    BANDS: gl.constexpr = TILING.block_n // FEATURES
    _, _, tiles_m, tiles_n, k_steps = grid
    turn = 0
    for tile in range(gl.program_id(0), tiles_m * tiles_n, gl.num_programs(0)):
        row, column = locate_tile(tile, grid, (), TILING.walk)[1:3]
        for step in range(k_steps):
            stage, k = stage_of(turn, TILING.stages), step * TILING.block_k
            loaded = ring[0].index(stage)
            wait_released(ring, turn, TILING.stages)
            mbarrier.expect(loaded, PACKING.stage_bytes)
            for band in gl.static_range(BANDS):
                slot, feature = stage * BANDS + band, column + band * FEATURES
                word = step * sources[1].block_shape[1]
                load_box(sources[1], [feature, word], loaded, stages[1].index(slot))
                for index in gl.static_range(2, len(sources)):
                    group = k // PACKING.group_size
                    load_box(sources[index], [group, feature], loaded, stages[index].index(slot))
            load_box(sources[0], [row, k], loaded, stages[0].index(stage))
            turn += 1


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
        descriptor, staging = target[0], target[1].index(BAND)
        rounded = sums.to(descriptor.dtype)
        tma.store_wait(0)
        staging.permute((1, 0)).store(rounded)
        hopper.fence_async_shared()
        store_box(descriptor, [row, feature], staging)


@gluon.jit
def _consume(
    work: gl.tuple, TILING: gl.constexpr, PACKING: gl.constexpr, WHO: gl.constexpr
) -> None:
    target, handover, weight_scales, token_scales, stages, ring, grid = work
    DEPTH: gl.constexpr = 256 // stages[0].dtype.primitive_bitwidth
    SUMS: gl.constexpr = gl.NVMMADistributedLayout([3, 0], [4, 1], [16, TILING.block_m, DEPTH])
    BAND: gl.constexpr = WHO // PACKING.splits
    SPLIT: gl.constexpr = WHO % PACKING.splits
    _, _, tiles_m, tiles_n, k_steps = grid
    first_turn = 0
    for tile in range(gl.program_id(0), tiles_m * tiles_n, gl.num_programs(0)):
        row, column = locate_tile(tile, grid, (), TILING.walk)[1:3]
        feature = column + BAND * FEATURES
        gain = 2.0**PACKING.deferred_bits
        if PACKING.group_size == 0:  # loaded now, so that they have arrived by the end
            features = feature + gl.arange(0, FEATURES, gl.SliceLayout(1, SUMS))
            gain *= load_scales(weight_scales, features, 0)[:, None]
        if PACKING.packed_type == "" and PACKING.group_size == 0:
            tokens = row + gl.arange(0, TILING.block_m, gl.SliceLayout(0, SUMS))
            gain *= load_scales(token_scales, tokens, 0)[None, :]
        acc = gl.zeros((FEATURES, TILING.block_m), gl.float32, SUMS)
        for step in range(SPLIT, k_steps, PACKING.splits):
            turn = first_turn + step
            if PACKING.packed_type == "":
                scales, place = (weight_scales, token_scales), (feature, row, step)
                acc = promoting_step(acc, scales, stages, ring, turn, place, TILING, PACKING)
            else:
                acc = unpacking_step(
                    acc, weight_scales, stages, ring, turn, feature, step, TILING, PACKING, BAND
                )
        first_turn += k_steps

        if SPLIT > 0:  # then there is one band, and one tile a program
            handover[0].index(SPLIT - 1).store(acc)
            mbarrier.arrive(handover[1])
        else:
            if PACKING.splits > 1:
                mbarrier.wait(handover[1], 0)
                for other in gl.static_range(PACKING.splits - 1):
                    acc += handover[0].index(other).load(SUMS)
            _store(target, acc * gain, row, feature, BAND)
    tma.store_wait(0)


@gluon.jit(do_not_specialize=["M", "tiles_m", "tiles_n", "k_steps"])
def weights_first_kernel(
    a: gl.tensor,
    weights: gl.tensor,
    group_scales: gl.tensor,
    zeros: gl.tensor,
    c: gl.tensor,
    c_extent: gl.tuple,
    weight_scales: gl.tuple,
    token_scales: gl.tuple,
    ahead: gl.tuple,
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
    sources = (a, weights)
    if group_scales is not None:
        sources += (group_scales,)
    if zeros is not None:
        sources += (zeros,)
    stages = (stages_for(a, TILING.stages),)
    for index in gl.static_range(1, len(sources)):
        stages += (stages_for(sources[index], TILING.stages * BANDS),)
    target = (c,) + c_extent if TILING.block_m <= FEW_TOKENS else (c, stages_for(c, BANDS))
    handover = ()
    if PACKING.splits > 1:
        shape: gl.constexpr = [PACKING.splits - 1, FEATURES, TILING.block_m]
        sums = gl.allocate_shared_memory(
            gl.float32, shape, gl.SwizzledSharedLayout(1, 1, 1, [1, 0])
        )
        summed = gl.allocate_shared_memory(gl.int64, [1], mbarrier.MBarrierLayout())
        mbarrier.init(summed, count=PACKING.splits - 1)
        handover = (sums, summed)
    grid = (M, N, tiles_m, tiles_n, k_steps)
    ring = open_ring(ahead, grid, TILING, BANDS)
    work = (target, handover, weight_scales, token_scales, stages, ring, grid)
    # Gluon takes the partitions only as a literal list.
    if BANDS * PACKING.splits == 1:
        gl.warp_specialize(
            [
                (_consume, (work, TILING, PACKING, 0)),
                (_produce, (sources, stages, ring, grid, TILING, PACKING)),
            ],
            [1],
            [LOADER_REGISTERS],
        )
    elif BANDS * PACKING.splits == 2:
        gl.warp_specialize(
            [
                (_consume, (work, TILING, PACKING, 0)),
                (_consume, (work, TILING, PACKING, 1)),
                (_produce, (sources, stages, ring, grid, TILING, PACKING)),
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
                (_produce, (sources, stages, ring, grid, TILING, PACKING)),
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
                (_produce, (sources, stages, ring, grid, TILING, PACKING)),
            ],
            [4, 4, 4, 1],
            [REGISTERS, REGISTERS, REGISTERS, LOADER_REGISTERS],
        )
