"""A run as its reader thinks of it: one file, or all the shards that one plan was split into."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import astuple, dataclass
from functools import cached_property

from crossgemm.errors import InputError
from crossgemm.results.grouping import grouped, workload_key
from crossgemm.results.result import CaseResults, Repeat, Result, commonest_method, merge_repeats
from crossgemm.results.schema import Header, Method, Run
from crossgemm.specs import Case
from crossgemm.wording import counted


@dataclass(frozen=True)
class Sweep:
    parts: list[Run]  # oldest first
    cases: list[CaseResults]
    hidden: Sequence[CaseResults] = ()  # of the workloads that were not asked for

    @property
    def header(self) -> Header:
        return self.parts[0].header

    @property
    def is_measured(self) -> bool:
        return self.header.evidence == "measured"

    @property
    def date(self) -> str:
        return self.header.started[:16].replace("T", " ")

    @cached_property
    def method(self) -> Method:
        """That of most cases. One may have fallen back to the events timer."""
        plan = self.header.plan
        asked = (("launch", "chained"), ("cache", "cold"), ("timer", "none"))
        return commonest_method(result.method for result in self.results()) or Method(
            *(str(plan.get(key) or usual) for key, usual in asked)
        )

    @property
    def ignores_records(self) -> bool:
        return self.option("tuning") == "defaults"

    def option(self, name: str) -> str:
        return _option(self.header, name)

    def results(self) -> Iterator[Result]:
        for case in self.cases:
            yield from case.results.values()

    def by_workload(self) -> dict[tuple[str, str], list[CaseResults]]:
        """Cases by workload and variant."""
        return grouped(self.cases, lambda entry: workload_key(entry.case))

    @cached_property
    def shortfall(self) -> str:
        """What the plan asked for that is not here; empty when nothing is."""
        shards = _shard_count(self.header)
        if shards.isdecimal() and len(self.parts) < int(shards):
            return f"Incomplete: {len(self.parts)} of {shards} shards are here."
        done = {(m.case, m.case.name, m.repeat) for run in self.parts for m in run.measurements}
        cases = len({(case, name) for case, name, _ in done})
        planned, repeats = self.header.plan.get("cases"), self.header.plan.get("repeats")
        if isinstance(planned, int) and cases < planned:
            return f"Incomplete: {cases} of {counted(planned, 'case')} finished."
        if isinstance(repeats, int) and len(done) < repeats * cases:
            return f"Incomplete: {len(done) // cases} of {repeats} repeats finished."
        return ""


def merge_sweeps(runs: Iterable[Run]) -> list[Sweep]:
    """Oldest first. A shard that its sweep already has begins another sweep of the same plan."""
    sweeps: list[list[Run]] = []
    latest: dict[tuple[object, ...], list[Run]] = {}
    for run in sorted(runs, key=lambda run: run.header.started):
        header, shard = run.header, run.header.plan.get("shard")
        plan = (
            header.device.name,
            *sorted(header.software.items()),
            *sorted((key, str(value)) for key, value in header.plan.items() if key != "shard"),
            _option(header, "tuning"),
            _shard_count(header),
        )
        parts = latest.get(plan, [])
        if shard and parts and all(part.header.plan["shard"] != shard for part in parts):
            parts.append(run)
            continue
        sweeps.append([run])
        if shard:
            latest[plan] = sweeps[-1]
    return [Sweep(parts, _merge_cases(parts)) for parts in sweeps]


def only_workloads(sweeps: list[Sweep], names: Sequence[str]) -> list[Sweep]:
    """The sweeps that have any of these workloads, without their others. No names mean all."""
    if not names:
        return sweeps
    check_names("workload", names, (e.case.workload for sweep in sweeps for e in sweep.cases))
    narrowed = (
        Sweep(
            sweep.parts,
            [entry for entry in sweep.cases if entry.case.workload in names],
            [entry for entry in sweep.cases if entry.case.workload not in names],
        )
        for sweep in sweeps
    )
    return [sweep for sweep in narrowed if sweep.cases]


def check_names(kind: str, wanted: Iterable[str], present: Iterable[str]) -> None:
    known = dict.fromkeys(present)
    for name in wanted:
        if name not in known:
            raise InputError(
                f"these runs have no {kind} {name!r}; they have {', '.join(known) or 'none'}"
            )


def _option(header: Header, name: str) -> str:
    """What the run was given for --name. A plan holds only some options, and a command all."""
    given = re.search(rf" --{name}[ =](\S+)", header.command)
    return str(header.plan.get(name) or (given[1] if given else ""))


def _shard_count(header: Header) -> str:
    return str(header.plan.get("shard") or "").partition("/")[2]


def _merge_cases(parts: list[Run]) -> list[CaseResults]:
    # Two layers of a model can be one Case under two names, and each keeps its own row.
    repeats: dict[tuple[Case, str], dict[int, Repeat]] = {}
    for run in parts:
        for measurement in run.measurements:
            case = measurement.case
            # A case that was retried replaces its earlier attempt.
            repeats.setdefault((case, case.name), {})[measurement.repeat] = run, measurement
    cases = [merge_repeats(list(by_repeat.values())) for by_repeat in repeats.values()]
    if len(parts) > 1:
        cases.sort(key=lambda entry: astuple(entry.case))
    return cases
