"""Rounds a matrix to FP8 or int8, in units of each block's largest magnitude.

The codes and scales are those of ops/quantize.py's formulas on a GPU, bit for bit. A matrix
argument is a tuple of its pointer and its strides: of experts, of rows, and along K.
"""

import triton
import triton.language as tl

from crossgemm.kernels.dependent_launch import await_previous_kernel

_KEEP_NAN = tl.constexpr(tl.PropagateNan.ALL)
_ROUNDER = tl.constexpr(1.5 * 2.0**23)  # a sum with this has the nearest integer in its low bits


@triton.jit
def _addresses(
    matrix: tl.tuple, expert: tl.tensor, rows: tl.tensor, columns: tl.tensor
) -> tl.tensor:
    starts = tl.cast(expert, tl.int64) * matrix[1] + rows.to(tl.int64) * matrix[2]
    return matrix[0] + (starts[:, None] + columns.to(tl.int64)[None, :] * matrix[3])


@triton.jit
def _inside(rows: tl.tensor, columns: tl.tensor, M: tl.tensor, K: tl.tensor) -> tl.tensor:
    return (rows < M)[:, None] & (columns < K)[None, :]


@triton.jit
def _magnitudes(values: tl.tensor) -> tl.tensor:
    """As integers, which order as the floats do, but with NaN above infinity."""
    return values.to(tl.float32).to(tl.int32, bitcast=True) & 0x7FFFFFFF


@triton.jit
def _divided(values: tl.tensor, scales: tl.tensor) -> tl.tensor:
    """The correctly rounded quotient, at one real division a scale.

    A product with the reciprocal is corrected by its exact remainder (Markstein, 1990). Both sides
    first move to where nothing underflows. The signs are so placed that −0 stays −0.
    """
    scales = tl.where(scales == 0, 1.0, scales)
    shift = tl.where(scales < 2.0**-60, 2.0**90, tl.where(scales > 2.0**60, 2.0**-90, 1.0))
    values, scales = values * shift, scales * shift
    reciprocals = tl.div_rn(tl.full(scales.shape, 1.0, tl.float32), scales)
    scales = tl.where(reciprocals == 0, 0.0, scales)  # or infinity would meet a quotient of zero
    quotients = values * reciprocals
    scales = tl.broadcast_to(scales, values.shape)
    excess = tl.fma(quotients, scales, values * -1.0)
    return tl.fma(excess, tl.broadcast_to(reciprocals * -1.0, values.shape), quotients)


@triton.jit
def _quantize(
    values: tl.tensor,
    peaks: tl.tensor,
    CODE: tl.constexpr,
    LARGEST: tl.constexpr,
    POWERS_OF_TWO: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor]:
    """Codes and scales, given the `_magnitudes` of the peaks, which broadcast over the values."""
    # On a GPU, torch divides by a Python number in this way.
    scales = peaks.to(tl.float32, bitcast=True) * (1.0 / LARGEST)
    if POWERS_OF_TWO:
        bits = scales.to(tl.int32, bitcast=True)  # 2^-127 is bit 22
        exponents = tl.where(bits > 1 << 22, tl.minimum((bits + 0x7FFFFF) >> 23, 254), 0)
        inverses = tl.maximum((254 - exponents) << 23, 1 << 22).to(tl.float32, bitcast=True)
        units = values.to(tl.float32) * tl.where(scales == scales, inverses, scales)
        scales = tl.where(scales == scales, exponents, 255).to(tl.uint8)
    else:
        units = _divided(values.to(tl.float32), scales)
    units = tl.clamp(units, -LARGEST, LARGEST, _KEEP_NAN)
    if tl.int8 == CODE:
        units = (tl.where(units == units, units, 0.0) + _ROUNDER).to(tl.int32, bitcast=True)
    return units.to(CODE), scales


