"""The gate for an output of FP8 codes and their scales. docs/method.md explains it.

Half a step of FP8 is so wide that a bound on the dequantized output would hide real faults. So
the bound is on each value before quantization, and the output must be the exact quantization of
values that are inside it.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import torch

from crossgemm.ops.scales import (
    E8M0,
    Block,
    block_count,
    block_peaks,
    rounded_up_to_e8m0,
    scale_values,
    spread_scales,
)
from crossgemm.suite.gate.accuracy import (
    CHUNK_ELEMENTS,
    Accuracy,
    Incorrect,
    checked_tensors,
    slices,
)
from crossgemm.suite.gate.rounding import FP32_UNIT
from crossgemm.wording import counted

LEAST_PEAK = 1e-8  # keeps a float32 scale above zero
DIVISION_ERROR = 8 * FP32_UNIT  # to find a float32 scale, or to apply it, by a fast reciprocal
BISECTIONS = 7


@dataclass(frozen=True)
class ExpectedQuantized:
    """What an output of (codes, scales) must be. NaN elements do not count towards a scale."""

    # For some rows: the values before quantization, and how far each may be off.
    values: Callable[[slice], tuple[torch.Tensor, torch.Tensor]]
    shape: tuple[int, ...]
    device: torch.device
    block: Block
    dtype: torch.dtype
    # E8M0: peak / largest code, rounded up. float32: max(peak, LEAST_PEAK) / largest code.
    scale_dtype: torch.dtype
    rounded_to: torch.dtype = torch.float32  # before they are quantized
    least_peaks: tuple[float, float] = LEAST_PEAK, LEAST_PEAK  # the least and most that it may be

    def judge(self, output: object) -> Accuracy:
        """Raises Incorrect, or measures the distance from the reference's own codes."""
        codes, scales = checked_tensors(
            output,
            self.device,
            ("codes", list(self.shape), self.dtype),
            ("scales", block_count(self.shape, self.block), self.scale_dtype),
        )
        bound_used = error = size = 0.0
        for rows, scale_rows in self._row_slices():
            reference, tolerance = self.values(rows)
            tolerance = tolerance.nan_to_num(0.0, posinf=0.0)  # what is not finite is exact
            stored = scale_values(scales[scale_rows])
            self._judge_scales(stored, reference, tolerance, scale_rows)
            scale = spread_scales(stored.where(stored != 0, 1.0), self.block, reference.shape)
            found, nearest = codes[rows].float(), self._codes(reference, scale)
            differs = (found != nearest) & ~(found.isnan() & nearest.isnan())
            places = differs.nonzero(as_tuple=True)
            if len(places[0]):
                ties = [one[places] for one in (found, reference, tolerance, scale)]
                bound_used = max(bound_used, self._judge_codes(ties, places, rows))
                error += _squares((found[places] - nearest[places]) * scale[places])
            size += _squares(nearest.mul_(scale))
        return Accuracy(math.sqrt(error / (size or 1.0)), bound_used)

    def _judge_scales(
        self, found: torch.Tensor, reference: torch.Tensor, tolerance: torch.Tensor, rows: slice
    ) -> None:
        size = reference.abs()
        low = self._scales(size - tolerance, 1 - DIVISION_ERROR, self.least_peaks[0])
        high = self._scales(size.add_(tolerance), 1 + DIVISION_ERROR, self.least_peaks[1])
        wrong = ~((low <= found) & (found <= high))
        if count := int(wrong.sum()):
            row, column = (int(index) for index in wrong.nonzero()[0])
            said = _comparison(*(float(one[row, column]) for one in (found, low, high)))
            raise Incorrect(
                f"scale {[rows.start + row, column]} {said}; "
                f"{count} of {counted(wrong.numel(), 'scale')} "
                f"in rows {rows.start} to {rows.stop - 1} are out of bounds"
            )

    def _judge_codes(
        self, ties: list[torch.Tensor], places: tuple[torch.Tensor, ...], rows: slice
    ) -> float:
        """Those that are not the reference's own. Returns the share of the bound that they need."""
        found, reference, tolerance, scale = ties
        if self.scale_dtype != E8M0:
            tolerance = tolerance + DIVISION_ERROR * reference.abs()

        def limits(share: float) -> list[torch.Tensor]:
            return [self._codes(reference + side * tolerance, scale) for side in (-share, share)]

        def outside(low: torch.Tensor, high: torch.Tensor) -> torch.Tensor:
            return ~((low <= found) & (found <= high))

        wrong = outside(*limits(1.0))
        if count := int(wrong.sum()):
            first = int(wrong.nonzero()[0])
            where = [rows.start + int(places[0][first]), int(places[1][first])]
            said = _comparison(*(float(one[first]) for one in (found, *limits(1.0))))
            raise Incorrect(
                f"code {where} {said} for {float(reference[first]):.6g} at a scale of "
                f"{float(scale[first]):.6g}; {count} of {(rows.stop - rows.start) * self.shape[1]} "
                f"codes in rows {rows.start} to {rows.stop - 1} are out of bounds"
            )
        enough = 1.0
        for step in range(1, BISECTIONS + 1):
            if not outside(*limits(enough - 2.0**-step)).any():
                enough -= 2.0**-step
        return enough

    def _scales(self, sizes: torch.Tensor, slack: float, least_peak: float) -> torch.Tensor:
        sizes = sizes.float().to(self.rounded_to).nan_to_num_(0.0, posinf=math.inf).clamp_(min=0)
        peaks, largest = block_peaks(sizes, self.block), torch.finfo(self.dtype).max
        if self.scale_dtype == E8M0:
            return scale_values(rounded_up_to_e8m0(peaks * (1 / largest)))
        return peaks.clamp_(min=least_peak) * (slack / largest)

    def _codes(self, values: torch.Tensor, scale: torch.Tensor) -> torch.Tensor:
        largest = torch.finfo(self.dtype).max
        units = values.float().to(self.rounded_to) / scale
        return units.clamp_(-largest, largest).to(self.dtype).float()

    def _row_slices(self) -> Iterator[tuple[slice, slice]]:
        """Whole blocks of rows, and the rows of their scales."""
        (m, n), height = self.shape, self.block[0]
        step = max(1, CHUNK_ELEMENTS // max(1, n * height)) * height
        for rows in slices(m if n else 0, step):
            yield rows, slice(rows.start // height, -(-rows.stop // height))


def _comparison(found: float, low: float, high: float) -> str:
    remark = " (never written?)" if math.isnan(found) else ""
    limits = " to ".join(dict.fromkeys(f"{limit:.6g}" for limit in (low, high)))
    return f"is {found:.6g}{remark}, expected {limits}"


def _squares(values: torch.Tensor) -> float:
    finite = values.nan_to_num_(0.0, posinf=0.0, neginf=0.0)
    return float(torch.linalg.vector_norm(finite, dtype=torch.float64)) ** 2
