"""A run as its reader thinks of it: one file, or all the shards that one plan was split into."""

from collections.abc import Iterable, Iterator
from dataclasses import astuple, dataclass

from crossgemm.results.result import CaseResults, Repeat, Result, merge_repeats
from crossgemm.results.schema import Header, Run
from crossgemm.specs import Case


@dataclass(frozen=True)
class Sweep:
    parts: list[Run]  # oldest first
    cases: list[CaseResults]

    @property
    def header(self) -> Header:
        return self.parts[0].header

    @property
    def is_measured(self) -> bool:
        return self.header.evidence == "measured"

    @property
    def date(self) -> str:
        return self.header.started[:16].replace("T", " ")

    def results(self) -> Iterator[Result]:
        for case in self.cases:
            yield from case.results.values()

    def by_workload(self) -> dict[tuple[str, str], list[CaseResults]]:
        """Cases by workload and variant."""
        groups: dict[tuple[str, str], list[CaseResults]] = {}
        for entry in self.cases:
            groups.setdefault((entry.case.workload, entry.case.variant), []).append(entry)
        return groups

    @property
    def shortfall(self) -> str:
        """What the plan asked for that is not here; empty when nothing is."""
        shards = _shard_count(self.header)
        if shards.isdecimal() and len(self.parts) < int(shards):
            return f"Incomplete: {len(self.parts)} of {shards} shards are here."
        planned = self.header.plan.get("cases")
        if isinstance(planned, int) and len(self.cases) < planned:
            return f"Incomplete: {len(self.cases)} of {planned} cases finished."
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
            *(str(header.plan.get(key)) for key in ("digest", "cache", "timer")),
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
