"""MXFP8 SwiGLU in plain torch: for the rivals to run, and in fp64 with bounds for the gate."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Self

import torch

from crossgemm.kernels.mx_swiglu import CLAMP_ALPHA, CLAMP_LIMIT
from crossgemm.ops.mx_swiglu import BLOCKS, Tensors, output_shapes
from crossgemm.ops.scales import (
    E8M0,
    Block,
    block_count,
    in_blocks,
    rounded_up_exponents,
    swizzled_scales,
    unswizzled_scales,
)
from crossgemm.suite.gate.accuracy import Accuracy, Incorrect, checked_tensors
from crossgemm.suite.gate.quantized_output import ExpectedQuantized
from crossgemm.suite.gate.rounding import FP32_UNIT, Rounding
from crossgemm.wording import counted

SIGMOID_ERROR = 32 * FP32_UNIT  # an approximate exp and reciprocal, and the products around them
ARGUMENT_ERROR = 4 * FP32_UNIT  # exp magnifies the roundings of its argument
FLUSHED = 2.0**-126  # a smaller sigmoid may be taken for zero
INFINITY_BITS = {torch.bfloat16: 0x7F80, torch.float16: 0x7C00}


def plain_formula(
    axes: str, fp8_dtype: torch.dtype, clamped: bool, swizzled: bool
) -> Callable[..., Tensors]:
    """Written so that inductor makes one kernel of the rowwise case, with no intermediate.

    Its scales are bytes, because not every compiler that torch drives knows E8M0.
    """

    def formula(x: torch.Tensor, *grad: torch.Tensor) -> Tensors:
        halves = _halves(clamped, x.float(), *(one.float() for one in grad))
        halves = [half.to(x.dtype) for half in halves]
        out: list[torch.Tensor] = []
        for block in BLOCKS[axes]:
            # Joining da and db comes last, unless a block lies across the two.
            parts = [_joined(halves)] if halves[0].shape[1] % block[1] else halves
            pairs = [_quantized(in_blocks(part, block), fp8_dtype) for part in parts]
            codes, scales = (_joined(both, dim=2) for both in zip(*pairs, strict=True))
            codes = codes.flatten(2).flatten(0, 1)[: len(x), : len(halves) * halves[0].shape[1]]
            scales = scales[:, 0, :, 0]
            if swizzled:
                scales = swizzled_scales(scales if block[0] == 1 else scales.mT)
            out += [codes, scales]
        return tuple(out)

    return formula


@dataclass(frozen=True)
class ExpectedSwiglu:
    """It keeps only the operands, so that the largest cases fit in memory."""

    operands: Tensors
    axes: str
    fp8_dtype: torch.dtype
    clamped: bool
    swizzled: bool

    def allowing(self, extra: Rounding) -> Self:
        return self  # there is no sum, and the activation's rounding is part of the format

    def judge(self, output: object) -> Accuracy:
        x, blocks = self.operands[0], BLOCKS[self.axes]
        shape = len(x), x.shape[1] // 2 * len(self.operands)
        shapes = output_shapes(*shape, self.axes, self.swizzled)
        names, dtypes = ("codes", "scales") * 2, (self.fp8_dtype, E8M0) * 2
        tensors = checked_tensors(output, x.device, *zip(names, shapes, dtypes, strict=False))
        expect = partial(ExpectedQuantized, self._values, shape, x.device)
        verdicts = []
        for block, codes, scales in zip(blocks, tensors[::2], tensors[1::2], strict=True):
            try:
                plain = _without_swizzle(scales, shape, block) if self.swizzled else scales
                verdicts.append(expect(block, self.fp8_dtype, E8M0, x.dtype).judge((codes, plain)))
            except Incorrect as error:
                raise Incorrect(f"{'row' if block[0] == 1 else 'column'}wise {error}") from None
        return Accuracy(*map(max, zip(*verdicts, strict=True)))

    def _values(self, rows: slice) -> tuple[torch.Tensor, torch.Tensor]:
        x, *grad = (operand[rows].double() for operand in self.operands)
        a, z, s, b = _terms(self.clamped, x)
        slip = s * (SIGMOID_ERROR + ARGUMENT_ERROR * (1 - s) * z.abs()) + FLUSHED
        # How much each result moves with the sigmoid.
        gains = [grad[0] * b * (1 + z.abs()), grad[0] * a] if grad else [a * b]
        values = _joined(_halves(self.clamped, x, *grad))
        tolerance = _joined([gain.abs_().mul_(slip) for gain in gains])
        return values, tolerance.masked_fill_(values == 0, 0.0)


def _terms(clamped: bool, x: torch.Tensor) -> Tensors:
    """The activated half, the sigmoid's argument, the sigmoid, and the linear half."""
    a, b = x.tensor_split(2, dim=1)
    if clamped:
        a, b = a.clamp(max=CLAMP_LIMIT), b.clamp(-CLAMP_LIMIT, CLAMP_LIMIT) + 1
    z = a * CLAMP_ALPHA if clamped else a
    return a, z, z.sigmoid(), b


def _halves(clamped: bool, x: torch.Tensor, grad: torch.Tensor | None = None) -> list[torch.Tensor]:
    """[y], or [da, db]."""
    a, z, s, b = _terms(clamped, x)
    if grad is None:
        return [a * s * b]
    da, db = (s + z * s * (1 - s)) * grad * b, a * s * grad
    if not clamped:
        return [da, db]
    a, b = x.tensor_split(2, dim=1)
    return [da.masked_fill(a > CLAMP_LIMIT, 0.0), db.masked_fill(b.abs() > CLAMP_LIMIT, 0.0)]


def _joined(parts: Sequence[torch.Tensor], dim: int = 1) -> torch.Tensor:
    return torch.cat(list(parts), dim) if len(parts) > 1 else parts[0]


def _quantized(blocks: torch.Tensor, dtype: torch.dtype) -> Tensors:
    """Through the values' bits, or inductor would skip their rounding to 16 bits."""

    def as_float(bits: torch.Tensor) -> torch.Tensor:
        return bits.short().view(blocks.dtype).float()

    largest, sizes = torch.finfo(dtype).max, blocks.view(torch.int16).int() & 0x7FFF
    peaks = sizes.masked_fill(sizes > INFINITY_BITS[blocks.dtype], 0).amax((1, 3), keepdim=True)
    exponents = rounded_up_exponents(as_float(peaks) * (1 / largest))
    units = as_float(sizes) * ((254 - exponents) << 23).clamp(min=1 << 22).view(torch.float32)
    codes = units.masked_fill(units > largest, largest).copysign(blocks).to(dtype)
    return codes, exponents.to(torch.uint8)


def _without_swizzle(scales: torch.Tensor, shape: tuple[int, int], block: Block) -> torch.Tensor:
    by_row, counts = block[0] == 1, block_count(shape, block)
    lines, groups = counts if by_row else counts[::-1]
    padded = unswizzled_scales(scales, lines, groups)
    plain = padded[:lines, :groups]
    if stray := int(padded.count_nonzero() - plain.count_nonzero()):
        raise Incorrect(f"scales have {counted(stray, 'nonzero byte')} of padding")
    return (plain if by_row else plain.mT).view(E8M0)
