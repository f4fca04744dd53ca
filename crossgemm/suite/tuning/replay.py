"""Tuning records on the live device: which apply here, and whether they still pass the gate."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from crossgemm.backends.base import Backend
from crossgemm.errors import Unsupported
from crossgemm.ops.selection import Choice, current_records, tuning_key
from crossgemm.results.schema import Row
from crossgemm.specs import Case
from crossgemm.suite.measure.case import measure_case
from crossgemm.suite.measure.planning import plan_case
from crossgemm.suite.measure.providers import TritonProvider
from crossgemm.suite.settings import Settings, Suspect
from crossgemm.suite.workloads.registry import WORKLOADS
from crossgemm.tuned.record import TuningRecord

# With every_config a provider launches the config that it is given, and not the op's own choice.
UNTIMED = Settings(timed=False, every_config=True)


class _Recorded(TritonProvider):
    def __init__(self, record: TuningRecord) -> None:
        self.name, self._config = record.provider, record.config

    def choices(self, case: Case, backend: Backend, settings: Settings) -> list[Choice]:
        return [Choice(self._config, "tuned")]


def staleness(record: TuningRecord, backend: Backend) -> str:
    key = record.key
    return key.staleness(tuning_key(backend.device, key.problem, record.config.kernel))


def case_records(case: Case, providers: Sequence[str], backend: Backend) -> list[TuningRecord]:
    problem = WORKLOADS[case.workload].problem(case, backend)
    found = (current_records(backend, problem, provider).get(problem.m) for provider in providers)
    return [record for record in found if record]


def replay(record: TuningRecord, backend: Backend, announce: Callable[[Suspect], None]) -> Row:
    """The record's config on its own case, through the checks that a timed run makes."""
    case, provider = record.case, _Recorded(record)
    try:
        if refusal := plan_case(case, [provider], backend, replace(UNTIMED, timed=True)).refusal:
            raise Unsupported(refusal)
        problem = WORKLOADS[case.workload].problem(case, backend)
    except Unsupported as reason:
        return Row(record.provider, "unsupported", str(reason))
    if problem != record.key.problem:  # else one launch would be checked, and another served
        return Row(record.provider, "failed", "its case is not the problem in its key")
    return measure_case(case, [provider], backend, UNTIMED, announce=announce).rows[0]
