"""The reference for gated and grouped products. docs/method.md derives the bounds."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import torch

from crossgemm.ops.gated import Half
from crossgemm.ops.packed import decode, from_stored, stored
from crossgemm.specs import SCALE_BLOCK
from crossgemm.suite.gate.accuracy import CHUNK_ELEMENTS, Accuracy, Bounded, least_step, slices
from crossgemm.suite.gate.quantized_output import ExpectedQuantized
from crossgemm.suite.gate.reference import Factor, Sums, multiply
from crossgemm.suite.gate.rounding import Rounding, Summation

STEEPEST_SILU = 1.1  # its slope's bound; that of its curvature is 1/2
EVALUATION_ERROR = 2.0**-15  # of SiLU and the multiplication in fp32
TANH_ERROR = 2.0**-11  # of a sigmoid that is made from the hardware's tanh
SHUT_GATE = -32.0  # below it, SiLU may be taken for zero
NEGLIGIBLE = 2.0**-116  # a smaller result's FP8 scale would be subnormal
QUANTIZERS_FLOORS = 0.0, 1e-4  # under a block's peak: some have none, and DeepGEMM's is 1e-4


@dataclass
class ExpectedSwiglu(Bounded):
    tolerance: torch.Tensor
    whole_tolerance: float
    gate: Sums
    up: Sums

    def allowing(self, extra: Rounding) -> "ExpectedSwiglu":
        return expect_swiglu(self.gate, self.up, self.summation.allowing(extra))

    def slack(self, rows: slice) -> torch.Tensor:
        return self.tolerance[rows]

    def whole_slack(self, norm: float) -> float:
        return self.whole_tolerance


@dataclass(frozen=True)
class ExpectedFp8Swiglu:
    values: ExpectedSwiglu  # before they are quantized
    dtype: torch.dtype

    def allowing(self, extra: Rounding) -> Self:
        values = self.values.allowing(extra)
        if extra.activation:  # SiLU and the product, each rounded
            values.tolerance.add_(values.reference.abs(), alpha=torch.finfo(values.dtype).eps)
        return replace(self, values=values)

    def judge(self, output: object) -> Accuracy:
        reference, tolerance = self.values.reference, self.values.tolerance
        form = reference.shape, reference.device, (1, SCALE_BLOCK), self.dtype, torch.float32
        expected = ExpectedQuantized(lambda rows: (reference[rows], tolerance[rows]), *form)
        if self.values.summation.data == "one term":
            expected = replace(expected, least_peaks=QUANTIZERS_FLOORS)
        return expected.judge(output)


def grouped_sums(
    a: Factor, weight: Half, scales: torch.Tensor | None, ends: Sequence[int], summation: Summation
) -> Sums:
    """In fp64. `weight` is [E,N,K] or one expert's [N,K], and `scales` are its FP8 blocks'."""
    (m, k), n = a.values.shape, weight.shape[-2]
    zeros = torch.zeros((), device=a.values.device).new_zeros
    rows_of = torch.tensor(ends, device=a.values.device)
    experts = torch.bucketize(torch.arange(m, device=rows_of.device), rows_of, right=True)
    sums = Sums(zeros(m, n), zeros(m, 1), zeros(len(ends) + 1, n), experts)
    starts = [0, *ends]
    width = max(1, min(n, CHUNK_ELEMENTS // max(1, k)))
    for some in slices(len(ends) if k else 0, CHUNK_ELEMENTS // max(1, n * k)):
        first, last = starts[some.start], starts[some.stop]
        if first == last:
            continue
        b = _factor(weight, scales, some)
        for columns in slices(n, width):
            right = b.dequantized(columns=columns)
            if summation.cancels:
                sums.column_sizes[some, columns] = right.norm(dim=-2) / math.sqrt(k)
            for part in slices(last - first, CHUNK_ELEMENTS // max(k, width)):
                rows = slice(first + part.start, first + part.stop)
                left = a.dequantized(rows)
                if summation.cancels:
                    sums.row_sizes[rows] = left.norm(dim=-1, keepdim=True)
                cuts = [min(max(end - rows.start, 0), len(left)) for end in ends[some][:-1]]
                runs = zip(left.tensor_split(cuts), right, strict=True)
                sums.values[rows, columns] = torch.cat(
                    [multiply(x, w, summation) for x, w in runs if len(x)]
                )
    return sums


def expect_swiglu(gate: Sums, up: Sums, summation: Summation) -> ExpectedSwiglu:
    """silu(gate) · up, where either sum may first be rounded to 16 bits."""
    limits = torch.finfo(summation.dtype)
    references, tolerances = torch.empty_like(gate.values), torch.empty_like(gate.values)
    unit, floor = limits.eps / 2, least_step(summation.dtype)
    squares = gate.values.new_zeros(2, dtype=torch.float64)
    for rows in gate.row_slices():
        g, v = gate.values[rows], up.values[rows]
        roundings = [one.abs().mul_(unit).add_(floor) for one in (g, v)]
        errors = [
            one.errors(rows, summation).mul_(1 + unit).add_(rounding)
            for one, rounding in zip((gate, up), roundings, strict=True)
        ]
        sigmoid = g.sigmoid()
        silu, slope = g * sigmoid, (1 - sigmoid).mul_(g).add_(1).mul_(sigmoid).abs_()
        reference = silu * v
        # An eager SiLU is rounded too, which may cost a subnormal step.
        evaluation = reference.abs().mul_(EVALUATION_ERROR).add_(v.abs(), alpha=floor)
        from_rounding, tolerance = (
            _carried(silu, slope, v, *pair).mul_(1 + 3 * unit).add_(evaluation)
            for pair in (roundings, errors)
        )
        squares += torch.stack([from_rounding.norm(), (tolerance - from_rounding).norm()]) ** 2
        if summation.data == "one term":
            tolerance = _saturated(g, v, reference, tolerance, floor)
            too_large = torch.stack([g, v, reference]).abs().amax(0) > limits.max / 2
            reference.masked_fill_(too_large, math.inf)  # which the gate leaves unjudged
        references[rows], tolerances[rows] = reference, tolerance
    rounding, summing = squares.sqrt().tolist()
    whole = rounding + summation.averaged_share(gate.values.numel()) * summing
    return ExpectedSwiglu(references, summation, tolerances, whole, gate, up)


def _saturated(
    gate: torch.Tensor,
    up: torch.Tensor,
    reference: torch.Tensor,
    tolerance: torch.Tensor,
    floor: float,
) -> torch.Tensor:
    """The tolerance where SiLU is nearly zero: looser for a fast tanh, and then far tighter."""
    closing = tolerance.addcmul(gate.clamp(max=0), up.abs(), value=-TANH_ERROR)
    shut = reference.abs().mul_(2).add_(up.abs(), alpha=floor)
    return closing.where(gate > SHUT_GATE, shut).add_(NEGLIGIBLE)


def _carried(
    silu: torch.Tensor,
    slope: torch.Tensor,
    up: torch.Tensor,
    gate_error: torch.Tensor,
    up_error: torch.Tensor,
) -> torch.Tensor:
    """The most that silu(gate) · up can move, by the mean value theorem."""
    silu_error = slope.add(gate_error, alpha=0.5).clamp_(max=STEEPEST_SILU).mul_(gate_error)
    return silu_error.mul_(up.abs().add_(up_error)).addcmul_(silu.abs(), up_error)


def _factor(weight: Half, scales: torch.Tensor | None, experts: slice) -> Factor:
    """Some experts' weights as [E,K,N]."""

    def some(stack: torch.Tensor) -> torch.Tensor:
        return stack[experts] if stack.dim() == 3 else stack[None]

    if isinstance(weight, torch.Tensor):
        blocks = None if scales is None else some(scales).mT
        return Factor(some(weight).mT, blocks, (SCALE_BLOCK, SCALE_BLOCK))
    tensors: list[Any] = [None if one is None else some(one) for one in stored(weight)]
    values, scales, block = decode(
        from_stored(weight.format, weight.shape[-2:], weight.group_size, *tensors)
    )
    return Factor(values.mT, scales.mT, block[::-1])
