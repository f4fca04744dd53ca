"""SwiGLU or its gradient, quantized to MXFP8 in one pass. docs/mxfp8-swiglu.md defines it."""

from typing import NamedTuple

import triton
import triton.language as tl

from crossgemm.kernels.access import Strided, swizzled_offsets
from crossgemm.kernels.dependent_launch import await_previous_kernel
from crossgemm.specs import MX_BLOCK

CLAMP_LIMIT, CLAMP_ALPHA = 7.0, 1.702  # of the clamped form, as gpt-oss has them

_BLOCK = tl.constexpr(MX_BLOCK)
_LIMIT, _ALPHA = tl.constexpr(CLAMP_LIMIT), tl.constexpr(CLAMP_ALPHA)
_LOG2_E = tl.constexpr(1.4426950408889634)
_KEEP_NAN = tl.constexpr(tl.PropagateNan.ALL)


class Outputs(NamedTuple):
    """None for an axis that is not wanted.

    Swizzled scales are flat: their row stride holds a line's groups, padding included.
    """

    row_codes: Strided
    row_scales: Strided
    column_codes: Strided
    column_scales: Strided


class Corner(NamedTuple):
    row: tl.tensor
    column: tl.tensor


class Divisor(NamedTuple):
    """n // value is (n * reciprocal) >> shift."""

    value: tl.tensor
    reciprocal: tl.tensor
    shift: tl.tensor


@triton.jit
def _addresses(matrix: Strided, rows: tl.tensor, columns: tl.tensor) -> tl.tensor:
    return matrix.pointer + (
        rows[:, None] * matrix.row_stride + columns[None, :] * matrix.column_stride
    )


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
def _store_tile(
    values: tl.tensor,
    outputs: Outputs,
    corner: Corner,
    ends: Corner,
    scaled_ends: Corner,
    RUN: tl.constexpr,
    SWIZZLED: tl.constexpr,
) -> None:
    """Codes are stored up to the row and column `ends`, and their scales up to `scaled_ends`."""
    BLOCK_M: tl.constexpr = values.shape[0]
    BLOCK_N: tl.constexpr = values.shape[1]
    row_codes, row_scales, column_codes, column_scales = outputs
    rows = corner.row + tl.arange(0, BLOCK_M)
    # Triton gives the loads the store's run of elements a thread, so that no code changes hands.
    columns = tl.max_contiguous(corner.column + tl.arange(0, BLOCK_N), RUN)
    inside = (rows < ends.row)[:, None] & (columns < ends.column)[None, :]
    if row_codes is not None:
        blocks = values.reshape(BLOCK_M, BLOCK_N // _BLOCK, _BLOCK)
        codes, scales = _quantize(blocks, 2, row_codes.pointer.dtype.element_ty)
        tl.store(_addresses(row_codes, rows, columns), codes.reshape(BLOCK_M, BLOCK_N), inside)
        groups = corner.column // _BLOCK + tl.arange(0, BLOCK_N // _BLOCK)
        if SWIZZLED:
            places = swizzled_offsets(rows[:, None], groups[None, :], row_scales.row_stride)
            target = row_scales.pointer + places * row_scales.column_stride
        else:
            target = _addresses(row_scales, rows, groups)
        wanted = (rows < scaled_ends.row)[:, None] & (groups * _BLOCK < scaled_ends.column)[None, :]
        tl.store(target, scales, wanted)
    if column_codes is not None:
        blocks = values.reshape(BLOCK_M // _BLOCK, _BLOCK, BLOCK_N)
        codes, scales = _quantize(blocks, 1, column_codes.pointer.dtype.element_ty)
        tl.store(_addresses(column_codes, rows, columns), codes.reshape(BLOCK_M, BLOCK_N), inside)
        groups = corner.row // _BLOCK + tl.arange(0, BLOCK_M // _BLOCK)
        if SWIZZLED:
            places = swizzled_offsets(columns[None, :], groups[:, None], column_scales.row_stride)
            target = column_scales.pointer + places * column_scales.column_stride
        else:
            target = _addresses(column_scales, groups, columns)
        wanted = (groups * _BLOCK < scaled_ends.row)[:, None] & (columns < scaled_ends.column)[
            None, :
        ]
        tl.store(target, scales, wanted)


@triton.jit
def _run_tile(
    x: Strided,
    grad: Strided,
    outputs: Outputs,
    tile: tl.tensor,
    tiles_n: Divisor,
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
    TYPE: tl.constexpr = x.pointer.dtype.element_ty
    # tile // tiles_n. A real division would delay every program's first load.
    down = ((tl.cast(tile, tl.int64) * tiles_n.reciprocal) >> tiles_n.shift).to(INDEX)
    row, column = down * BLOCK_M, (tile - down * tiles_n.value) * BLOCK_N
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
    scaled_ends = Corner(M, width)
    if SWIZZLED:
        scaled_ends = Corner(tl.cdiv(M, 128) * 128, tl.cdiv(width, 128) * 128)
    if STRADDLES:
        values = tl.where(is_da[None, :], da, values)
    elif grad is not None:
        corner = Corner(row, column)
        _store_tile(
            da.to(TYPE), outputs, corner, Corner(M, H), Corner(scaled_ends.row, H), RUN, SWIZZLED
        )
        column += H
    corner = Corner(row, column)
    _store_tile(values.to(TYPE), outputs, corner, Corner(M, width), scaled_ends, RUN, SWIZZLED)


@triton.jit(do_not_specialize=["M", "tiles", "tiles_n", "reciprocal", "shift"])
def mx_swiglu_kernel(
    x: Strided,
    grad: Strided,
    row_codes: Strided,
    row_scales: Strided,
    column_codes: Strided,
    column_scales: Strided,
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
    outputs = Outputs(row_codes, row_scales, column_codes, column_scales)
    across = Divisor(tiles_n, reciprocal, shift)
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
