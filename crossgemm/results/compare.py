"""Two runs, matched case by case and provider by provider."""

from dataclasses import dataclass
from itertools import chain
from pathlib import Path

from crossgemm.errors import InputError
from crossgemm.results.reader import find_runs
from crossgemm.results.result import CaseResults, Result
from crossgemm.results.sweep import Sweep, merge_sweeps
from crossgemm.results.verdict import Judgement, critical_z, judge, typical_shifts

DEFAULT_FAIL_ON = 0.05
_METHOD_PARTS = ("launches", "caches", "timers")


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
class Comparison:
    old: Sweep
    new: Sweep
    fail_on: float
    changes: list[Change]

    @property
    def regressions(self) -> list[Change]:
        return [change for change in self.changes if change.is_regression]

    @property
    def refusal(self) -> str:
        """Why finding no regression would mean nothing; empty when it means something."""
        if all(change.verdict in ("added", "missing") for change in self.changes):
            return "they have no case and provider in common"
        both_interpreted = not self.old.is_measured and not self.new.is_measured
        if both_interpreted or any(change.judgement for change in self.changes):
            return ""
        return next((c.reason for c in self.changes if c.verdict == "not compared"), "")


def read_sweep(path: Path) -> Sweep:
    sweeps = merge_sweeps(find_runs([path]))
    if len(sweeps) > 1:
        raise InputError(
            f"{path} holds {len(sweeps)} separate runs; name one, "
            f"such as the newest, {sweeps[-1].parts[0].path}"
        )
    return sweeps[0]


def compare(old: Sweep, new: Sweep, fail_on: float = DEFAULT_FAIL_ON) -> Comparison:
    by_name = {(entry.case, entry.case.name): entry for entry in old.cases}
    by_case = {entry.case: entry for entry in old.cases}
    workloads = [
        [(by_name.get((e.case, e.case.name)) or by_case.get(e.case), e) for e in cases]
        for cases in new.by_workload().values()
    ]
    matched = [[(before, after) for before, after in pairs if before] for pairs in workloads]
    z = critical_z(sum(len(a.results.keys() & b.results.keys()) for a, b in chain(*matched)))
    changes = [
        _change(before, after, provider, typical, z, fail_on)
        for pairs, typical in zip(workloads, map(typical_shifts, matched), strict=True)
        for before, after in pairs
        for provider in after.results
    ]
    present = {(result.case, result.row.provider) for result in new.results()}
    changes += [
        Change(result, None, "missing")
        for result in old.results()
        if (result.case, result.row.provider) not in present
    ]
    return Comparison(old, new, fail_on, changes)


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
        "cores": str(header.device.cores),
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
) -> Change:
    after = new.results[provider]
    fault = "" if after.row.status == "ok" else f"{after.row.status}: {after.row.reason}"
    if old is None or provider not in old.results:
        return Change(None, after, "added", reason=fault)
    before = old.results[provider]
    if fault:
        broke = before.row.status == "ok"
        return Change(before, after, "broken" if broke else "not ok", None, fault, broke)
    if before.row.status != "ok":
        return Change(before, after, "fixed")
    if obstacle := _obstacle(before, after):
        return Change(before, after, "not compared", reason=obstacle)
    judgement = judge(old, new, provider, typical, z, fail_on)
    regressed = judgement.verdict == "slower" and judgement.change > fail_on
    return Change(before, after, judgement.verdict, judgement, is_regression=regressed)


def _obstacle(before: Result, after: Result) -> str:
    if not before.method or not after.method:
        return "interpreted rows have no times"
    for what, old, new in zip(_METHOD_PARTS, before.method, after.method, strict=True):
        if old != new:
            return f"the {what} differ: {old}, then {new}"
    return ""
