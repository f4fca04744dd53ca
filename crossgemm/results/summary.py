"""Geomean speed-ups, each with its extremes and an account of the cases that it leaves out."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from statistics import geometric_mean

from crossgemm.results.reports.labels import brief, brief_shape
from crossgemm.results.result import LEFT_TO_TRITON, REGIMES, CaseResults, Result, regime
from crossgemm.results.schema import BASELINES
from crossgemm.results.sweep import Sweep
from crossgemm.specs import Case

# Whichever of our two kernels is faster on each case, as the public ops choose.
FASTER_KERNEL = "triton/native"
# It earns a line of its own once native misses a case, or loses one by more than this.
_TIE = 0.02
# A library call this many times slower than 16-bit torch is being used outside its purpose.
_WEAK_BASELINE = 2
# As in "cuBLAS, fp32 reduction + compiled activation".
_SETTING = re.compile(r",.*?(?= \+ |\)|$)")


@dataclass(frozen=True)
class Extreme:
    case: str
    speedup: float


@dataclass(frozen=True)
class Geomean:
    """A provider against a rival on one workload and variant."""

    workload: str
    variant: str
    provider: str
    rival: str
    cases: int  # that have a speed-up
    overall: float | None
    by_regime: dict[str, float]
    worst: Extreme | None
    best: Extreme | None
    left_out: dict[str, int]  # by cause, such as "vendor unsupported"
    rival_ran: list[str]  # the libraries or kernels behind a baseline, commonest first
    caveat: str  # why the figure flatters, if it does
    rival_runs_nothing: bool  # so there is no figure, through no fault of the provider's
    repeats_native: bool  # the faster kernel's line, where native's says the same


def workload_label(workload: str, variant: str) -> str:
    return brief(f"{workload} {variant}".strip())


def shape_label(case: Case) -> str:
    """What tells a case from the others of its workload and variant."""
    bare = Case("", case.m, case.n, case.k, "", case.batch, case.layout, case.experts)
    return f"{case.name} {bare.label}".strip()


def table_shape(case: Case) -> str:
    return brief_shape(case.workload, shape_label(case))


def providers_of(cases: Iterable[CaseResults]) -> list[str]:
    return list(dict.fromkeys(provider for entry in cases for provider in entry.results))


def baselines_of(cases: list[CaseResults]) -> list[str]:
    """Without a product there is no library and eager torch is no match, so inductor is one."""
    faces_inductor = all(entry.case.k == 0 for entry in cases) and "inductor" in providers_of(cases)
    return ["vendor", *(["inductor"] if faces_inductor else []), "torch"]


def contenders(providers: Iterable[str], baselines: Sequence[str] = BASELINES) -> list[str]:
    """The providers on trial. In a run of baselines alone, that is the baselines."""
    providers = list(providers)
    return [provider for provider in providers if provider not in baselines] or providers


def geomeans(sweep: Sweep) -> list[Geomean]:
    found = []
    for cases in sweep.by_workload().values() if sweep.is_measured else ():
        providers, baselines = providers_of(cases), baselines_of(cases)
        entrants = {provider: [provider] for provider in contenders(providers, baselines)}
        has_both = "triton" in providers and "native" in providers
        if has_both:
            entrants[FASTER_KERNEL] = ["triton", "native"]
        for name, members in entrants.items():
            rivals = [*baselines, *(["triton"] if name == "native" else [])]
            found += [
                _geomean(cases, name, members, rival)
                for rival in rivals
                if rival in providers and rival != name
            ]
    return found


def _geomean(cases: list[CaseResults], name: str, members: list[str], rival: str) -> Geomean:
    scored: list[tuple[float, Case]] = []
    rivals: list[Result] = []
    left_out: Counter[str] = Counter()
    for entry in cases:
        speedups = [
            result.speedups[rival].value
            for member in members
            if (result := entry.results.get(member)) and rival in result.speedups
        ]
        if speedups:
            scored.append((max(speedups), entry.case))
            rivals.append(entry.results[rival])
        else:
            left_out[_cause(entry, members, rival)] += 1
    scored.sort(key=lambda pair: pair[0])
    by_regime = {r: [value for value, case in scored if regime(case) == r] for r in REGIMES}
    return Geomean(
        workload=cases[0].case.workload,
        variant=cases[0].case.variant,
        provider=name,
        rival=rival,
        cases=len(scored),
        overall=geometric_mean(value for value, _ in scored) if scored else None,
        by_regime={r: geometric_mean(values) for r, values in by_regime.items() if values},
        worst=Extreme(shape_label(scored[0][1]), scored[0][0]) if scored else None,
        best=Extreme(shape_label(scored[-1][1]), scored[-1][0]) if scored else None,
        left_out=dict(left_out),
        rival_ran=_libraries(rivals) if rival != "triton" else [],
        caveat=_caveat(rivals) if rival == "vendor" else "",
        rival_runs_nothing=all(entry.outcome(rival) == "unsupported" for entry in cases)
        and left_out.keys() <= {f"{rival} unsupported", LEFT_TO_TRITON},
        repeats_native=name == FASTER_KERNEL and all(map(_native_keeps_up, cases)),
    )


def _libraries(baselines: list[Result]) -> list[str]:
    names = Counter(_SETTING.sub("", result.row.implementation) for result in baselines)
    return [name for name, _ in names.most_common() if name]


def _caveat(vendors: list[Result]) -> str:
    lags = [1 / result.speedups["torch"].value for result in vendors if "torch" in result.speedups]
    if max(lags, default=0) < _WEAK_BASELINE:
        return ""
    return (
        f"vendor is slower than 16-bit torch on {sum(lag > 1 for lag in lags)} of {len(lags)} "
        f"cases, by up to {max(lags):.1f}×, so a speed-up over it flatters"
    )


def _native_keeps_up(entry: CaseResults) -> bool:
    native = entry.results.get("native")
    lead = native.speedups.get("triton") if native else None
    return lead is not None and lead.value >= 1 - _TIE


def _cause(entry: CaseResults, members: list[str], rival: str) -> str:
    """A provider's own fault comes before its rival's, so that the rival never hides it."""
    own_passed = any(entry.outcome(member) == "ok" for member in members)
    provider = rival if own_passed else members[0]
    outcome = entry.outcome(provider)
    if outcome == LEFT_TO_TRITON:
        return outcome
    return "no paired samples" if outcome == "ok" else f"{provider} {outcome}"
