"""Pennycook's performance portability: the harmonic mean of a provider's efficiency on devices."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from statistics import fmean, harmonic_mean

from crossgemm.results.headline import current_sweeps
from crossgemm.results.result import CaseResults, Result
from crossgemm.results.schema import Method
from crossgemm.results.summary import providers_of
from crossgemm.results.sweep import Sweep

Efficiency = Callable[[Result, CaseResults], float | None]


@dataclass(frozen=True)
class Portability:
    """The mean of each case's score, over the cases that were tried on every one of `devices`."""

    workload: str
    variant: str
    provider: str
    devices: list[str]
    method: str
    cases: int
    zero_cases: int  # that some device could not run
    by_roofline: float | None  # None where a device has no measured ceiling
    by_best_provider: float | None


def portability_scores(sweeps: Iterable[Sweep]) -> list[Portability]:
    """For each workload that was measured by one method on two devices or more."""
    workloads: dict[tuple[str, str, Method], dict[str, list[CaseResults]]] = {}
    for (device, workload, variant), sweep in current_sweeps(sweeps).items():
        if sweep.is_measured:
            cases = sweep.by_workload()[workload, variant]
            workloads.setdefault((workload, variant, sweep.method), {})[device] = cases
    scores = []
    for (workload, variant, method), devices in workloads.items():
        if len(devices) < 2:
            continue
        indexes = [{entry.case: entry for entry in cases} for cases in devices.values()]
        common = [
            [i[case] for i in indexes] for case in indexes[0] if all(case in i for i in indexes)
        ]
        common = [entries for entries in common if _is_one_method(entries)]
        for provider in providers_of(entry for entries in common for entry in entries):
            tried = [entries for entries in common if all(provider in e.results for e in entries)]
            if not tried:
                continue
            zeros = sum(any(e.results[provider].row.status != "ok" for e in es) for es in tried)
            scores.append(
                Portability(
                    workload=workload,
                    variant=variant,
                    provider=provider,
                    devices=sorted(devices),
                    method=str(method),
                    cases=len(tried),
                    zero_cases=zeros,
                    by_roofline=_score(tried, provider, lambda result, _: result.roofline_share),
                    by_best_provider=_score(tried, provider, _share_of_best),
                )
            )
    return scores


def _is_one_method(entries: list[CaseResults]) -> bool:
    return len({result.method for e in entries for result in e.results.values()} - {None}) <= 1


def _score(cases: list[list[CaseResults]], provider: str, efficiency: Efficiency) -> float | None:
    scores = []
    for entries in cases:
        if any(entry.results[provider].row.status != "ok" for entry in entries):
            scores.append(0.0)
            continue
        shares = [share for e in entries if (share := efficiency(e.results[provider], e))]
        if len(shares) < len(entries):
            return None
        scores.append(harmonic_mean(shares))
    return fmean(scores)


def _share_of_best(result: Result, entry: CaseResults) -> float | None:
    if not result.time_us:
        return None
    best_us = min(other.time_us.value for other in entry.results.values() if other.time_us)
    return best_us / result.time_us.value
