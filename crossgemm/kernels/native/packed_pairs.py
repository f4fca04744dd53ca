"""The K step for packed weights, with PTX's two-at-once arithmetic spelled out.

From the portable source, the compiler takes each pair of weights apart and puts it back together,
which costs more instructions than the arithmetic.
"""

import triton
import triton.language as tl

from crossgemm.kernels.dequant import as_floats, spread, unpack_weights


@triton.jit
def _by_pair(tile: tl.tensor, pairs: tl.tensor) -> tl.tensor:
    return spread(tile, pairs.shape[1])[:, :, None, None]


@triton.jit
def _multiply(pairs: tl.tensor, factor: tl.tensor) -> tl.tensor:
    TYPE: tl.constexpr = "f16x2" if factor.dtype == tl.float16 else "bf16x2"
    return tl.inline_asm_elementwise(
        "{.reg .b32 f; mov.b32 f, {$2, $2}; mul.rn." + TYPE + " $0, $1, f;}",
        "=r,r,h", [pairs, _by_pair(factor, pairs)], tl.uint32, is_pure=True, pack=1,
    )  # fmt: skip


@triton.jit
def _multiply_add(pairs: tl.tensor, factor: tl.tensor, term: tl.tensor) -> tl.tensor:
    TYPE: tl.constexpr = "f16x2" if factor.dtype == tl.float16 else "bf16x2"
    return tl.inline_asm_elementwise(
        "{.reg .b32 f, t; mov.b32 f, {$2, $2}; mov.b32 t, {$3, $3};"
        "fma.rn." + TYPE + " $0, $1, f, t;}",
        "=r,r,h,h", [pairs, _by_pair(factor, pairs), _by_pair(term, pairs)], tl.uint32,
        is_pure=True, pack=1,
    )  # fmt: skip


@triton.jit
def _rescale(pairs: tl.tensor, gain: tl.tensor, offset: tl.tensor, scale: tl.tensor) -> tl.tensor:
    if offset is None:
        pairs = _multiply(pairs, gain)
    else:
        pairs = _multiply_add(pairs, gain, offset)
    if scale is not None:
        pairs = _multiply(pairs, scale)
    return as_floats(pairs, gain.dtype)


@triton.jit
def multiply_packed_pairs(
    words: tl.tensor,
    activations: tl.tensor,
    acc: tl.tensor,
    scales: tl.tuple,
    position: tl.tuple,
    FORM: tl.constexpr,
) -> tl.tensor:
    weights = unpack_weights(words, scales, position, FORM, _rescale, activations.dtype)
    return tl.dot(weights, activations, acc)
