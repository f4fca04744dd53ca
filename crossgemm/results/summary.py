"""Geomean speed-ups, each with its extremes and an account of the cases that it leaves out."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from statistics import geometric_mean

from crossgemm.results.result import REGIMES, CaseResults, regime
from crossgemm.results.schema import BASELINES
from crossgemm.results.sweep import Sweep
from crossgemm.specs import Case

# Whichever of our two kernels is faster on each case, as the public ops choose.
FASTER_KERNEL = "triton/native"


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


def workload_label(workload: str, variant: str) -> str:
    return f"{workload} {variant}".strip()


def shape_label(case: Case) -> str:
    """What tells a case from the others of its workload and variant."""
    bare = Case("", case.m, case.n, case.k, "", case.batch, case.layout, case.experts)
    return f"{case.name} {bare.label}".strip()


def providers_of(cases: Iterable[CaseResults]) -> list[str]:
    return list(dict.fromkeys(provider for entry in cases for provider in entry.results))


def contenders(providers: Iterable[str]) -> list[str]:
    """The providers on trial. In a run of baselines alone, that is the baselines."""
    providers = list(providers)
    return [provider for provider in providers if provider not in BASELINES] or providers


def geomeans(sweep: Sweep) -> list[Geomean]:
    found = []
    for cases in sweep.by_workload().values() if sweep.is_measured else ():
        providers = providers_of(cases)
        entrants = {provider: [provider] for provider in contenders(providers)}
        has_both = "triton" in providers and "native" in providers
        if has_both:
            entrants[FASTER_KERNEL] = ["triton", "native"]
        for name, members in entrants.items():
            rivals = ["vendor", "torch", *(["triton"] if name == "native" else [])]
            found += [
                _geomean(cases, name, members, rival)
                for rival in rivals
                if rival in providers and rival != name
            ]
    return found


def _geomean(cases: list[CaseResults], name: str, members: list[str], rival: str) -> Geomean:
    scored: list[tuple[float, Case]] = []
    left_out: Counter[str] = Counter()
    for entry in cases:
        speedups = [
            result.speedups[rival].value
            for member in members
            if (result := entry.results.get(member)) and rival in result.speedups
        ]
        if speedups:
            scored.append((max(speedups), entry.case))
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
    )


def _cause(entry: CaseResults, members: list[str], rival: str) -> str:
    """A provider's own fault comes before its rival's, so that the rival never hides it."""
    statuses = {provider: result.row.status for provider, result in entry.results.items()}
    own_passed = any(statuses.get(member) == "ok" for member in members)
    provider = rival if own_passed else members[0]
    status = statuses.get(provider, "not run")
    return "no paired samples" if status == "ok" else f"{provider} {status}"
