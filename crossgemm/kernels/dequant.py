"""The K step for packed weights, which become the matrix unit's A operand in registers.

Four 32-bit words hold a run of 32 four-bit or 16 eight-bit codes. Field i of their 16-bit half j
is the run's code 8i + j. One shift and mask of a word then yields two neighbouring codes, and
NVIDIA's matrix instructions want just those pairs in one thread, so no code changes thread.

No code is converted either. Its bits are read as a 16-bit float, which is the right value times a
tiny power of two, and the multiplication by its scale makes up for that.

NVFP4's scales lie four to a word, each as the exponent and first three mantissa bits of its fp16
form. That has no subnormals, so a shift and an add make it either 16-bit type. The add spoils a
scale of zero, whose codes are therefore stored as zeros.
"""

import triton
import triton.language as tl

from crossgemm.kernels.access import Extent, load_tile
from crossgemm.kernels.block_scaled import Position, Scales, line_scales, spread
from crossgemm.specs import Problem

BOTH_HALVES = tl.constexpr(0x10001)


def deferred_bits(problem: Problem) -> int:
    """How much of that power of two is left to the fp32 sum, since a scale could not hold it.

    Tiny weights would underflow if any were, so they pay for a second multiplication instead.
    """
    if not problem.is_packed or problem.tiny_scales:
        return 0
    if problem.a_dtype == "bfloat16":
        return 32
    if problem.format.has_tensor_scale:
        return 7
    return 9 if problem.b_dtype == "int8" else 0


@triton.jit
def _two_to(EXPONENT: tl.constexpr, dtype: tl.constexpr, SIGN: tl.constexpr = 1) -> tl.tensor:
    return tl.cast(SIGN * 2.0**EXPONENT, dtype)


