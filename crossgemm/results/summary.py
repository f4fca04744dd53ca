"""Geomean speed-ups, each with its extremes and an account of the cases that it leaves out."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from statistics import geometric_mean
from typing import NamedTuple

from crossgemm.results.grouping import (
    BANDS,
    REGIMES,
    band,
    grouped,
    regime,
    split_variant,
    workload_key,
)
from crossgemm.results.reports.labels import brief, brief_shape
from crossgemm.results.result import (
    BEST,
    FELL_BACK,
    CaseResults,
    Result,
    commonest_method,
)
from crossgemm.results.schema import OURS, Run
from crossgemm.results.sweep import Sweep, check_names, merge_sweeps, only_workloads
from crossgemm.specs import Case
from crossgemm.wording import counted

NO_RIVAL = "no rival"
# A call this many times slower than 16-bit torch, or than the best, is used outside its purpose.
_WEAK_BASELINE = 2
# As in "cuBLAS, fp32 reduction + compiled activation".
_SETTING = re.compile(r",.*?(?= \+ |\)|$)")


@dataclass(frozen=True)
class Extreme:
    case: str
    speedup: float
    rival: str


@dataclass(frozen=True)
class Geomean:
    """A provider against a rival on one workload and variant."""

    workload: str
    variant: str
    provider: str
    rival: str  # a provider, or "best"
    cases: int  # that have a speed-up
    overall: float | None
    by_regime: dict[str, float]
    by_band: dict[str, float]
    worst: Extreme | None
    best: Extreme | None
    left_out: dict[str, int]  # by cause, such as "vendor unsupported"
    rivals: dict[str, int]  # who the rival was, and on how many cases; the commonest first
    rival_by_band: dict[str, str]  # the commonest in each
    rival_ran: list[str]  # the libraries or kernels behind a baseline, commonest first
    caveat: str  # why the figure flatters, if it does
    rival_runs_nothing: bool  # so there is no figure, through no fault of the provider's
    method: str


def workload_label(workload: str, variant: str) -> str:
    return brief(f"{workload} {split_variant(variant)[0]}".strip())


def shape_label(case: Case) -> str:
    """What tells a case from the others of its workload and variant."""
    sizes = split_variant(case.variant)[1]
    bare = Case("", case.m, case.n, case.k, sizes, case.batch, case.layout, case.experts)
    return f"{case.name} {bare.label}".strip()


def table_shape(case: Case) -> str:
    return brief_shape(case.workload, shape_label(case))


def providers_of(cases: Iterable[CaseResults]) -> list[str]:
    return list(dict.fromkeys(provider for entry in cases for provider in entry.results))


def sweeps_to_report(runs: Iterable[Run], baseline: str, workloads: Sequence[str]) -> list[Sweep]:
    """Refuses a baseline or a workload that none of them has."""
    sweeps = only_workloads(merge_sweeps(runs), workloads)
    if baseline != BEST:
        check_names("provider", [baseline], providers_of(e for s in sweeps for e in s.cases))
    return sweeps


def baselines_of(cases: list[CaseResults], baseline: str = BEST) -> list[str]:
    """The one asked for, or else the strongest first.

    Without a product there is no library and eager torch is no match, so inductor is one.
    """
    if baseline != BEST:
        return [baseline, BEST]
    faces_inductor = all(entry.case.k == 0 for entry in cases) and "inductor" in providers_of(cases)
    return [BEST, "vendor", *(["inductor"] if faces_inductor else []), "torch"]


def geomeans(sweep: Sweep, baseline: str = BEST) -> list[Geomean]:
    found = []
    for cases in sweep.by_workload().values() if sweep.is_measured else ():
        providers, baselines = providers_of(cases), baselines_of(cases, baseline)
        # In a run of baselines alone, it is they that are on trial.
        for name in [one for one in providers if one not in baselines] or providers:
            rivals = dict.fromkeys([*baselines, *(["triton"] if name == "native" else [])])
            found += [
                geomean(cases, name, rival)
                for rival in rivals
                if rival in (BEST, *providers) and rival != name
            ]
    return found


class _Scored(NamedTuple):
    speedup: float
    entry: CaseResults
    rival: Result

    @property
    def extreme(self) -> Extreme:
        return Extreme(shape_label(self.entry.case), self.speedup, self.rival.row.provider)


def geomean(cases: list[CaseResults], provider: str, baseline: str) -> Geomean:
    """Over the cases of one workload and variant."""
    method = commonest_method(e.results[provider].method for e in cases if provider in e.results)
    scored: list[_Scored] = []
    left_out: Counter[str] = Counter()
    for entry in cases:
        result = entry.results.get(provider)
        if not result or not (speedup := result.over(baseline)):
            left_out[_cause(entry, provider, baseline)] += 1
        elif result.method != method:
            left_out[str(result.method)] += 1
        else:
            scored.append(_Scored(speedup.value, entry, entry.results[result.rival(baseline)]))
    scored.sort(key=lambda one: one.speedup)
    bands = _grouped(scored, band, BANDS)
    refusal = NO_RIVAL if baseline == BEST else f"{baseline} unsupported"
    return Geomean(
        *workload_key(cases[0].case),
        provider=provider,
        rival=baseline,
        cases=len(scored),
        overall=_mean(scored) if scored else None,
        by_regime={name: _mean(own) for name, own in _grouped(scored, regime, REGIMES).items()},
        by_band={name: _mean(own) for name, own in bands.items()},
        worst=scored[0].extreme if scored else None,
        best=scored[-1].extreme if scored else None,
        left_out=dict(left_out),
        rivals=_rivals(scored),
        rival_by_band={name: next(iter(_rivals(own))) for name, own in bands.items()},
        rival_ran=_libraries(scored) if baseline not in (BEST, *OURS) else [],
        caveat="; ".join(_weaknesses(scored)),
        rival_runs_nothing=not scored and left_out.keys() - {FELL_BACK} == {refusal},
        method=str(method or ""),
    )


def _mean(scored: list[_Scored]) -> float:
    return geometric_mean(one.speedup for one in scored)


def _grouped(
    scored: list[_Scored], group_of: Callable[[Case], str], names: Sequence[str]
) -> dict[str, list[_Scored]]:
    groups = grouped(scored, lambda one: group_of(one.entry.case))
    return {name: groups[name] for name in names if name in groups}


def _rivals(scored: list[_Scored]) -> dict[str, int]:
    return dict(Counter(one.rival.row.provider for one in scored).most_common())


def _libraries(scored: list[_Scored]) -> list[str]:
    names = Counter(_SETTING.sub("", one.rival.row.implementation) for one in scored)
    return [name for name, _ in names.most_common() if name]


def _weaknesses(scored: list[_Scored]) -> Iterator[str]:
    """What the baseline's rows admit to, and what their times show."""
    rivals = [one.rival for one in scored if one.rival.row.provider not in OURS]
    yield from dict.fromkeys(f"{r.row.provider}: {r.weakness}" for r in rivals if r.weakness)
    for name, own in grouped(rivals, lambda rival: rival.row.provider).items():
        for yardstick, words in (("torch", "16-bit torch"), (BEST, "the best rival")):
            lags = [1 / speedup.value for rival in own if (speedup := rival.over(yardstick))]
            if max(lags, default=0) >= _WEAK_BASELINE:
                yield (
                    f"{name} is slower than {words} on {sum(lag > 1 for lag in lags)} of "
                    f"{counted(len(lags), 'case')}, by up to {max(lags):.1f}×"
                )
                break


def _cause(entry: CaseResults, provider: str, baseline: str) -> str:
    """A provider's own fault comes before its rival's, so that the rival never hides it."""
    if entry.outcome(provider) == "ok":
        provider = entry.results[provider].rival(baseline)
    if not provider:
        return NO_RIVAL
    outcome = entry.outcome(provider)
    if outcome == FELL_BACK:
        return outcome
    return "no paired samples" if outcome == "ok" else f"{provider} {outcome}"
