"""The process that looks after one GPU of a fleet, and the parent's link to it."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple

from crossgemm.errors import DeviceLost
from crossgemm.results.schema import Measurement
from crossgemm.specs import Case
from crossgemm.suite.processes.supervisor import Supervisor
from crossgemm.suite.run.progress import Progress
from crossgemm.suite.settings import Environment, Losses, PlannedCase, Settings
from crossgemm.tuned.record import TuningRecord
from crossgemm.tuned.store import adopt_records


class Briefing(NamedTuple):
    """What a station must know to treat a case as any other of its kind would."""

    repeat: int
    records: list[TuningRecord]
    losses: dict[Case, Losses]  # configs that were ruled out as they compiled


class Station:
    """Its supervisor deals with a provider that crashes, as in a run on one GPU."""

    def __init__(self, settings: Settings) -> None:
        self._supervisor = Supervisor(settings, Progress())

    def start(self) -> Environment:
        self._environment: Environment = self.ask("environment")
        return self._environment

    def ask(self, method: str, *arguments: Any) -> Any:
        return self._supervisor.ask(method, *arguments)

    def compile_ahead(
        self, planned: Sequence[PlannedCase], records: list[TuningRecord]
    ) -> dict[Case, Losses]:
        adopt_records(records)
        self._supervisor.compile_ahead(self._environment.device, planned)
        return dict(self._supervisor.losses)

    def brief(self, briefing: Briefing) -> None:
        adopt_records(briefing.records)
        for case, losses in briefing.losses.items():
            self._supervisor.losses[case].update(losses)
        self._supervisor.begin_repeat(briefing.repeat)

    def measure(self, planned: PlannedCase) -> tuple[Measurement, list[TuningRecord]]:
        """With the case's tuning records, since the parent may have another cache."""
        measurement = self._supervisor.measure(planned)
        # A GPU that drops out fails every row, or leaves the next worker to the interpreter.
        if self.ask("environment") != self._environment:
            raise DeviceLost("its device or software changed during the run")
        tuned = [row.provider for row in measurement.rows if row.config_source == "tuned"]
        return measurement, self.ask("records", planned.case, tuned) if tuned else []


class StationLost(Exception):
    """The station died, or can no longer use its GPU."""


class Link(ABC):
    name: str  # for notices alone: it may name a host, which run files never do
    machine: str  # stations on one machine share compiled kernels
    has_gpu: bool

    @abstractmethod
    def launch(self) -> None:
        """Start a new station, without waiting for it."""

    @abstractmethod
    def call(self, method: str, *arguments: Any) -> Any:
        """A Station method's answer. Raises its InputError, and StationLost for all else."""

    @abstractmethod
    def kill(self) -> None:
        """Safe while another thread is in `call`, which then raises StationLost."""

    def close(self) -> None:
        """Kill it and free what it held, once no thread is in `call`."""
        self.kill()

    def new_output(self) -> str:
        """What the station has printed and nobody has shown yet."""
        return ""
