"""Replays tuning records in a worker, so that one that crashes or hangs costs only its verdict."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from crossgemm.errors import InputError
from crossgemm.suite.processes.supervisor import Supervisor
from crossgemm.suite.processes.worker import NeedsEvents, WorkerLost
from crossgemm.tuned.files import Located


class Verdict(NamedTuple):
    located: Located
    status: str  # a row's, or "stale": made for another device, Triton or kernel source
    reason: str


def split_stale(
    found: Sequence[Located], supervisor: Supervisor
) -> tuple[list[Located], list[Verdict]]:
    """The records that this device would use, and a verdict for each of the rest."""
    causes = supervisor.device.staleness([one.record for one in found])
    pairs = list(zip(found, causes, strict=True))
    if all(causes):
        raise InputError(f"no record applies here: {found[0].where} was {causes[0]}")
    return (
        [one for one, cause in pairs if not cause],
        [Verdict(one, "stale", cause) for one, cause in pairs if cause],
    )


def validate(found: Sequence[Located], supervisor: Supervisor) -> Iterator[Verdict]:
    current, stale = split_stale(found, supervisor)
    yield from stale
    if supervisor.device.environment().timer != "none":
        records = [one.record for one in current]
        supervisor.compile([(one.case, one.provider, one.config) for one in records])
    track = supervisor.progress.track
    for one in track(current, "replaying", len(current), lambda x: x.record.case.label):
        try:
            supervisor.compiled(one.record.case)
            row = supervisor.fallible.replay(one.record)
        except WorkerLost as lost:
            yield Verdict(one, *lost.failure)
        except NeedsEvents:
            yield Verdict(one, "failed", "its launch cannot be captured in a graph")
        else:
            yield Verdict(one, row.status, row.reason)
