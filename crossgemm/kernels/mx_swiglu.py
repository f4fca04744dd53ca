"""SwiGLU or its gradient, quantized to MXFP8 in one pass. docs/mxfp8-swiglu.md defines it.

A matrix argument is a tuple of its pointer and two strides, or None.
"""

import triton
import triton.language as tl

from crossgemm.kernels.dependent_launch import await_previous_kernel
from crossgemm.specs import MX_BLOCK

CLAMP_LIMIT, CLAMP_ALPHA = 7.0, 1.702  # of the clamped form, as gpt-oss has them

_BLOCK = tl.constexpr(MX_BLOCK)
_LIMIT, _ALPHA = tl.constexpr(CLAMP_LIMIT), tl.constexpr(CLAMP_ALPHA)
_LOG2_E = tl.constexpr(1.4426950408889634)
_KEEP_NAN = tl.constexpr(tl.PropagateNan.ALL)


@triton.jit
def _addresses(matrix: tl.tuple, rows: tl.tensor, columns: tl.tensor) -> tl.tensor:
    return matrix[0] + (rows[:, None] * matrix[1] + columns[None, :] * matrix[2])


@triton.jit
def _terms(a: tl.tensor, b: tl.tensor, CLAMPED: tl.constexpr) -> tuple[tl.tensor, ...]:
    """The activated half, its sigmoid, and the linear half."""
    if CLAMPED:
        a = tl.minimum(a, _LIMIT, _KEEP_NAN)
        b = tl.clamp(b, -_LIMIT, _LIMIT, _KEEP_NAN) + 1
    RATE: tl.constexpr = -_LOG2_E * (_ALPHA if CLAMPED else 1.0)
    # Triton has no fast reciprocal, and its division is several instructions on every chip.
    root = tl.rsqrt(1 + tl.exp2(a * RATE))
    return a, root * root, b


@triton.jit
def _gradients(
    a: tl.tensor, b: tl.tensor, dy: tl.tensor, CLAMPED: tl.constexpr
) -> tuple[tl.tensor, tl.tensor]:
    x, s, c = _terms(a, b, CLAMPED)
    activated = x * s
    rise = activated * _ALPHA if CLAMPED else activated
    da, db = (s + rise * (1 - s)) * dy * c, activated * dy
    if CLAMPED:
        da, db = tl.where(a > _LIMIT, 0.0, da), tl.where(tl.abs(b) > _LIMIT, 0.0, db)
    return da, db


@triton.jit
def _quantize(
    blocks: tl.tensor, AXIS: tl.constexpr, FP8: tl.constexpr
) -> tuple[tl.tensor, tl.tensor]:
    """Codes, and the E8M0 byte of each block along AXIS."""
    TOP_EXPONENT: tl.constexpr = 15 if FP8.is_fp8e5() else 8
    LARGEST: tl.constexpr = 1.75 * 2**TOP_EXPONENT
    if blocks.dtype != tl.bfloat16:  # which has the range to be scaled as it is, two at a time
        blocks = blocks.to(tl.float32)
    peaks = tl.max(tl.abs(blocks), AXIS).to(tl.float32)  # skips NaN
    # peaks / LARGEST, rounded up: the sum carries into the exponent past a mantissa of 1.75.
    scales = ((peaks.to(tl.int32, bitcast=True) + 0x1FFFFF) >> 23) - TOP_EXPONENT
    scales = tl.where(peaks > LARGEST * 2.0**-127, scales, 0)
    scales = tl.where(peaks == float("inf"), 254, scales)
    inverses = tl.maximum((254 - scales) << 23, 1 << 22).to(tl.float32, bitcast=True)
    units = (blocks * tl.expand_dims(inverses.to(blocks.dtype), AXIS)).to(tl.float32)
    # Only infinity is out of range, but not every chip's conversion saturates it.
    return tl.clamp(units, -LARGEST, LARGEST, _KEEP_NAN).to(FP8), scales.to(tl.uint8)


@triton.jit
def _swizzled(lines: tl.tensor, groups: tl.tensor, padded_groups: tl.tensor) -> tl.tensor:
    """Tiles of 128 lines by 4 groups, each stored as 32 rows of 4 lines."""
    start = lines // 128 * 128 * padded_groups + groups // 4 * 512
    return start + lines % 32 * 16 + lines % 128 // 32 * 4 + groups % 4


