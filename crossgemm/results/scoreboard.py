"""The headline: for each workload, how the public op stands against the best that could replace it.

`report --summary`, the end of `run`, the dashboard and the README all show these figures.
"""

from collections import Counter
from dataclasses import dataclass

from crossgemm.results.result import BEST, CaseResults
from crossgemm.results.schema import FAILURES, LIBRARIES, OURS
from crossgemm.results.summary import Geomean, geomean, providers_of, workload_label
from crossgemm.results.sweep import Sweep


@dataclass(frozen=True)
class Score:
    """One provider on one workload and variant."""

    workload: str
    variant: str
    label: str
    provider: str
    cases: int
    passed: int  # of the cases, by this provider
    # By baseline: "best", "vendor", "torch" and any that was asked for. Empty if interpreted.
    over: dict[str, Geomean]
    # Rows by provider and status, as in "marlin incorrect": anyone's failures, and its refusals.
    not_passed: dict[str, int]


def scoreboard(sweep: Sweep, baseline: str = BEST) -> list[Score]:
    baselines = dict.fromkeys([BEST, "vendor", "torch", baseline] if sweep.is_measured else [])
    return [
        Score(
            workload=workload,
            variant=variant,
            label=workload_label(workload, variant),
            provider=provider,
            cases=len(cases),
            passed=sum(entry.outcome(provider) == "ok" for entry in cases),
            over={rival: geomean(cases, provider, rival) for rival in baselines},
            not_passed=_not_passed(cases, provider),
        )
        for (workload, variant), cases in sweep.by_workload().items()
        for provider in headliners(providers_of(cases))
    ]


def headliners(providers: list[str]) -> list[str]:
    """One of ours, chosen by name and never by speed, and then the user's own.

    Ours is the public op, or else the portable kernel. In a run of libraries alone, it is they.
    """
    ours = [name for name in OURS if name in providers][:1]
    plugins = [name for name in providers if name not in (*OURS, *LIBRARIES)]
    return [*ours, *plugins] or providers


def _not_passed(cases: list[CaseResults], provider: str) -> dict[str, int]:
    outcomes = ((name, entry.outcome(name)) for entry in cases for name in entry.results)
    return dict(
        Counter(
            f"{name} {outcome}"
            for name, outcome in outcomes
            if outcome in FAILURES or (name == provider and outcome == "unsupported")
        )
    )
