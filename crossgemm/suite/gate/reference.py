"""The reference product in fp64, and the size that its summing errors are measured against."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import torch

from crossgemm.ops.scales import Block
from crossgemm.suite.gate.accuracy import CHUNK_ELEMENTS, Bounded, row_slices, slices
from crossgemm.suite.gate.rounding import Rounding, Summation

EVERYTHING = slice(None)


class Factor(NamedTuple):
    """An operand that stands for values * scale."""

    values: torch.Tensor
    scale: torch.Tensor | None = None
    block: Block | None = None  # that shares a scale, where the scales do not simply broadcast

    def dequantized(self, rows: slice = EVERYTHING, columns: slice = EVERYTHING) -> torch.Tensor:
        values = self.values[..., rows, columns].to(torch.float64, copy=True)
        if self.scale is None:
            return values
        if self.block:
            down, across = (
                torch.arange(size, device=values.device)[part] // side
                for size, part, side in zip(
                    self.values.shape[-2:], (rows, columns), self.block, strict=True
                )
            )
            return values.mul_(self.scale[..., down, :][..., across])
        return values.mul_(self.scale.expand(self.values.shape)[..., rows, columns])


class Sums(NamedTuple):
    """A product, kept as fp32 or exact int32."""

    values: torch.Tensor
    # Their product is an element's size had its terms not cancelled: ‖row‖ ‖column‖ / √K.
    row_sizes: torch.Tensor  # [..., M, 1]
    column_sizes: torch.Tensor  # [..., 1, N], or with experts [E+1, N], the last of zeros
    experts: torch.Tensor | None = None  # each row's

    def errors(self, rows: slice, summation: Summation) -> torch.Tensor:
        """How far summing may move each element."""
        size = self.values[..., rows, :].abs()
        if summation.cancels:
            columns = self.column_sizes
            columns = columns if self.experts is None else columns[self.experts[rows]]
            size.addcmul_(self.row_sizes[..., rows, :], columns)
        return size.mul_(summation.error)

    def row_slices(self) -> Iterator[slice]:
        return row_slices(self.values)


def product(a: Factor, b: Factor, summation: Summation) -> Sums:
    *batch, m, k = a.values.shape
    n = b.values.shape[-1]
    kept = torch.float32 if summation.dtype.is_floating_point else torch.int32
    values = a.values.new_zeros((*batch, m, n), dtype=kept)
    sizes = (values.new_zeros((*batch, *shape), dtype=torch.float32) for shape in ((m, 1), (1, n)))
    sums = Sums(values, *sizes)
    elements = CHUNK_ELEMENTS // math.prod(batch)
    width = min(n, elements // max(1, k)) or 1
    for columns in slices(n if k else 0, width):
        right = b.dequantized(columns=columns)
        if summation.cancels:
            sums.column_sizes[..., columns] = right.norm(dim=-2, keepdim=True) / math.sqrt(k)
        for rows in slices(m, elements // max(k, width)):
            left = a.dequantized(rows)
            if summation.cancels:
                sums.row_sizes[..., rows, :] = left.norm(dim=-1, keepdim=True)
            values[..., rows, columns] = multiply(left, right, summation)
    return sums


def multiply(left: torch.Tensor, right: torch.Tensor, summation: Summation) -> torch.Tensor:
    if summation.data != "one term":
        return left @ right
    place = left.abs().argmax(-1, keepdim=True)
    return right.take_along_dim(place, -2).mul_(left.take_along_dim(place, -1))


@dataclass
class Expected(Bounded):
    """A plain or grouped product."""

    sums: Sums

    @classmethod
    def of(cls, sums: Sums, summation: Summation) -> Self:
        return cls(sums.values, summation, sums)

    def allowing(self, extra: Rounding) -> Self:
        # The vendor's fast mode errs less wherever it happens to split K.
        library_error = None if extra.fast_accum else self.library_error
        return replace(self, summation=self.summation.allowing(extra), library_error=library_error)

    def slack(self, rows: slice) -> torch.Tensor:
        return self.sums.errors(rows, self.summation)

    def whole_slack(self, norm: float) -> float:
        return self.summation.averaged_share(self.reference.numel()) * norm

    def rounded_size(self, reference: torch.Tensor) -> torch.Tensor:
        if self.summation.data != "one term":
            return reference.abs()
        return reference.abs().mul_(reference.to(self.dtype) != reference)  # else nothing rounds