@triton.jit
def _store_tile(
    values: tl.tensor,
    outputs: tl.tuple,
    corner: tl.tuple,
    ends: tl.tuple,
    scaled_ends: tl.tuple,
    RUN: tl.constexpr,
    SWIZZLED: tl.constexpr,
) -> None:
    """Codes are stored up to the row and column `ends`, and their scales up to `scaled_ends`."""
    BLOCK_M: tl.constexpr = values.shape[0]
    BLOCK_N: tl.constexpr = values.shape[1]
    rows = corner[0] + tl.arange(0, BLOCK_M)
    # Triton gives the loads the store's run of elements a thread, so that no code changes hands.
    columns = tl.max_contiguous(corner[1] + tl.arange(0, BLOCK_N), RUN)
    inside = (rows < ends[0])[:, None] & (columns < ends[1])[None, :]
    if outputs[0] is not None:
        blocks = values.reshape(BLOCK_M, BLOCK_N // _BLOCK, _BLOCK)
        codes, scales = _quantize(blocks, 2, outputs[0][0].dtype.element_ty)
        tl.store(_addresses(outputs[0], rows, columns), codes.reshape(BLOCK_M, BLOCK_N), inside)
        groups = corner[1] // _BLOCK + tl.arange(0, BLOCK_N // _BLOCK)
        if SWIZZLED:
            places = _swizzled(rows[:, None], groups[None, :], outputs[1][1])
            target = outputs[1][0] + places * outputs[1][2]
        else:
            target = _addresses(outputs[1], rows, groups)
        wanted = (rows < scaled_ends[0])[:, None] & (groups * _BLOCK < scaled_ends[1])[None, :]
        tl.store(target, scales, wanted)
    if outputs[2] is not None:
        blocks = values.reshape(BLOCK_M // _BLOCK, _BLOCK, BLOCK_N)
        codes, scales = _quantize(blocks, 1, outputs[2][0].dtype.element_ty)
        tl.store(_addresses(outputs[2], rows, columns), codes.reshape(BLOCK_M, BLOCK_N), inside)
        groups = corner[0] // _BLOCK + tl.arange(0, BLOCK_M // _BLOCK)
        if SWIZZLED:
            places = _swizzled(columns[None, :], groups[:, None], outputs[3][1])
            target = outputs[3][0] + places * outputs[3][2]
        else:
            target = _addresses(outputs[3], groups, columns)
        wanted = (groups * _BLOCK < scaled_ends[0])[:, None] & (columns < scaled_ends[1])[None, :]
        tl.store(target, scales, wanted)


@triton.jit
def _run_tile(
    x: tl.tuple,
    grad: tl.tuple,
    outputs: tl.tuple,
    tile: tl.tensor,
    tiles_n: tl.tuple,
    M: tl.tensor,
    H: tl.tensor,
    BLOCK_M: tl.constexpr,
    BLOCK_N: tl.constexpr,
    RUN: tl.constexpr,
    CLAMPED: tl.constexpr,
    SWIZZLED: tl.constexpr,
    STRADDLES: tl.constexpr,
    WIDE: tl.constexpr,
) -> None:
    INDEX: tl.constexpr = tl.int64 if WIDE else tl.int32
    TYPE: tl.constexpr = x[0].dtype.element_ty
    # tile // tiles_n. A real division would delay every program's first load.
    down = ((tl.cast(tile, tl.int64) * tiles_n[1]) >> tiles_n[2]).to(INDEX)
    row, column = down * BLOCK_M, (tile - down * tiles_n[0]) * BLOCK_N
    rows, columns = row + tl.arange(0, BLOCK_M), column + tl.arange(0, BLOCK_N)
    if STRADDLES:  # the tile lies in [da, db], and each element finds its own source
        is_da = columns < H
        columns = tl.where(is_da, columns, columns - H)
    inside = (rows < M)[:, None] & (columns < H)[None, :]
    # Zeros past the edges give results of zero, and so the scale byte 0 that padding needs.
    a = tl.load(_addresses(x, rows, columns), inside, 0.0).to(tl.float32)
    b = tl.load(_addresses(x, rows, columns + H), inside, 0.0).to(tl.float32)

    width = H
    if grad is None:
        a, s, b = _terms(a, b, CLAMPED)
        values = a * s * b
    else:
        dy = tl.load(_addresses(grad, rows, columns), inside, 0.0).to(tl.float32)
        da, values = _gradients(a, b, dy, CLAMPED)
        width = 2 * H
    scaled_ends = (M, width)
    if SWIZZLED:
        scaled_ends = (tl.cdiv(M, 128) * 128, tl.cdiv(width, 128) * 128)
    if STRADDLES:
        values = tl.where(is_da[None, :], da, values)
    elif grad is not None:
        _store_tile(da.to(TYPE), outputs, (row, column), (M, H), (scaled_ends[0], H), RUN, SWIZZLED)
        column += H
    _store_tile(values.to(TYPE), outputs, (row, column), (M, width), scaled_ends, RUN, SWIZZLED)


@triton.jit(do_not_specialize=["M", "tiles", "tiles_n", "reciprocal", "shift"])
def mx_swiglu_kernel(
    x: tl.tuple,
    grad: tl.tuple,
    row_codes: tl.tuple,
    row_scales: tl.tuple,
    column_codes: tl.tuple,
    column_scales: tl.tuple,
    M: tl.tensor,
    H: tl.tensor,
    tiles: tl.tensor,
    tiles_n: tl.tensor,
    reciprocal: tl.tensor,
    shift: tl.tensor,
    BLOCK_M: tl.constexpr,
    BLOCK_N: tl.constexpr,
    RUN: tl.constexpr,
    CLAMPED: tl.constexpr,
    SWIZZLED: tl.constexpr,
    STRADDLES: tl.constexpr,
    WIDE: tl.constexpr,
    PERSISTENT: tl.constexpr,
    STAGES: tl.constexpr,
    DEPENDENT_LAUNCH: tl.constexpr,
) -> None:
    if DEPENDENT_LAUNCH:
        await_previous_kernel()
    outputs = (row_codes, row_scales, column_codes, column_scales)
    across = (tiles_n, reciprocal, shift)
    if PERSISTENT:
        for tile in tl.range(tl.program_id(0), tiles, tl.num_programs(0), num_stages=STAGES):
            _run_tile(
                x, grad, outputs, tile, across, M, H, BLOCK_M, BLOCK_N, RUN,
                CLAMPED, SWIZZLED, STRADDLES, WIDE,
            )  # fmt: skip
    else:
        _run_tile(
            x, grad, outputs, tl.program_id(0), across, M, H, BLOCK_M, BLOCK_N, RUN,
            CLAMPED, SWIZZLED, STRADDLES, WIDE,
        )  # fmt: skip
