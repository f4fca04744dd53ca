"""Replays tuning records in a worker, so that one that crashes or hangs costs only its verdict."""

from collections.abc import Iterator, Sequence

from crossgemm.errors import InputError
from crossgemm.suite.processes.supervisor import Supervisor
from crossgemm.suite.processes.worker import NeedsEvents, WorkerLost
from crossgemm.tuned.files import Located


def staleness(found: Sequence[Located], supervisor: Supervisor) -> list[str]:
    """For each record, why this device would not use it; empty if it would."""
    causes = supervisor.device.staleness([one.record for one in found])
    if all(causes):
        raise InputError(f"no record applies here: {found[0].where} was {causes[0]}")
    return causes


def validate(
    found: Sequence[Located], supervisor: Supervisor
) -> Iterator[tuple[Located, str, str]]:
    """Each with a status, which is a row's or "stale", and the reason."""
    pairs = list(zip(found, staleness(found, supervisor), strict=True))
    yield from ((one, "stale", cause) for one, cause in pairs if cause)
    current = [one for one, cause in pairs if not cause]
    if supervisor.device.environment().timer != "none":
        records = [one.record for one in current]
        supervisor.compile([(one.case, one.provider, one.config) for one in records])
    track = supervisor.progress.track
    for one in track(current, "replaying", len(current), lambda x: x.record.case.label):
        try:
            supervisor.compiled(one.record.case)
            row = supervisor.fallible.replay(one.record)
        except WorkerLost as lost:
            yield one, *lost.failure
        except NeedsEvents as cause:
            yield one, "failed", str(cause)
        else:
            yield one, row.status, row.reason
