"""The K step for packed weights, which become the matrix unit's A operand in registers.

Four 32-bit words hold a run of 32 four-bit or 16 eight-bit codes. Field i of their 16-bit half j
is the run's code 8i + j. One shift and mask of a word then yields two neighbouring codes, and
NVIDIA's matrix instructions want just those pairs in one thread, so no code changes thread.

No code is converted either. Its bits are read as a 16-bit float, which is the right value times a
tiny power of two, and the multiplication by its scale makes up for that.
"""

import triton
import triton.language as tl

from crossgemm.kernels.access import Extent, load_tile
from crossgemm.kernels.block_scaled import Position, Scales, line_scales

BOTH_HALVES = tl.constexpr(0x10001)


def deferred_bits(packed_type: str, dtype: str) -> int:
    """How much of that power of two is left to the fp32 sum, since a scale could not hold it."""
    if dtype == "bfloat16":
        return 32
    return 9 if packed_type == "int8" else 0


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
    if dtype == tl.float16:  # no fp16 gain brings the codes past an eighth of their values
        offset, scale = zero * _two_to(-3, dtype, -1), scale * _two_to(3, dtype)
        weights = RESCALE(_subnormals(words, 4, 6), _two_to(15, dtype), offset, scale)
    else:
        gain, offset = _two_to(133 - DEFERRED, dtype), zero * _two_to(-DEFERRED, dtype, -1)
        if given_zero is None:  # 8 × scale is exact, so one multiply-add does it all
            weights = RESCALE(_subnormals(words, 4, 0), scale * gain, scale * offset, None)
        else:
            weights = RESCALE(_subnormals(words, 4, 0), gain, offset, scale)
    return weights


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

    RESCALE(pairs, gain, offset, scale) is (value × gain + offset) × scale, less any None.
    """
    DEFERRED: tl.constexpr = MAINLOOP.deferred_bits
    if MAINLOOP.packed_type == "int8":  # stored with 128 added; the epilogue has the scales
        gain = _two_to(dtype.exponent_bias + dtype.fp_mantissa_width - 1 - DEFERRED, dtype)
        weights = RESCALE(_subnormals(words, 8, 0), gain, _two_to(7 - DEFERRED, dtype, -1), None)
    elif MAINLOOP.packed_type == "uint4":
        weights = _int4_weights(words, scale, zero, DEFERRED, RESCALE)
    elif MAINLOOP.packed_type == "float8_e4m3fn":
        gain = scale * _two_to(dtype.exponent_bias - 7 - DEFERRED, tl.float32)
        weights = RESCALE(_minifloats(words, 8, 3, dtype), gain.to(dtype), None, None)
    elif dtype == tl.float16:
        power = (scale.to(tl.uint32) << 23).to(tl.float32, bitcast=True).to(dtype)
        weights = RESCALE(_minifloats(words, 4, 1, dtype), _two_to(14, dtype), None, power)
    else:
        gain = ((scale.to(tl.uint16) + (126 - DEFERRED)) << 7).to(dtype, bitcast=True)
        weights = RESCALE(_minifloats(words, 4, 1, dtype), gain, None, None)
    return weights


@triton.jit
def as_floats(pairs: tl.tensor, dtype: tl.constexpr) -> tl.tensor:
    """Reads each word as two 16-bit floats, giving [rows, K]."""
    halves = tl.join(pairs.to(tl.uint16), (pairs >> 16).to(tl.uint16))
    return halves.reshape(pairs.shape[0], halves.numel // pairs.shape[0]).to(dtype, bitcast=True)


@triton.jit
def spread(tile: tl.tensor, COLUMNS: tl.constexpr) -> tl.tensor:
    """Repeats each group's value of a [rows, groups] tile. A scalar stays as it is."""
    if len(tile.shape) == 2:
        ROWS: tl.constexpr = tile.shape[0]
        GROUPS: tl.constexpr = tile.shape[1]
        tile = tile.reshape(ROWS, GROUPS, 1).broadcast_to(ROWS, GROUPS, COLUMNS // GROUPS)
        tile = tile.reshape(ROWS, COLUMNS)
    return tile


@triton.jit
def _rescale(pairs: tl.tensor, gain: tl.tensor, offset: tl.tensor, scale: tl.tensor) -> tl.tensor:
    values = as_floats(pairs, gain.dtype)
    K: tl.constexpr = values.shape[1]
    if offset is None:
        values *= spread(gain, K)
    else:
        values = tl.fma(values, spread(gain, K), spread(offset, K))
    if scale is not None:
        values *= spread(scale, K)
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
