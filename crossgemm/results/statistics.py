"""Medians and their 95% intervals, within one process and between several."""

import math
from collections.abc import Sequence
from functools import cache
from statistics import fmean
from typing import NamedTuple

import numpy as np
from scipy.special import bdtr, stdtrit

TAIL = 0.025  # each side of a 95% interval

# Anything outside is a timer's fault (zero, negative, NaN) and no sample.
_SHORTEST_US, _LONGEST_US = 1e-6, 1e15


class Estimate(NamedTuple):
    """The bounds are None with fewer than six samples, which cannot give 95%."""

    value: float
    low: float | None = None
    high: float | None = None

    @property
    def margin(self) -> float | None:
        """The farther bound's distance from the value, as a share of it."""
        if self.low is None or self.high is None:
            return None
        return max(self.high - self.value, self.value - self.low) / self.value


def usable(samples_us: Sequence[float]) -> list[float]:
    return [sample for sample in samples_us if _SHORTEST_US < sample < _LONGEST_US]


def paired_ratios(above_us: Sequence[float], below_us: Sequence[float]) -> list[float]:
    """Round by round, so that whatever the clock did in a round cancels."""
    return [
        above / below
        for above, below in zip(above_us, below_us, strict=False)
        if _SHORTEST_US < above < _LONGEST_US and _SHORTEST_US < below < _LONGEST_US
    ]


def median_estimate(values: Sequence[float]) -> Estimate:
    """The median between two order statistics, which assumes nothing of the distribution."""
    ordered = sorted(values)
    below, above = ordered[(len(ordered) - 1) // 2], ordered[len(ordered) // 2]
    # The geometric midpoint makes A's speed-up over B the exact inverse of B's over A.
    median = below if below == above else math.sqrt(below * above)
    rank = _bound_rank(len(ordered))
    return Estimate(median, ordered[rank - 1], ordered[-rank]) if rank else Estimate(median)


def pooled_estimate(processes: Sequence[Estimate]) -> Estimate | None:
    """One figure from each process's median.

    Samples of one process share its memory placement and the chip's state, so with several
    processes the interval is Student's, over the logarithms of their medians.
    """
    if len(processes) < 2:
        return processes[0] if processes else None
    logs = [math.log(process.value) for process in processes]
    mean = fmean(logs)
    variance = sum((log - mean) ** 2 for log in logs) / (len(logs) - 1)
    reach = float(stdtrit(len(logs) - 1, 1 - TAIL)) * math.sqrt(variance / len(logs))
    reach = min(reach, math.log(_LONGEST_US))
    return Estimate(math.exp(mean), math.exp(mean - reach), math.exp(mean + reach))


@cache
def _bound_rank(count: int) -> int:
    """The largest r for which the r-th smallest value exceeds the true median at most TAIL."""
    return int((bdtr(np.arange(count), count, 0.5) <= TAIL).sum())
