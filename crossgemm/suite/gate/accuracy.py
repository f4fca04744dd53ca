"""The reference product and the bounds around it. docs/method.md derives the bounds."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import torch

from crossgemm.ops.problem import dtype_name
from crossgemm.ops.scales import Block
from crossgemm.suite.gate.rounding import Rounding, Summation

CHUNK_ELEMENTS = 1 << 25  # keeps fp64 temporaries near 256 MB each
LIBRARY_MARGIN = 2.0
EVERYTHING = slice(None)


class Incorrect(Exception):
    """A provider failed the gate. The message says where and by how much."""


class Accuracy(NamedTuple):
    error: float  # ‖output − reference‖ / ‖reference‖
    bound_used: float


class Factor(NamedTuple):
    """An operand that stands for values * scale."""

    values: torch.Tensor
    scale: torch.Tensor | None = None
    block: Block | None = None  # that shares a scale, where the scales do not simply broadcast

    def dequantized(self, rows: slice = EVERYTHING, columns: slice = EVERYTHING) -> torch.Tensor:
        values = self.values[..., rows, columns].double()
        if self.scale is None:
            return values
        if self.block:
            down, across = (
                torch.arange(size, device=values.device)[part] // side
                for size, part, side in zip(
                    self.values.shape[-2:], (rows, columns), self.block, strict=True
                )
            )
            return values * self.scale[..., down, :][..., across]
        return values * self.scale.expand(self.values.shape)[..., rows, columns]


@dataclass
class Bounded(ABC):
    """What one output must be: the reference, but for its own rounding and some slack."""

    reference: torch.Tensor  # the fp64 result, kept as fp32 or exact int32
    dtype: torch.dtype
    library_error: float | None = field(default=None, kw_only=True)

    @abstractmethod
    def slack(self, rows: slice) -> torch.Tensor:
        """How far each element may be off before it is rounded to the output's type."""

    @abstractmethod
    def whole_slack(self, norm: float) -> float:
        """The same for the whole output, given the norm of its elements' slack."""

    def judge(self, output: object) -> Accuracy:
        """Raises Incorrect unless `output` is inside every bound."""
        output = self._checked_form(output)
        if not self.dtype.is_floating_point or not output.numel():
            return self._judge_exactly(output)
        limits = torch.finfo(self.dtype)
        unit, floor = limits.eps / 2, limits.smallest_normal * limits.eps
        worst, squares = 0.0, [0.0, 0.0, 0.0]
        for rows in self._row_slices():
            reference = self.reference[..., rows, :]
            difference = (output[..., rows, :].float() - reference).abs_()
            slack = self.slack(rows)
            bound = reference.abs().mul_(2 * unit).add_(floor).add_(slack)
            used = difference / bound
            most, *norms = torch.stack(
                [used.max(), difference.norm(), reference.norm(), slack.norm()]
            ).tolist()
            if not most <= 1:
                raise self._wrong_elements(output, rows, used.nan_to_num_(math.inf), bound)
            worst = max(worst, most)
            squares = [total + norm**2 for total, norm in zip(squares, norms, strict=True)]
        return self._judge_whole(worst, unit, floor, *map(math.sqrt, squares))

    def distance(self, other: torch.Tensor) -> float:
        """‖other − reference‖ / ‖reference‖."""
        difference = size = 0.0
        for rows in self._row_slices():
            reference = self.reference[..., rows, :].float()
            difference += float((other[..., rows, :].float() - reference).norm()) ** 2
            size += float(reference.norm()) ** 2
        return math.sqrt(difference / size) if size else 0.0

    def _judge_whole(
        self, worst: float, unit: float, floor: float, error: float, norm: float, slack: float
    ) -> Accuracy:
        root = math.sqrt(self.reference.numel())
        rounding = unit * norm + floor * root
        bound, source = rounding + self.whole_slack(slack), "the bound"
        if self.library_error is not None:
            library = rounding + LIBRARY_MARGIN * self.library_error * norm
            library += slack / root
            if library < bound:
                bound = library
                source = f"the library's fast mode errs {self.library_error:.2e}, so the bound"
        scale = norm or 1.0
        if error > bound:
            raise Incorrect(
                f"the whole output errs by {error / scale:.2e} of its size; "
                f"{source} is {bound / scale:.2e}"
            )
        return Accuracy(error / scale, max(worst, error / bound))

    def _judge_exactly(self, output: torch.Tensor) -> Accuracy:
        for rows in self._row_slices():
            found, reference = output[..., rows, :], self.reference[..., rows, :]
            if not torch.equal(found, reference):
                excess = (found.double() - reference).abs() * 2
                raise self._wrong_elements(output, rows, excess, torch.zeros_like(found))
        return Accuracy(0.0, 0.0)

    def _checked_form(self, output: object) -> torch.Tensor:
        reference = self.reference
        if not isinstance(output, torch.Tensor):
            raise Incorrect(f"returned {type(output).__name__}, not a tensor")
        wanted = (list(reference.shape), dtype_name(self.dtype), str(reference.device))
        found = (list(output.shape), dtype_name(output.dtype), str(output.device))
        if found != wanted:
            raise Incorrect("returned {} {} on {}; expected {} {} on {}".format(*found, *wanted))
        return output.detach()

    def _wrong_elements(
        self, output: torch.Tensor, rows: slice, used: torch.Tensor, bound: torch.Tensor
    ) -> Incorrect:
        local = [int(index) for index in torch.unravel_index(used.argmax(), used.shape)]
        where = [*local[:-2], local[-2] + rows.start, local[-1]]
        found, wanted = output[tuple(where)].item(), self.reference[tuple(where)].item()
        digits = ".6g" if self.dtype.is_floating_point else "d"
        return Incorrect(
            f"element {where} is {found:{digits}}{' (never written?)' if math.isnan(found) else ''}"
            f", expected {wanted:{digits}} ± {bound[tuple(local)].item():.2g}; "
            f"{int((used > 1).sum())} of {used.numel()} elements in rows "
            f"{rows.start} to {rows.stop - 1} are out of bounds"
        )

    def _row_slices(self) -> Iterator[slice]:
        *batch, m, n = self.reference.shape
        return slices(m, CHUNK_ELEMENTS // max(1, math.prod(batch) * n))


@dataclass
class Expected(Bounded):
    """The product of two matrices."""

    # Their product is an element's size had its terms not cancelled: ‖row‖ ‖column‖ / √K.
    row_sizes: torch.Tensor
    column_sizes: torch.Tensor
    summation: Summation

    @classmethod
    def product(cls, a: Factor, b: Factor, dtype: torch.dtype, summation: Summation) -> "Expected":
        *batch, m, k = a.values.shape
        n = b.values.shape[-1]
        kept = torch.float32 if dtype.is_floating_point else torch.int32
        reference = a.values.new_zeros((*batch, m, n), dtype=kept)
        row_sizes = reference.new_zeros((*batch, m, 1), dtype=torch.float32)
        column_sizes = reference.new_zeros((*batch, 1, n), dtype=torch.float32)
        elements = CHUNK_ELEMENTS // math.prod(batch)
        width = min(n, elements // max(1, k)) or 1
        for columns in slices(n if k else 0, width):
            right = b.dequantized(columns=columns)
            column_sizes[..., columns] = right.norm(dim=-2, keepdim=True) / math.sqrt(k)
            for rows in slices(m, elements // max(k, width)):
                left = a.dequantized(rows)
                row_sizes[..., rows, :] = left.norm(dim=-1, keepdim=True)
                reference[..., rows, columns] = left @ right
        return cls(reference, dtype, row_sizes, column_sizes, summation)

    def allowing(self, extra: Rounding) -> Self:
        return replace(self, summation=self.summation.allowing(extra))

    def slack(self, rows: slice) -> torch.Tensor:
        size = self.reference[..., rows, :].abs()
        if not self.summation.same_sign:
            size.addcmul_(self.row_sizes[..., rows, :], self.column_sizes)
        return size.mul_(self.summation.error)

    def whole_slack(self, norm: float) -> float:
        return self.summation.averaged_share(self.reference.numel()) * norm


def slices(size: int, step: int) -> Iterator[slice]:
    step = max(1, step)
    return (slice(start, min(start + step, size)) for start in range(0, size, step))
