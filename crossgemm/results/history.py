"""Each result against the last earlier run of the same case on the same device."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from crossgemm.results.compare import Change, compare, environment_changes
from crossgemm.results.sweep import Sweep
from crossgemm.specs import Case


@dataclass(frozen=True)
class Step:
    old: Sweep
    new: Sweep
    environment: list[tuple[str, str, str]]
    changes: list[Change]  # of the cases whose previous run is `old`


def history(sweeps: Iterable[Sweep]) -> Iterator[Step]:
    """`sweeps` come oldest first. The verdicts are those of `compare` on the two runs."""
    last_seen: dict[tuple[str, Case], Sweep] = {}
    for new in sweeps:
        device = new.header.device.name
        earlier = {e.case: old for e in new.cases if (old := last_seen.get((device, e.case)))}
        for old in {old.header.id: old for old in earlier.values()}.values():
            changes = [
                change
                for change in compare(old, new).changes
                if change.new and earlier.get(change.new.case) is old
            ]
            yield Step(old, new, environment_changes(old, new), changes)
        last_seen.update({(device, entry.case): new for entry in new.cases})
