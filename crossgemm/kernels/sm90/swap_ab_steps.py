"""One warpgroup's K step on 64 output features: for packed weights, and for FP8."""

from typing import NamedTuple

from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia import hopper

from crossgemm.kernels.block_scaled import spread
from crossgemm.kernels.dequant import as_floats, unpack_weights
from crossgemm.kernels.epilogue import column_slices
from crossgemm.kernels.sm90.pipeline import (
    LineScales,
    Pipeline,
    load_scales,
    release,
    scale_pointers,
    stage_of,
    wait_full,
)

FEATURES = gl.constexpr(64)  # the M of one wgmma, and so a warpgroup's band of the tile


class Operands(NamedTuple):
    """Their TMA descriptors, or their stages in shared memory. The last two may be None."""

    tokens: gl.tensor
    weights: gl.tensor
    group_scales: gl.tensor
    zeros: gl.tensor


@gluon.constexpr_function
def _fragment_layout(
    columns: int, across_lanes: bool, transposed: bool = False
) -> gl.DistributedLinearLayout:
    """[FEATURES, columns], with each row in the threads that hold it for the matrix instruction."""
    steps = [[0, 1 << bit] for bit in range(columns.bit_length() - 1)]
    lanes, registers = (steps[:2], steps[2:]) if across_lanes else ([[0, 0], [0, 0]], steps)
    bases = [[8, 0], *registers], [*lanes, [1, 0], [2, 0], [4, 0]], [[16, 0], [32, 0]], []
    order = -1 if transposed else 1
    return gl.DistributedLinearLayout(
        *([basis[::order] for basis in level] for level in bases),
        [FEATURES.value, columns][::order],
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
def _rescale(pairs: gl.tensor, gain: gl.tensor, offset: gl.tensor, factors: gl.tuple) -> gl.tensor:
    """In PTX, because the compiler would take each pair apart and put it together again."""
    if offset is None:
        pairs = _multiply(pairs, gain)
    else:
        pairs = _multiply_add(pairs, gain, offset)
    for index in gl.static_range(len(factors)):
        pairs = _multiply(pairs, factors[index])
    return as_floats(pairs, gain.dtype)


@gluon.jit
def unpacking_step(
    acc: gl.tensor,
    block_scales: LineScales,
    stages: Operands,
    pipeline: Pipeline,
    count: gl.tensor,
    feature: gl.tensor,
    step: gl.tensor,
    TILING: gl.constexpr,
    PACKING: gl.constexpr,
    BAND: gl.constexpr,
) -> gl.tensor:
    """Unpacks the weights in registers, which is where wgmma may take its A operand from."""
    GROUPS: gl.constexpr = _fragment_layout(PACKING.groups, False)
    stage = stage_of(count, TILING.stages)
    slot = stage * (TILING.block_n // FEATURES) + BAND
    scale: gl.constexpr = None
    zero: gl.constexpr = None
    if PACKING.packed_type == "float8_e4m3fn":
        groups = gl.arange(0, PACKING.groups, gl.SliceLayout(0, GROUPS))
        groups += step * TILING.block_k // 128
        found = load_scales(
            block_scales, feature // 128, gl.minimum(groups, block_scales.groups - 1)
        )
        scale = found[None, :].broadcast_to(FEATURES, PACKING.groups)
    wait_full(pipeline, count, TILING.stages)
    words = stages.weights.index(slot).load(_fragment_layout(stages.weights.shape[2], True))
    if stages.group_scales is not None:
        scale = _group_tile(stages.group_scales.index(slot))
    if stages.zeros is not None:
        zero = _group_tile(stages.zeros.index(slot))
    weights = unpack_weights(words, scale, zero, PACKING, _rescale, stages.tokens.dtype)
    operand = gl.convert_layout(weights, gl.DotOperandLayout(0, acc.type.layout, 2))
    acc = hopper.warpgroup_mma(
        operand, stages.tokens.index(stage).permute((1, 0)), acc, is_async=True
    )
    acc, _ = hopper.warpgroup_mma_wait(0, deps=(acc, operand))
    release(pipeline, count, TILING.stages)
    return acc


@gluon.constexpr_function
def _token_layout(tokens: int, groups: int) -> gl.DistributedLinearLayout:
    """[tokens, groups], with each token in the threads that hold its column of the sums."""
    registers = [[0, 1 << bit] for bit in range(groups.bit_length() - 1)]
    registers += [[1, 0], *([1 << bit, 0] for bit in range(3, tokens.bit_length() - 1))]
    lanes = [[2, 0], [4, 0], [0, 0], [0, 0], [0, 0]]
    return gl.DistributedLinearLayout(registers, lanes, [[0, 0], [0, 0]], [], [tokens, groups])


@gluon.jit
def _step_scales(
    scales: LineScales,
    first_line: gl.tensor,
    step: gl.tensor,
    TOKENS: gl.constexpr,
    PACKING: gl.constexpr,
) -> gl.tensor:
    """[lines, groups] of TOKENS tokens or else of the features. An int32 holds four groups."""
    COUNT: gl.constexpr = PACKING.groups // (
        4 if scales.pointer.dtype.element_ty == gl.int32 else 1
    )
    LAYOUT: gl.constexpr = (
        _token_layout(TOKENS, COUNT) if TOKENS > 0 else _fragment_layout(COUNT, False)
    )
    lines = first_line + gl.arange(0, TOKENS if TOKENS > 0 else FEATURES, gl.SliceLayout(1, LAYOUT))
    if TOKENS == 0 and PACKING.group_size == 128:
        lines = gl.zeros_like(lines) + first_line // 128
    groups = step * COUNT + gl.arange(0, COUNT, gl.SliceLayout(0, LAYOUT))[None, :]
    return gl.load(scale_pointers(scales, lines[:, None], groups), groups < scales.groups, other=0)


@gluon.jit
def _group_of(scales: gl.tensor, GROUP: gl.constexpr, LAYOUT: gl.constexpr) -> gl.tensor:
    """One group's scales in fp32. Picking the column costs no more than naming its registers."""
    TOGETHER: gl.constexpr = 4 if scales.dtype == gl.int32 else 1
    column = column_slices((scales,), 1)[GROUP // TOGETHER].reshape(scales.shape[0])
    column = gl.convert_layout(column, LAYOUT, assert_trivial=True)
    if scales.dtype != gl.float32:  # E8M0, whose 0 is subnormal and whose 255 is NaN
        exponent = (column.to(gl.int32) >> (GROUP % TOGETHER * 8)) & 0xFF
        column = gl.maximum(exponent << 23, 1 << 22).to(gl.float32, bitcast=True)
        column = gl.fma(column, 0.0, column)
    return column


@gluon.jit
def promoting_step(
    acc: gl.tensor,
    weight_scales: LineScales,
    token_scales: LineScales,
    stages: Operands,
    pipeline: Pipeline,
    count: gl.tensor,
    feature: gl.tensor,
    token: gl.tensor,
    step: gl.tensor,
    TILING: gl.constexpr,
    PACKING: gl.constexpr,
) -> gl.tensor:
    """Each group along K gets an FP8 wgmma of its own, whose sum is scaled and added in fp32."""
    DEPTH: gl.constexpr = PACKING.group_size if PACKING.group_size > 0 else 128
    SUMS: gl.constexpr = acc.type.layout
    if PACKING.group_size > 0:
        of_weights = _step_scales(weight_scales, feature, step, 0, PACKING)
        of_tokens = _step_scales(token_scales, token, step, TILING.block_m, PACKING)
    stage = stage_of(count, TILING.stages)
    wait_full(pipeline, count, TILING.stages)
    partials = ()
    for k in gl.static_range(0, TILING.block_k, DEPTH):
        weights = stages.weights.index(stage).slice(k, DEPTH, dim=1)
        tokens = stages.tokens.index(stage).slice(k, DEPTH, dim=1).permute((1, 0))
        partials += (
            hopper.warpgroup_mma(weights, tokens, gl.zeros_like(acc), use_acc=False, is_async=True),
        )
    partials = hopper.warpgroup_mma_wait(0, deps=partials)
    release(pipeline, count, TILING.stages)
    for group in gl.static_range(len(partials)):
        partial = partials[group]
        if PACKING.group_size > 0:
            rows = _group_of(of_weights, group, gl.SliceLayout(1, SUMS))
            partial *= rows[:, None] * _group_of(of_tokens, group, gl.SliceLayout(0, SUMS))[None, :]
        acc += partial
    return acc
