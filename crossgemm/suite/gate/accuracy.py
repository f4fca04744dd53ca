"""The bounds around a reference, which docs/method.md derives."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import torch

from crossgemm.ops.problem import dtype_name
from crossgemm.suite.gate.rounding import Summation
from crossgemm.wording import counted

CHUNK_ELEMENTS = 1 << 25  # keeps fp64 temporaries near 256 MB each
LIBRARY_MARGIN = 2.0


class Incorrect(Exception):
    """A provider failed the gate. The message says where and by how much."""


class Accuracy(NamedTuple):
    error: float  # ‖output − reference‖ / ‖reference‖
    bound_used: float


@dataclass
class Bounded(ABC):
    """What one output must be: the reference, but for its own rounding and some slack."""

    reference: torch.Tensor  # the fp64 result, kept as fp32 or exact int32
    summation: Summation
    library_error: float | None = field(default=None, kw_only=True)

    @property
    def dtype(self) -> torch.dtype:
        return self.summation.dtype

    @abstractmethod
    def slack(self, rows: slice) -> torch.Tensor:
        """How far each element may be off before it is rounded to the output's type."""

    @abstractmethod
    def whole_slack(self, norm: float) -> float:
        """The same for the whole output, given the norm of its elements' slack."""

    def rounded_size(self, reference: torch.Tensor) -> torch.Tensor:
        """The size of each element that rounding to the output's type may change."""
        return reference.abs()

    def judge(self, output: object) -> Accuracy:
        """Raises Incorrect unless `output` is inside every bound."""
        (output,) = checked_tensors(
            [output], self.reference.device, ("", list(self.reference.shape), self.dtype)
        )
        if not self.dtype.is_floating_point or not output.numel():
            return self._judge_exactly(output)
        limits = torch.finfo(self.dtype)
        unit, floor = limits.eps / 2, least_step(self.dtype)
        is_extreme = self.summation.data == "one term"
        worst, squares = 0.0, [0.0, 0.0, 0.0]
        for rows in row_slices(self.reference):
            reference = self.reference[..., rows, :]
            difference = torch.sub(output[..., rows, :], reference)
            slack = self.slack(rows)
            bound = torch.add(slack, self.rounded_size(reference), alpha=2 * unit).add_(floor)
            used = (difference / bound).abs_()
            if is_extreme:  # a result that overflows its type may be anything
                used.masked_fill_(reference.abs() > limits.max, 0.0)
            most, *norms = torch.stack(
                [used.max(), difference.norm(), reference.norm(), slack.norm()]
            ).tolist()
            if not most <= 1:
                raise self._wrong_elements(output, rows, used.nan_to_num_(math.inf), bound)
            worst = max(worst, most)
            squares = [total + norm**2 for total, norm in zip(squares, norms, strict=True)]
        if is_extreme:  # a norm would see only the largest element
            return Accuracy(0.0, worst)
        return self._judge_whole(worst, unit, floor, *map(math.sqrt, squares))

    def distance(self, other: torch.Tensor) -> float:
        """‖other − reference‖ / ‖reference‖."""
        difference = size = 0.0
        for rows in row_slices(self.reference):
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
        for rows in row_slices(self.reference):
            found, reference = output[..., rows, :], self.reference[..., rows, :]
            if not torch.equal(found, reference):
                excess = (found.double() - reference).abs() * 2
                raise self._wrong_elements(output, rows, excess, torch.zeros_like(found))
        return Accuracy(0.0, 0.0)

    def _wrong_elements(
        self, output: torch.Tensor, rows: slice, used: torch.Tensor, bound: torch.Tensor
    ) -> Incorrect:
        local = [int(index) for index in torch.unravel_index(used.argmax(), used.shape)]
        where = [*local[:-2], local[-2] + rows.start, local[-1]]
        found, wanted = output[tuple(where)].item(), self.reference[tuple(where)].item()
        hint = (
            " (never written?)" if math.isnan(found) and self.summation.data != "one term" else ""
        )
        digits = ".6g" if self.dtype.is_floating_point else "d"
        return Incorrect(
            f"element {where} is {found:{digits}}{hint}"
            f", expected {wanted:{digits}} ± {bound[tuple(local)].item():.2g}; "
            f"{int((used > 1).sum())} of {counted(used.numel(), 'element')} in rows "
            f"{rows.start} to {rows.stop - 1} are out of bounds"
        )


def least_step(dtype: torch.dtype) -> float:
    """One subnormal step, or where a matrix unit may flush them, the smallest normal number."""
    limits = torch.finfo(dtype)
    return max(limits.smallest_normal * limits.eps, torch.finfo(torch.float32).smallest_normal)


def checked_tensors(
    output: object, device: torch.device, *forms: tuple[str, list[int], torch.dtype]
) -> list[torch.Tensor]:
    """The tensors of a tuple, each of which must have the shape and type that its form names."""
    if not isinstance(output, tuple | list) or len(output) != len(forms):
        kind = type(output).__name__
        kind += f" of {len(output)}" if isinstance(output, tuple | list) else ""
        raise Incorrect(f"returned {kind}, not ({', '.join(form[0] for form in forms)})")
    for tensor, (name, shape, dtype) in zip(output, forms, strict=True):
        if not isinstance(tensor, torch.Tensor):
            role = f" as {name}" if name else ""
            raise Incorrect(f"returned {type(tensor).__name__}{role}, not a tensor")
        wanted = (shape, dtype_name(dtype), str(device))
        found = (list(tensor.shape), dtype_name(tensor.dtype), str(tensor.device))
        if found != wanted:
            text = "returned {}{} {} on {}; expected {} {} on {}"
            raise Incorrect(text.format(f"{name} of " if name else "", *found, *wanted))
    return [tensor.detach() for tensor in output]


def row_slices(matrix: torch.Tensor) -> Iterator[slice]:
    *batch, m, n = matrix.shape
    return slices(m, CHUNK_ELEMENTS // max(1, math.prod(batch) * n))


def slices(size: int, step: int) -> Iterator[slice]:
    step = max(1, step)
    return (slice(start, min(start + step, size)) for start in range(0, size, step))