@triton.jit
def _fields(words: tl.tensor, BITS: tl.constexpr) -> tl.tensor:
    """Each word once for each field, shifted to put that field lowest, in the order of K."""
    # Shifting by a tl.arange would be shorter, but Triton then moves the tile between threads.
    word = words.to(tl.uint32, bitcast=True)
    fields = tl.join(word, word >> 8)
    if BITS == 4:
        fields = tl.join(fields, fields >> 4)
    return fields.reshape(words.shape[0], words.shape[1] // 4, 4, 16 // BITS).permute(0, 1, 3, 2)


@triton.jit
def _subnormals(words: tl.tensor, BITS: tl.constexpr, SHIFT: tl.constexpr) -> tl.tensor:
    """code × 2^SHIFT × the type's smallest value, which is 2^−133 in bf16 and 2^−24 in fp16."""
    return (_fields(words, BITS) & (((1 << BITS) - 1) * BOTH_HALVES)) << SHIFT


@triton.jit
def _minifloats(
    words: tl.tensor, BITS: tl.constexpr, MANTISSA: tl.constexpr, dtype: tl.constexpr
) -> tl.tensor:
    """The sign, exponent and mantissa bits in their places, under the wider type's bias."""
    fields = _fields(words, BITS)
    magnitudes = fields & (((1 << (BITS - 1)) - 1) * BOTH_HALVES)
    signs = (fields << (16 - BITS)) & (0x8000 * BOTH_HALVES)
    return (magnitudes << (dtype.fp_mantissa_width - MANTISSA)) | signs


@triton.jit
def _int4_weights(
    words: tl.tensor,
    scale: tl.tensor,
    given_zero: tl.tensor,
    DEFERRED: tl.constexpr,
    RESCALE: tl.constexpr,
) -> tl.tensor:
    dtype: tl.constexpr = scale.dtype
    zero = _two_to(3, dtype) if given_zero is None else given_zero
    if DEFERRED == 0:  # the largest gain brings the codes only to an eighth of their values
        offset, scale = zero * _two_to(-3, dtype, -1), scale * _two_to(3, dtype)
        pairs = _subnormals(words, 4, dtype.fp_mantissa_width - 4)
        weights = RESCALE(pairs, _two_to(dtype.exponent_bias, dtype), offset, (scale,))
    else:
        gain, offset = _two_to(133 - DEFERRED, dtype), zero * _two_to(-DEFERRED, dtype, -1)
        if given_zero is None:  # 8 × scale is exact, so one multiply-add does it all
            weights = RESCALE(_subnormals(words, 4, 0), scale * gain, scale * offset, ())
        else:
            weights = RESCALE(_subnormals(words, 4, 0), gain, offset, (scale,))
    return weights


@triton.jit
def _times_any_scale(
    pairs: tl.tensor,
    scale: tl.tensor,
    CODE_BIAS: tl.constexpr,
    RESCALE: tl.constexpr,
    dtype: tl.constexpr,
) -> tl.tensor:
    """Minifloats times an fp32 scale, which with the gap in bias may be too large for `dtype`.

    The factor is split so that each part fits, and all but one are powers of two.
    """
    BIAS: tl.constexpr = dtype.exponent_bias
    is_large = tl.abs(scale) > _two_to(CODE_BIAS, tl.float32)
    first = tl.where(is_large, _two_to(BIAS, tl.float32), 1.0).to(dtype)
    rest = scale * tl.where(
        is_large, _two_to(-CODE_BIAS, tl.float32), _two_to(BIAS - CODE_BIAS, tl.float32)
    )
    if dtype == tl.float16:  # scales go up to 2^24, and two fp16 factors cannot
        is_huge = tl.abs(rest) > 2.0**15
        rest, last = tl.where(is_huge, rest * 2.0**-9, rest), tl.where(is_huge, 2.0**9, 1.0)
        weights = RESCALE(pairs, first, None, (rest.to(dtype), last.to(dtype)))
    else:
        weights = RESCALE(pairs, first, None, (rest.to(dtype),))
    return weights


@triton.jit
def _nvfp4_gains(words: tl.tensor, DEFERRED: tl.constexpr, dtype: tl.constexpr) -> tl.tensor:
    """[rows, groups] scales, times the gap between e2m1's bias and `dtype`'s."""
    fields = tl.join(tl.join(words, words >> 16), tl.join(words >> 8, words >> 24)) & 0xFF
    fields = fields.reshape(words.shape[0], 4 * words.shape[1])
    MANTISSA: tl.constexpr = dtype.fp_mantissa_width
    RAISED: tl.constexpr = (dtype.exponent_bias - 15) + (dtype.exponent_bias - 1) - DEFERRED
    bits = (fields << (MANTISSA - 3)) + (RAISED << MANTISSA)
    return bits.to(tl.uint16).to(dtype, bitcast=True)


@triton.jit
def unpack_weights(
    words: tl.tensor,
    scale: tl.tensor,
    zero: tl.tensor,
    MAINLOOP: tl.constexpr,
    RESCALE: tl.constexpr,
    dtype: tl.constexpr,
) -> tl.tensor:
    """[rows, K] weights, too small by `deferred_bits`. `scale` and `zero` are [rows, groups].

    RESCALE(pairs, gain, offset, factors) is value × gain + offset, times each factor in turn.
    The offset may be None.
    """
    DEFERRED: tl.constexpr = MAINLOOP.deferred_bits
    if MAINLOOP.packed_type == "int8":  # stored with 128 added; the epilogue has the scales
        gain = _two_to(dtype.exponent_bias + dtype.fp_mantissa_width - 1 - DEFERRED, dtype)
        weights = RESCALE(_subnormals(words, 8, 0), gain, _two_to(7 - DEFERRED, dtype, -1), ())
    elif MAINLOOP.packed_type == "uint4":
        weights = _int4_weights(words, scale, zero, DEFERRED, RESCALE)
    elif MAINLOOP.packed_type == "float8_e4m3fn":
        if DEFERRED == 0:
            weights = _times_any_scale(_minifloats(words, 8, 3, dtype), scale, 7, RESCALE, dtype)
        else:
            gain = scale * _two_to(dtype.exponent_bias - 7 - DEFERRED, tl.float32)
            weights = RESCALE(_minifloats(words, 8, 3, dtype), gain.to(dtype), None, ())
    elif scale.dtype == tl.int32:  # e2m1, with words of NVFP4 scales
        gain = _nvfp4_gains(scale, DEFERRED, dtype)
        weights = RESCALE(_minifloats(words, 4, 1, dtype), gain, None, ())
    elif DEFERRED == 0:  # e2m1, with E8M0 scales
        power = tl.maximum(scale.to(tl.int32) << 23, 1 << 22).to(tl.float32, bitcast=True)
        weights = _times_any_scale(_minifloats(words, 4, 1, dtype), power, 1, RESCALE, dtype)
    else:
        gain = ((scale.to(tl.uint16) + (126 - DEFERRED)) << 7).to(dtype, bitcast=True)
        weights = RESCALE(_minifloats(words, 4, 1, dtype), gain, None, ())
    return weights


@triton.jit
def as_floats(pairs: tl.tensor, dtype: tl.constexpr) -> tl.tensor:
    """Reads each word as two 16-bit floats, giving [rows, K]."""
    halves = tl.join(pairs.to(tl.uint16), (pairs >> 16).to(tl.uint16))
    return halves.reshape(pairs.shape[0], halves.numel // pairs.shape[0]).to(dtype, bitcast=True)


@triton.jit
def _rescale(pairs: tl.tensor, gain: tl.tensor, offset: tl.tensor, factors: tl.tuple) -> tl.tensor:
    values = as_floats(pairs, gain.dtype)
    K: tl.constexpr = values.shape[1]
    if offset is None:
        values *= spread(gain, K)
    else:
        values = tl.fma(values, spread(gain, K), spread(offset, K))
    for index in tl.static_range(len(factors)):
        values *= spread(factors[index], K)
    return values


@triton.jit
def _group_tile(
    source: tl.tensor, extent: Extent, position: Position, MAINLOOP: tl.constexpr
) -> tl.tensor:
    batch, row, _, k = position
    if MAINLOOP.a_rows_per_scale > 1:
        groups = k // MAINLOOP.group_size + tl.arange(0, MAINLOOP.groups)[None, :]
        tile = line_scales(
            source,
            extent,
            batch,
            row,
            groups,
            MAINLOOP.block_m,
            MAINLOOP.a_rows_per_scale,
            MAINLOOP.a_batched,
        )
    else:
        tile = load_tile(
            source, extent, batch, row, k // MAINLOOP.group_size, MAINLOOP.block_m, MAINLOOP.groups,
            MAINLOOP.scale_mode, True, MAINLOOP.a_batched, True, MAINLOOP.ragged_k,
        )  # fmt: skip
    return tile


@triton.jit
def multiply_packed(
    words: tl.tensor,
    activations: tl.tensor,
    acc: tl.tensor,
    scales: Scales,
    position: Position,
    MAINLOOP: tl.constexpr,
) -> tl.tensor:
    scale = (
        _group_tile(scales.a, scales.a_extent, position, MAINLOOP)
        if MAINLOOP.group_size > 0
        else None
    )
    zero = (
        _group_tile(scales.zeros, scales.a_extent, position, MAINLOOP)
        if scales.zeros is not None
        else None
    )
    weights = unpack_weights(words, scale, zero, MAINLOOP, _rescale, activations.dtype)
    return tl.dot(weights, activations, acc)
