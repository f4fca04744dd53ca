"""Each run of a device against the earlier ones that were tuned and timed the same way.

A row is judged against the last night on which it passed, so a slowdown neither hides behind a
broken night nor becomes the new normal by lasting.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from crossgemm.results.compare import (
    DEFAULT_FAIL_ON,
    Change,
    Comparison,
    compare,
    environment_changes,
)
from crossgemm.results.grouping import workload_key
from crossgemm.results.result import CaseResults, Result
from crossgemm.results.schema import FAILURES, Method
from crossgemm.results.sweep import Sweep
from crossgemm.specs import Case
from crossgemm.wording import counted

# The gravest first. "still" marks a fault that an earlier night showed.
FAULTS = ("broken", "slower", "missing", "not compared")
MARKS = (*FAULTS, "still broken", "still slower", "recovered", "faster")

_RowKey = tuple[Case, str, str]  # with the layer's name and the provider


@dataclass(frozen=True)
class Finding:
    change: Change
    against: Sweep | None
    mark: str  # one of MARKS, or empty


@dataclass(frozen=True)
class Night:
    sweep: Sweep
    shortfall: str  # empty unless the run is unfinished, or covers only a part of the usual cases
    environment: list[tuple[str, str, str]]  # what changed since the night before
    findings: list[Finding]  # one for each row, in order, and then one for each that vanished


class _Seen(NamedTuple):
    sweep: Sweep
    entry: CaseResults


@dataclass
class _Memory:
    """Where each provider was seen on each case. A renamed layer is found by its sizes."""

    _seen: dict[tuple[Case, str | None], dict[str, _Seen]] = field(default_factory=dict)

    def of(self, case: Case) -> dict[str, _Seen]:
        return self._seen.get((case, case.name)) or self._seen.get((case, None), {})

    def put(self, case: Case, providers: dict[str, _Seen]) -> None:
        self._seen[case, case.name] = self._seen[case, None] = providers


def history(sweeps: Iterable[Sweep]) -> Iterator[Night]:
    """A night for each of `sweeps`, which come oldest first."""
    tracks: dict[tuple[str, Method, bool], _Track] = {}
    for sweep in sweeps:
        key = sweep.header.device.name, sweep.method, sweep.ignores_records
        yield tracks.setdefault(key, _Track()).add(sweep)


class _Track:
    """One device and method."""

    def __init__(self) -> None:
        self._passed, self._previous = _Memory(), _Memory()
        self._faults: dict[_RowKey, str] = {}
        self._last: Sweep | None = None
        self._usual: Sweep | None = None

    def add(self, sweep: Sweep) -> Night:
        shortfall = self._shortfall(sweep)
        judged = _judge(self._passed, sweep)
        worsened: set[_RowKey] = set()
        if any(self._faults.get(key) == "slower" for key in judged):
            since = _judge(self._previous, sweep)
            worsened = {key for key, found in since.items() if found.change.is_regression}
        findings = [
            replace(found, mark=self._mark(key, found.change, key in worsened))
            for key, found in judged.items()
        ]
        findings += self._vanished(sweep)
        self._remember(sweep, judged)
        environment = environment_changes(self._last, sweep) if self._last else []
        self._last = sweep
        return Night(sweep, shortfall, environment, findings)

    def _shortfall(self, sweep: Sweep) -> str:
        if sweep.shortfall:
            return sweep.shortfall
        usual, suite = self._usual, sweep.header.suite
        if usual and suite in ("custom", usual.header.suite):
            cases, usual_cases = ({entry.case for entry in one.cases} for one in (sweep, usual))
            if cases < usual_cases:
                expected = counted(len(usual_cases), "case")
                return f"Incomplete: {len(cases)} of the usual {expected} ran."
        if not usual or suite != "custom" or usual.header.suite == "custom":
            self._usual = sweep
        return ""

    def _mark(self, key: _RowKey, change: Change, has_worsened: bool) -> str:
        earlier, status = self._faults.get(key), change.latest.row.status
        if change.is_regression and change.verdict == "not compared":
            if earlier == change.verdict:  # the row's new timer has come to stay
                del self._faults[key]
                return ""
            self._faults[key] = change.verdict
            return change.verdict
        if status in FAILURES or change.is_regression:
            fault = self._faults[key] = "slower" if status == "ok" else "broken"
            if fault != earlier or has_worsened:
                return fault
            return "" if status == "unsupported" else f"still {fault}"
        if not _passes(change):
            return ""
        if self._faults.pop(key, None):
            return "recovered"
        judgement = change.judgement
        is_gain = judgement and change.verdict == "faster" and judgement.change < -DEFAULT_FAIL_ON
        return "faster" if is_gain else ""

    def _vanished(self, sweep: Sweep) -> list[Finding]:
        return [
            Finding(Change(seen.entry.results[provider], None, "missing"), seen.sweep, "missing")
            for entry in sweep.cases
            for provider, seen in self._previous.of(entry.case).items()
            if provider not in entry.results and seen.entry.outcome(provider) == "ok"
        ]

    def _remember(self, sweep: Sweep, judged: dict[_RowKey, Finding]) -> None:
        for entry in sweep.cases:
            case, seen = entry.case, _Seen(sweep, entry)
            passed = dict(self._passed.of(case))
            for provider, result in entry.results.items():
                change = judged[_key(result)].change
                has_passed = change.old is not None and change.old.row.status == "ok"
                is_sound = _key(result) not in self._faults and not sweep.shortfall
                if not has_passed or (is_sound and _passes(change)):
                    passed[provider] = seen
            self._passed.put(case, passed)
            self._previous.put(case, dict.fromkeys(entry.results, seen))


def _key(result: Result) -> _RowKey:
    return result.case, result.case.name, result.row.provider


def _passes(change: Change) -> bool:
    """Whether later nights may be judged against this row. A doubtful time would excuse them."""
    result, judgement = change.latest, change.judgement
    is_suspect = judgement is not None and judgement.change > DEFAULT_FAIL_ON
    return result.row.status == "ok" and not result.is_shared and not is_suspect


def _judge(memory: _Memory, sweep: Sweep) -> dict[_RowKey, Finding]:
    """Every row by the rules of `compare`, against the night that `memory` has for it.

    The earlier cases are gathered into one run, so the cost does not grow with the nights that
    they come from. Only where a case's providers come from different nights does it take more.
    """
    findings = {
        _key(result): Finding(Change(None, result, "added"), None, "") for result in sweep.results()
    }
    nights = []
    for entry in sweep.cases:
        known = memory.of(entry.case)
        own = {id(known[name].entry): known[name] for name in entry.results if name in known}
        if own:
            nights.append((entry.case, list(own.values())))
    for turn in range(max((len(own) for _, own in nights), default=0)):
        cases = [replace(own[min(turn, len(own) - 1)].entry, case=case) for case, own in nights]
        for change in _with_slowdowns(compare(replace(sweep, cases=cases), sweep)):
            if change.old and change.new:
                provider = change.new.row.provider
                seen = memory.of(change.new.case).get(provider)
                if seen and seen.entry.results[provider] is change.old:
                    findings[_key(change.new)] = Finding(change, seen.sweep, "")
    return findings


def _with_slowdowns(comparison: Comparison) -> Iterator[Change]:
    """Where a geomean slowed down, the rows that drew it down are regressions too."""
    slowdowns = {(one.workload, one.variant, one.provider): one for one in comparison.slowdowns}
    for change in comparison.changes:
        case, provider = change.latest.case, change.latest.row.provider
        found = slowdowns.get((*workload_key(case), provider)) or slowdowns.get(("", "", provider))
        if found and change.judgement and change.judgement.change > 0:
            whose = "workload's" if found.workload else "run's"
            reason = f"the {whose} geomean is {found.change:.1%} slower"
            change = replace(change, reason=reason, is_regression=True)
        yield change
