"""Tuning records on the live device: which apply here, and whether they still pass the gate."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace

from crossgemm.backends.base import Backend
from crossgemm.errors import Unsupported
from crossgemm.ops.selection import Choice
from crossgemm.results.schema import Row
from crossgemm.specs import Case
from crossgemm.suite.gate.accuracy import Incorrect
from crossgemm.suite.measure.case import measure_case
from crossgemm.suite.measure.planning import plan_case
from crossgemm.suite.measure.providers import Provider, TritonProvider
from crossgemm.suite.plugins.provider import UserProvider
from crossgemm.suite.settings import Settings, Suspect
from crossgemm.suite.workloads.base import Implementation
from crossgemm.suite.workloads.registry import WORKLOADS
from crossgemm.tuned.record import PluginRecord, TuningRecord

# With every_config a provider launches the config that it is given, and not the op's own choice.
UNTIMED = Settings(timed=False, every_config=True)


class _Recorded(TritonProvider):
    def __init__(self, record: TuningRecord) -> None:
        self.name, self._config = record.provider, record.config

    def choices(self, case: Case, backend: Backend, settings: Settings) -> list[Choice]:
        return [Choice(self._config, "tuned")]


class _RecordedPlugin(UserProvider):
    def __init__(self, record: PluginRecord, plugin: UserProvider) -> None:
        super().__init__(plugin.name, plugin.kernels)
        self._config = record.config

    def implementations(
        self, case: Case, backend: Backend, settings: Settings
    ) -> Iterator[Implementation]:
        if self._config not in self.candidates(case, backend):
            raise Incorrect("the config is not one of the provider's")
        return self.launching(case, self._config, sweeps=True)


def staleness(record: TuningRecord, providers: Mapping[str, Provider], backend: Backend) -> str:
    key, workload, provider = record.key, record.case.workload, providers.get(record.provider)
    if provider is None or not provider.has_configs(workload):
        return f"tuned for the provider {record.provider}, whose configs no --plugin gives"
    return key.staleness(provider.tuning_key(backend.device, workload, key.problem, record.config))


def replay(
    record: TuningRecord,
    backend: Backend,
    announce: Callable[[Suspect], None],
    plugin: Provider | None = None,
) -> Row:
    """The record's config on its own case, through the checks that a timed run makes."""
    case = record.case
    provider: Provider = _Recorded(record)
    if isinstance(record, PluginRecord):
        assert isinstance(plugin, UserProvider)  # else the record is stale
        provider = _RecordedPlugin(record, plugin)
    try:
        if refusal := plan_case(case, [provider], backend, replace(UNTIMED, timed=True)).refusal:
            raise Unsupported(refusal)
        problem = WORKLOADS[case.workload].problem(case, backend)
    except Unsupported as reason:
        return Row(record.provider, "unsupported", str(reason))
    if problem != record.key.problem:  # else one launch would be checked, and another served
        return Row(record.provider, "failed", "its case is not the problem in its key")
    return measure_case(case, [provider], backend, UNTIMED, announce=announce).rows[0]
