"""Two runs, matched case by case and provider by provider."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path

from crossgemm.errors import InputError
from crossgemm.results.grouping import grouped, workload_key
from crossgemm.results.reader import find_runs
from crossgemm.results.result import FLAGS, CaseResults, Result
from crossgemm.results.schema import FAILURES
from crossgemm.results.summary import providers_of
from crossgemm.results.sweep import Sweep, check_names, merge_sweeps
from crossgemm.results.verdict import Judgement, critical_z, judge, judge_together, typical_shifts

DEFAULT_FAIL_ON = 0.05
_METHOD_PARTS = ("launches", "caches", "timers")
_SEVERITY = {"unsupported": 0, "failed": 1, "timeout": 1, "incorrect": 2}


@dataclass(frozen=True)
class Change:
    """Without a judgement the verdict is broken, fixed, not ok, added, missing or not compared."""

    old: Result | None
    new: Result | None
    verdict: str
    judgement: Judgement | None = None
    reason: str = ""
    is_regression: bool = False

    @property
    def latest(self) -> Result:
        result = self.new or self.old
        assert result
        return result


@dataclass(frozen=True)
class Slowdown:
    """A provider's geomean time rose past the threshold, though no one row can show it."""

    workload: str  # empty for the whole run
    variant: str
    provider: str
    cases: int
    change: float
    margin: float


@dataclass(frozen=True)
class Comparison:
    old: Sweep
    new: Sweep
    fail_on: float
    changes: list[Change]
    slowdowns: list[Slowdown]
    unfinished: list[str]  # "old" or "new": a run that lacks what should have been judged

    @property
    def regressions(self) -> list[Change]:
        return [change for change in self.changes if change.is_regression]

    @property
    def fault_count(self) -> int:
        return len(self.regressions) + len(self.slowdowns) + len(self.unfinished)

    @property
    def passed(self) -> bool:
        return not self.fault_count and not self.refusal

    @property
    def refusal(self) -> str:
        """Why there is no verdict at all; empty when there is one."""
        if self.unfinished or any(c.verdict != "not compared" for c in self.regressions):
            return ""
        if all(change.verdict in ("added", "missing") for change in self.changes):
            return "they have no case and provider in common"
        if any(change.judgement for change in self.changes):
            return ""
        return next((change.reason for change in self.regressions), "")


def read_sweep(path: Path) -> Sweep:
    sweeps = merge_sweeps(find_runs([path]))
    if len(sweeps) > 1:
        raise InputError(
            f"{path} holds {len(sweeps)} separate runs; name one, "
            f"such as the newest, {sweeps[-1].parts[0].path}"
        )
    return sweeps[0]


def compare(
    old: Sweep,
    new: Sweep,
    fail_on: float = DEFAULT_FAIL_ON,
    *,
    providers: Sequence[str] = (),
    workloads: Sequence[str] = (),
    allow_missing: bool = False,
) -> Comparison:
    """`providers` and `workloads` narrow what is judged. Other providers still serve as rivals."""
    both = [*old.cases, *new.cases]
    check_names("provider", providers, providers_of(both))
    check_names("workload", workloads, (entry.case.workload for entry in both))

    def judged(entry: CaseResults) -> list[str]:
        if workloads and entry.case.workload not in workloads:
            return []
        return [name for name in entry.results if not providers or name in providers]

    by_name = {(entry.case, entry.case.name): entry for entry in old.cases}
    by_case = {entry.case: entry for entry in old.cases}
    groups = [
        [(by_name.get((e.case, e.case.name)) or by_case.get(e.case), e) for e in cases]
        for cases in new.by_workload().values()
    ]
    matched = [[(before, after) for before, after in pairs if before] for pairs in groups]
    z = critical_z(sum(len(a.results.keys() & judged(b)) for a, b in chain(*matched)))
    measured = old.is_measured, new.is_measured
    changes = [
        _change(before, after, provider, typical, z, fail_on, measured)
        for pairs, typical in zip(groups, map(typical_shifts, matched), strict=True)
        for before, after in pairs
        for provider in judged(after)
    ]
    changes += _missing([e.results[name] for e in old.cases for name in judged(e)], new)
    if allow_missing:
        changes = [c if c.new else replace(c, is_regression=False) for c in changes]
    unfinished = [] if allow_missing else _unfinished(old, new, changes, bool(workloads))
    slowdowns = list(_slowdowns(changes, fail_on))
    return Comparison(old, new, fail_on, changes, slowdowns, unfinished)


