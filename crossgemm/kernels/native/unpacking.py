"""Packed weights on sm_90: one warp loads, and each warpgroup unpacks and multiplies in its time.

A warpgroup takes 64 output features, which are the rows of the matrix instruction. Where tokens
are few, several take the same features and turns along K, and add their sums in shared memory:
that costs a fraction of a reduction between cores.
"""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia import hopper
from triton.experimental.gluon.language.nvidia.hopper import mbarrier, tma

from crossgemm.kernels.dequant import as_floats, spread, unpack_weights
from crossgemm.kernels.native.ring import (
    corner,
    load_box,
    load_scales,
    open_ring,
    release,
    stage_of,
    store_box,
    wait_loaded,
    wait_released,
)

FEATURES = gl.constexpr(64)


@gluon.constexpr_function
def _fragment_layout(columns: int, across_lanes: bool, transposed: bool = False) -> gl.DistributedLinearLayout:
    """[FEATURES, columns], with each row in the threads that hold it for the matrix instruction."""
    steps = [[0, 1 << bit] for bit in range(columns.bit_length() - 1)]
    lanes, registers = (steps[:2], steps[2:]) if across_lanes else ([[0, 0], [0, 0]], steps)
    bases = [[8, 0], *registers], [*lanes, [1, 0], [2, 0], [4, 0]], [[16, 0], [32, 0]], []
    order = -1 if transposed else 1
    return gl.DistributedLinearLayout(
        *([basis[::order] for basis in level] for level in bases), [FEATURES.value, columns][::order]
    )


@gluon.jit
def _group_tile(stage: gl.tensor) -> gl.tensor:
    # Transposed in registers: Triton 3.6 misreads an unswizzled buffer that is viewed transposed.
    return stage.load(_fragment_layout(stage.shape[0], False, True)).permute((1, 0))


@gluon.jit
def _by_pair(factor: gl.tensor, pairs: gl.tensor) -> gl.tensor:
    if len(factor.shape) == 2:
        RUNS: gl.constexpr = gl.SliceLayout(2, gl.SliceLayout(3, pairs.type.layout))
        factor = gl.convert_layout(spread(factor, pairs.shape[1]), RUNS)[:, :, None, None]
    return factor


@gluon.jit
def _multiply(pairs: gl.tensor, factor: gl.tensor) -> gl.tensor:
    TYPE: gl.constexpr = "f16x2" if factor.dtype == gl.float16 else "bf16x2"
    return gl.inline_asm_elementwise(
        "{.reg .b32 f; mov.b32 f, {$2, $2}; mul.rn." + TYPE + " $0, $1, f;}",
        "=r,r,h", [pairs, _by_pair(factor, pairs)], gl.uint32, is_pure=True, pack=1,
    )  # fmt: skip


@gluon.jit
def _multiply_add(pairs: gl.tensor, factor: gl.tensor, term: gl.tensor) -> gl.tensor:
    TYPE: gl.constexpr = "f16x2" if factor.dtype == gl.float16 else "bf16x2"
    return gl.inline_asm_elementwise(
        "{.reg .b32 f, t; mov.b32 f, {$2, $2}; mov.b32 t, {$3, $3};"
        "fma.rn." + TYPE + " $0, $1, f, t;}",
        "=r,r,h,h", [pairs, _by_pair(factor, pairs), _by_pair(term, pairs)], gl.uint32,
        is_pure=True, pack=1,
    )  # fmt: skip


