"""Whether one provider's time on one case changed between two runs, and what probably moved.

A time drifts from process to process, but a rival's, interleaved with it, drifts alike. So a small
change is read from the ratio of the two, and only a large one from the time itself.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from statistics import NormalDist, fmean, median, variance

from crossgemm.results.result import CaseResults, Result
from crossgemm.results.schema import BASELINES
from crossgemm.results.statistics import TAIL, Estimate

# The least standard deviation between processes, however well one process's samples agree.
TIME_NOISE = 0.012
RATIO_NOISE = 0.005
# The part of TIME_NOISE that all the cases of a process share, and that no geomean averages away.
PROCESS_NOISE = 0.008
# That part is one draw for the whole run, so its margin need not grow with the number of tests.
_Z_PROCESS = 3.0
# A time that moved further than this is not called the same just because its rival's did too.
USUAL_DRIFT = 0.04
# "Same" never asks for more precision than two processes can give.
FINEST_TOLERANCE = 0.02

_Z_95 = NormalDist().inv_cdf(1 - TAIL)


@dataclass(frozen=True)
class Shift:
    """The logarithm of new time over old, with its standard error."""

    size: float
    error: float

    def is_real(self, z: float) -> bool:
        return abs(self.size) > z * self.error


@dataclass(frozen=True)
class Judgement:
    verdict: str  # faster, slower, same or inconclusive
    change: float  # in time: 0.05 is 5% slower
    margin: float  # corrected for the number of rows; infinite with few samples or a shared GPU
    basis: str  # the rival that the change is relative to, or "time"
    cause: str  # of a faster or slower row


def critical_z(rows: int) -> float:
    """Bonferroni's correction: a 5% chance of any false verdict, with two tests to a row."""
    return NormalDist().inv_cdf(1 - TAIL / (2 * max(rows, 1)))


def typical_shifts(pairs: Iterable[tuple[CaseResults, CaseResults]]) -> dict[str, float]:
    """Each provider's median shift in time, over the old and new cases of one workload."""
    shifts: dict[str, list[float]] = {}
    for old, new in pairs:
        for provider in old.results.keys() & new.results.keys():
            before, after = old.results[provider], new.results[provider]
            if before.time_us and after.time_us and _is_fair(before, after):
                shift = math.log(after.time_us.value / before.time_us.value)
                shifts.setdefault(provider, []).append(shift)
    return {provider: median(sizes) for provider, sizes in shifts.items()}


def judge(
    old: CaseResults,
    new: CaseResults,
    provider: str,
    typical: dict[str, float],
    z: float,
    tolerance: float,
) -> Judgement:
    """The provider must have times on both sides. `typical` is from `typical_shifts`."""
    before, after = old.results[provider], new.results[provider]
    own = _time_shift(before, after)
    if not _is_fair(before, after):
        return Judgement("inconclusive", math.expm1(own.size), math.inf, "time", "")
    # Our two kernels share a compiler, so only a baseline can vouch for the machine to them.
    rivals = [
        rival
        for rival in before.speedups
        if rival in after.speedups and (rival in BASELINES or provider in BASELINES)
    ]
    drifts = {rival: _time_shift(old.results[rival], new.results[rival]) for rival in rivals}
    ratios = {rival: _ratio_shift(before, after, rival) for rival in rivals}

    shift, basis = own, "time"
    if steady := [
        rival for rival in rivals if _is_steady(typical.get(rival, 0), typical[provider])
    ]:
        # A provider that kept pace with either rival is not the one that changed.
        closest = min(steady, key=lambda rival: abs(ratios[rival].size))
        if _ratio_decides(own, drifts[closest], ratios[closest], z):
            shift, basis = ratios[closest], closest

    if shift.is_real(z):
        verdict = "slower" if shift.size > 0 else "faster"
        cause = _cause(before, after, own, list(drifts.values()) if basis == "time" else [])
    else:
        reach = abs(shift.size) + _Z_95 * shift.error
        is_same = reach <= math.log1p(max(tolerance, FINEST_TOLERANCE))
        verdict, cause = "same" if is_same else "inconclusive", ""
    if cause == "compiler or kernel" and not rivals:
        cause = "unknown: no baseline"
    return Judgement(verdict, math.expm1(shift.size), z * shift.error, basis, cause)