def _missing(earlier: list[Result], new: Sweep) -> Iterator[Change]:
    present = {(result.case, result.row.provider) for result in new.results()}
    cases = {entry.case for entry in new.cases}
    for result in earlier:
        if (result.case, result.row.provider) in present:
            continue
        if result.case not in cases:  # `_unfinished` answers for those that were never reached
            why = "the run is incomplete" if new.shortfall else "the run did not ask for the case"
            yield Change(result, None, "missing", reason=why)
        else:
            was_running = result.row.status != "unsupported"
            yield Change(result, None, "missing", None, "the provider is gone", was_running)


def _unfinished(old: Sweep, new: Sweep, changes: list[Change], is_narrowed: bool) -> list[str]:
    """A run that stopped early may still hold all of the workloads that were asked about."""
    lacks = {
        "old": old.shortfall and any(change.old is None for change in changes),
        "new": new.shortfall
        and (not is_narrowed or old.shortfall or any(change.new is None for change in changes)),
    }
    return [side for side, is_lacking in lacks.items() if is_lacking]


def _slowdowns(changes: list[Change], fail_on: float) -> Iterator[Slowdown]:
    """Each workload's and then the whole run's, unless something in it has failed already."""
    timed = [c for c in changes if c.judgement and math.isfinite(c.judgement.margin)]
    groups = grouped(timed, lambda c: (*workload_key(c.latest.case), c.latest.row.provider))
    groups |= grouped(timed, lambda c: ("", "", c.latest.row.provider))
    z, blamed = critical_z(len(groups)), set()
    for (workload, variant, provider), own in groups.items():
        if any(change.is_regression for change in own) or (not workload and provider in blamed):
            continue
        change_in_time, margin = judge_together([(c.old, c.latest) for c in own if c.old], z)
        if change_in_time > fail_on and math.log1p(change_in_time) > margin:
            blamed.add(provider)
            yield Slowdown(workload, variant, provider, len(own), change_in_time, margin)


def environment_changes(old: Sweep, new: Sweep) -> list[tuple[str, str, str]]:
    """Name, old value and new value of whatever differs."""
    before, after = _environment(old), _environment(new)
    return [
        (name, before.get(name, "none"), after.get(name, "none"))
        for name in before | after
        if before.get(name) != after.get(name)
    ]


def _environment(sweep: Sweep) -> dict[str, str]:
    header = sweep.header
    limits = {str(r.measurement.telemetry.get("power_limit_w", "")) for r in sweep.results()}
    found = {
        "device": header.device.name,
        "SMs or CUs": str(header.device.cores),
        "evidence": header.evidence,
        "suite": header.suite,
        **header.software,
        **(sweep.method._asdict() if sweep.is_measured else {}),
        **{name: sweep.option(name) for name in ("repeats", "tuning")},
        "power limit, W": ", ".join(sorted(limits - {""})),
    }
    return {name: value for name, value in found.items() if value}


def _change(
    old: CaseResults | None,
    new: CaseResults,
    provider: str,
    typical: dict[str, float],
    z: float,
    fail_on: float,
    measured: tuple[bool, bool],  # whether each run was
) -> Change:
    after = new.results[provider]
    status = after.row.status
    fault = "" if status == "ok" else f"{status}: {after.row.reason}"
    if old is None or provider not in old.results:
        return Change(None, after, "added", None, fault, status in FAILURES)
    before = old.results[provider]
    if fault and before.row.status == "ok":
        return Change(before, after, "broken", None, fault, is_regression=True)
    if fault:
        is_worse = _SEVERITY[status] > _SEVERITY[before.row.status]
        return Change(before, after, "not ok", None, fault, is_worse)
    if before.row.status != "ok":
        return Change(before, after, "fixed")
    if obstacle := _obstacle(before, after, not all(measured)):
        return Change(before, after, "not compared", None, obstacle, is_regression=any(measured))
    judgement = judge(old, new, provider, typical, z, fail_on)
    reason = FLAGS["shared-gpu"] if before.is_shared or after.is_shared else ""
    regressed = judgement.verdict == "slower" and judgement.change > fail_on
    return Change(before, after, judgement.verdict, judgement, reason, regressed)


def _obstacle(before: Result, after: Result, is_interpreted: bool) -> str:
    if not before.method or not after.method:
        return "interpreted rows have no times" if is_interpreted else "a row has no usable sample"
    for what, old, new in zip(_METHOD_PARTS, before.method, after.method, strict=True):
        if old != new:
            return f"the {what} differ: {old}, then {new}"
    return ""