@gluon.jit
def _rescale(pairs: gl.tensor, gain: gl.tensor, offset: gl.tensor, scale: gl.tensor) -> gl.tensor:
    """In PTX, because the compiler would take each pair apart and put it together again."""
    if offset is None:
        pairs = _multiply(pairs, gain)
    else:
        pairs = _multiply_add(pairs, gain, offset)
    if scale is not None:
        pairs = _multiply(pairs, scale)
    return as_floats(pairs, gain.dtype)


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
    turn = 0
    for tile in range(gl.program_id(0), grid[0] * grid[1], gl.num_programs(0)):
        row, column = corner(tile, grid, TILING)
        for step in range(grid[2]):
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
def _step(
    acc: gl.tensor,
    block_scales: gl.tuple,
    stages: gl.tuple,
    ring: gl.tuple,
    turn: gl.tensor,
    feature: gl.tensor,
    step: gl.tensor,
    TILING: gl.constexpr,
    PACKING: gl.constexpr,
    BAND: gl.constexpr,
) -> gl.tensor:
    GROUPS: gl.constexpr = _fragment_layout(PACKING.groups, False)
    stage = stage_of(turn, TILING.stages)
    slot = stage * (TILING.block_n // FEATURES) + BAND
    scale: gl.constexpr = None
    zero: gl.constexpr = None
    if PACKING.packed_type == "float8_e4m3fn":
        groups = step * TILING.block_k // 128 + gl.arange(0, PACKING.groups, gl.SliceLayout(0, GROUPS))
        found = load_scales(block_scales, feature // 128, gl.minimum(groups, PACKING.last_group))
        scale = found[None, :].broadcast_to(FEATURES, PACKING.groups)
    wait_loaded(ring, turn, TILING.stages)
    words = stages[1].index(slot).load(_fragment_layout(stages[1].shape[2], True))
    if len(stages) > 2:
        scale = _group_tile(stages[2].index(slot))
    if len(stages) > 3:
        zero = _group_tile(stages[3].index(slot))
    weights = unpack_weights(words, scale, zero, PACKING, _rescale, stages[0].dtype)
    operand = gl.convert_layout(weights, gl.DotOperandLayout(0, acc.type.layout, 2))
    acc = hopper.warpgroup_mma(operand, stages[0].index(stage).permute((1, 0)), acc, is_async=True)
    acc, _ = hopper.warpgroup_mma_wait(0, deps=(acc, operand))
    release(ring, turn, TILING.stages)
    return acc


@gluon.jit
def _consume(
    c: gl.tensor,
    staging: gl.tensor,
    handover: gl.tuple,
    plain_scales: gl.tuple,
    stages: gl.tuple,
    ring: gl.tuple,
    grid: gl.tuple,
    TILING: gl.constexpr,
    PACKING: gl.constexpr,
    CONSUMER: gl.constexpr,
) -> None:
    SUMS: gl.constexpr = gl.NVMMADistributedLayout([3, 0], [4, 1], [16, TILING.block_m, 16])
    BAND: gl.constexpr = CONSUMER // PACKING.splits
    SPLIT: gl.constexpr = CONSUMER % PACKING.splits
    first_turn = 0
    for tile in range(gl.program_id(0), grid[0] * grid[1], gl.num_programs(0)):
        row, column = corner(tile, grid, TILING)
        feature = column + BAND * FEATURES
        if PACKING.packed_type == "int8":
            features = feature + gl.arange(0, FEATURES, gl.SliceLayout(1, SUMS))
            gain = load_scales(plain_scales, features, 0)[:, None]
        else:
            gain = 1.0
        acc = gl.zeros((FEATURES, TILING.block_m), gl.float32, SUMS)
        for step in range(SPLIT, grid[2], PACKING.splits):
            turn = first_turn + step
            acc = _step(acc, plain_scales, stages, ring, turn, feature, step, TILING, PACKING, BAND)
        first_turn += grid[2]

        if SPLIT > 0:  # then there is one band, and one tile a program
            handover[0].index(SPLIT - 1).store(acc)
            mbarrier.arrive(handover[1])
        else:
            if PACKING.splits > 1:
                mbarrier.wait(handover[1], 0)
                for other in gl.static_range(PACKING.splits - 1):
                    acc += handover[0].index(other).load(SUMS)
            rounded = (acc * (gain * 2.0**PACKING.deferred_bits)).to(c.dtype)
            tma.store_wait(0)
            staging.index(BAND).permute((1, 0)).store(rounded)
            hopper.fence_async_shared()
            store_box(c, [row, feature], staging.index(BAND))
    tma.store_wait(0)


@gluon.jit
def _stages_for(source: gl.tensor, COUNT: gl.constexpr) -> gl.tensor:
    shape: gl.constexpr = [COUNT, source.block_shape[0], source.block_shape[1]]
    return gl.allocate_shared_memory(source.dtype, shape, source.layout)


@gluon.jit(do_not_specialize=["tiles_m", "tiles_n", "k_steps"])
def unpacking_kernel(
    a: gl.tensor,
    words: gl.tensor,
    c: gl.tensor,
    group_scales: gl.tensor,
    zeros: gl.tensor,
    plain_scales: gl.tuple,
    tiles_m: gl.tensor,
    tiles_n: gl.tensor,
    k_steps: gl.tensor,
    TILING: gl.constexpr,
    PACKING: gl.constexpr,
    REGISTERS: gl.constexpr,
) -> None:
    BANDS: gl.constexpr = TILING.block_n // FEATURES
    sources = (a, words)
    if group_scales is not None:
        sources += (group_scales,)
    if zeros is not None:
        sources += (zeros,)
    stages = (_stages_for(a, TILING.stages),)
    for index in gl.static_range(1, len(sources)):
        stages += (_stages_for(sources[index], TILING.stages * BANDS),)
    staging = _stages_for(c, BANDS)
    handover = ()
    if PACKING.splits > 1:
        shape: gl.constexpr = [PACKING.splits - 1, FEATURES, TILING.block_m]
        sums = gl.allocate_shared_memory(gl.float32, shape, gl.SwizzledSharedLayout(1, 1, 1, [1, 0]))
        summed = gl.allocate_shared_memory(gl.int64, [1], mbarrier.MBarrierLayout())
        mbarrier.init(summed, count=PACKING.splits - 1)
        handover = (sums, summed)
    ring, grid = open_ring(TILING, BANDS), (tiles_m, tiles_n, k_steps)
    CONSUMERS: gl.constexpr = BANDS * PACKING.splits
    if CONSUMERS == 1:
        gl.warp_specialize(
            [
                (_consume, (c, staging, handover, plain_scales, stages, ring, grid, TILING, PACKING, 0)),
                (_produce, (sources, stages, ring, grid, TILING, PACKING)),
            ],
            [1], [24],
        )  # fmt: skip
    elif CONSUMERS == 2:
        gl.warp_specialize(
            [
                (_consume, (c, staging, handover, plain_scales, stages, ring, grid, TILING, PACKING, 0)),
                (_consume, (c, staging, handover, plain_scales, stages, ring, grid, TILING, PACKING, 1)),
                (_produce, (sources, stages, ring, grid, TILING, PACKING)),
            ],
            [4, 1], [REGISTERS, 24],
        )  # fmt: skip
    else:
        gl.warp_specialize(
            [
                (_consume, (c, staging, handover, plain_scales, stages, ring, grid, TILING, PACKING, 0)),
                (_consume, (c, staging, handover, plain_scales, stages, ring, grid, TILING, PACKING, 1)),
                (_consume, (c, staging, handover, plain_scales, stages, ring, grid, TILING, PACKING, 2)),
                (_consume, (c, staging, handover, plain_scales, stages, ring, grid, TILING, PACKING, 3)),
                (_produce, (sources, stages, ring, grid, TILING, PACKING)),
            ],
            [4, 4, 4, 1], [REGISTERS, REGISTERS, REGISTERS, 24],
        )  # fmt: skip