@triton.jit(do_not_specialize=["M", "tiles_m", "tiles_k"])
def quantize_kernel(
    x: tl.tuple,
    codes: tl.tuple,
    scales: tl.tuple,
    peaks_ptr: tl.tensor,
    M: tl.tensor,
    K: tl.tensor,
    tiles_m: tl.tensor,
    tiles_k: tl.tensor,
    BLOCK_M: tl.constexpr,
    BLOCK_K: tl.constexpr,
    SHARED_M: tl.constexpr,
    SHARED_K: tl.constexpr,
    PEAKS: tl.constexpr,
    LARGEST: tl.constexpr,
    DEPENDENT_LAUNCH: tl.constexpr,
) -> None:
    """A program reads one tile, once. SHARED_M rows by SHARED_K columns of it share a scale.

    With `peaks_ptr`, the one scale comes from what peaks_kernel left there.
    """
    if DEPENDENT_LAUNCH:
        await_previous_kernel()
    band, across = tl.program_id(0) // tiles_k, tl.program_id(0) % tiles_k
    expert, down = band // tiles_m, band % tiles_m
    rows = down * BLOCK_M + tl.arange(0, BLOCK_M)
    columns = across * BLOCK_K + tl.arange(0, BLOCK_K)
    inside = _inside(rows, columns, M, K)
    values = tl.load(_addresses(x, expert, rows, columns), inside, 0.0)

    GROUPS: tl.constexpr = BLOCK_K // SHARED_K
    values = values.reshape(BLOCK_M, GROUPS, SHARED_K)
    if peaks_ptr is not None:
        peaks = tl.full((1, 1), 0, tl.int32) + tl.max(tl.load(peaks_ptr + tl.arange(0, PEAKS)))
    else:
        peaks = tl.max(_magnitudes(values), 2)
        if SHARED_M > 1:
            peaks = tl.max(peaks, 0, keep_dims=True)
    CODE: tl.constexpr = codes[0].dtype.element_ty
    POWERS_OF_TWO: tl.constexpr = scales[0].dtype.element_ty == tl.uint8
    units, found = _quantize(values, peaks[:, :, None], CODE, LARGEST, POWERS_OF_TWO)
    tl.store(_addresses(codes, expert, rows, columns), units.reshape(BLOCK_M, BLOCK_K), inside)

    lines = down * (BLOCK_M // SHARED_M) + tl.arange(0, BLOCK_M // SHARED_M)
    groups = across * GROUPS + tl.arange(0, GROUPS)
    wanted = _inside(lines * SHARED_M, groups * SHARED_K, M, K)
    if peaks_ptr is not None:
        wanted = _inside(lines, groups, 1, 1)
    tl.store(_addresses(scales, expert, lines, groups), found.reshape(peaks.shape), wanted)


@triton.jit(do_not_specialize=["M", "tiles", "tiles_k"])
def peaks_kernel(
    x: tl.tuple,
    peaks_ptr: tl.tensor,
    M: tl.tensor,
    K: tl.tensor,
    tiles: tl.tensor,
    tiles_k: tl.tensor,
    BLOCK_M: tl.constexpr,
    BLOCK_K: tl.constexpr,
    DEPENDENT_LAUNCH: tl.constexpr,
) -> None:
    """Each program's largest magnitude. It ends at the first tiles, which then are in cache."""
    if DEPENDENT_LAUNCH:
        await_previous_kernel()
    peaks = tl.zeros((BLOCK_M, BLOCK_K), tl.int32)
    for step in range(tl.program_id(0), tiles, tl.num_programs(0)):
        tile = tiles - 1 - step
        rows = tile // tiles_k * BLOCK_M + tl.arange(0, BLOCK_M)
        columns = tile % tiles_k * BLOCK_K + tl.arange(0, BLOCK_K)
        values = tl.load(_addresses(x, 0, rows, columns), _inside(rows, columns, M, K), 0.0)
        peaks = tl.maximum(peaks, _magnitudes(values))
    tl.store(peaks_ptr + tl.program_id(0), tl.max(peaks))


@triton.jit
def long_rows_kernel(
    x: tl.tuple,
    codes: tl.tuple,
    scales: tl.tuple,
    K: tl.tensor,
    BLOCK_K: tl.constexpr,
    LARGEST: tl.constexpr,
    DEPENDENT_LAUNCH: tl.constexpr,
) -> None:
    """For a row with one scale that registers cannot hold. Its second reading comes from cache."""
    if DEPENDENT_LAUNCH:
        await_previous_kernel()
    row, zero = tl.program_id(0) + tl.arange(0, 1), tl.arange(0, 1)
    magnitudes = tl.zeros((1, BLOCK_K), tl.int32)
    for start in range(0, K, BLOCK_K):
        columns = start + tl.arange(0, BLOCK_K)
        values = tl.load(_addresses(x, 0, row, columns), (columns < K)[None, :], 0.0)
        magnitudes = tl.maximum(magnitudes, _magnitudes(values))
    peak = tl.max(magnitudes, 1, keep_dims=True)
    for start in range(0, K, BLOCK_K):
        columns = start + tl.arange(0, BLOCK_K)
        inside = (columns < K)[None, :]
        source = _addresses(x, 0, row, columns)
        values = tl.load(source, inside, 0.0, eviction_policy="evict_first")
        units, scale = _quantize(values, peak, codes[0].dtype.element_ty, LARGEST, False)
        tl.store(_addresses(codes, 0, row, columns), units, inside)
        if start == 0:
            tl.store(_addresses(scales, 0, row, zero), scale)