def judge_together(pairs: list[tuple[Result, Result]], z: float) -> tuple[float, float]:
    """The change in the geomean of these rows' times, and its margin."""
    own_noise = math.sqrt(TIME_NOISE**2 - PROCESS_NOISE**2)
    shifts = [_shift(old.process_times_us, new.process_times_us, own_noise) for old, new in pairs]
    own_variance = sum(shift.error**2 for shift in shifts) / len(shifts) ** 2
    shared_variance = sum(map(_process_variance, zip(*pairs, strict=True)))
    margin = math.sqrt(z**2 * own_variance + _Z_PROCESS**2 * shared_variance)
    return math.expm1(fmean(shift.size for shift in shifts)), margin


def _process_variance(results: Sequence[Result]) -> float:
    """Of the mean over processes of these rows' geomean: as seen, but at least as expected."""
    logs = ([math.log(process.value) for process in one.process_times_us] for one in results)
    means = [fmean(process) for process in zip(*logs, strict=False)]
    seen = variance(means) if len(means) > 1 else 0.0
    return max(seen, PROCESS_NOISE**2) / len(means)


def _is_fair(before: Result, after: Result) -> bool:
    return before.method == after.method and not (before.is_shared or after.is_shared)


def _is_steady(rival_shift: float, own_shift: float) -> bool:
    """A library that got faster across the workload must not make everyone else look slower."""
    return abs(rival_shift) <= abs(own_shift) or abs(rival_shift - own_shift) <= FINEST_TOLERANCE


def _ratio_decides(own: Shift, drift: Shift, ratio: Shift, z: float) -> bool:
    if drift.is_real(z):
        return False
    if ratio.is_real(z):
        # Of two that drew apart, the one whose time moved further is the one that changed.
        return abs(own.size) > abs(drift.size) and own.size * ratio.size > 0
    return abs(drift.size) <= USUAL_DRIFT and not own.is_real(z)


def _cause(before: Result, after: Result, own: Shift, drifts: list[Shift]) -> str:
    if drifts and all(drift.size / own.size > 0.5 for drift in drifts):
        return "machine"
    if before.row.config != after.row.config:
        return "tuner"
    return "library" if after.row.provider in BASELINES else "compiler or kernel"


def _time_shift(before: Result, after: Result) -> Shift:
    return _shift(before.process_times_us, after.process_times_us, TIME_NOISE)


def _ratio_shift(before: Result, after: Result, rival: str) -> Shift:
    # Swapped, because a speed-up falls as the time rises.
    return _shift(after.process_speedups[rival], before.process_speedups[rival], RATIO_NOISE)


def _shift(start: list[Estimate], end: list[Estimate], noise: float) -> Shift:
    start_mean, start_variance = _log_mean(start, noise)
    end_mean, end_variance = _log_mean(end, noise)
    return Shift(end_mean - start_mean, math.sqrt(start_variance + end_variance))


def _log_mean(processes: list[Estimate], noise: float) -> tuple[float, float]:
    """The mean over processes and its variance: as their spread shows, but at least as expected."""
    logs = [math.log(process.value) for process in processes]
    mean = fmean(logs)
    seen = sum((log - mean) ** 2 for log in logs) / max(len(logs) - 1, 1)
    expected = noise**2 + fmean([_sampling_error(process) ** 2 for process in processes])
    return mean, max(seen, expected) / len(logs)


def _sampling_error(process: Estimate) -> float:
    if process.low is None or process.high is None:
        return math.inf
    return math.log(process.high / process.low) / (2 * _Z_95)
