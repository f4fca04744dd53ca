"""Keeps a device worker alive, and turns each of its deaths into one provider's failed row."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from operator import methodcaller
from typing import TYPE_CHECKING, Any, Self

from crossgemm.errors import InputError
from crossgemm.results.schema import Measurement, Row
from crossgemm.specs import Case
from crossgemm.suite.processes.ahead import CompileAhead
from crossgemm.suite.processes.worker import (
    START_TIMEOUT_S,
    NeedsEvents,
    Worker,
    WorkerLost,
    proxy,
)
from crossgemm.suite.run.progress import Progress
from crossgemm.suite.settings import Environment, Kernel, Losses, PlannedCase, Settings, Suspect

if TYPE_CHECKING:
    from crossgemm.suite.services.device import DeviceService

DEVICE_SERVICE = "crossgemm.suite.services.boot:device_service"
CASES_PER_WORKER = 400  # loaded kernels stay in host memory, some megabytes a case


class Supervisor:
    # The worker's service. Calls through `device` involve no provider, so a failure is the set-up's
    # and raises InputError. Those through `fallible` raise WorkerLost or NeedsEvents.
    device: "DeviceService"
    fallible: "DeviceService"

    def __init__(
        self, settings: Settings, progress: Progress, variables: Mapping[str, str] | None = None
    ) -> None:
        self.settings, self.progress = settings, progress
        self.device = proxy(self._ask)
        self.fallible = proxy(lambda call: self._call(call, settings.timeout_s))
        # Inductor's pool of compile processes would outlive its use, and ours is parallel already.
        variables = {"TORCHINDUCTOR_COMPILE_THREADS": "1", **(variables or {})}
        self._new_worker = partial(Worker, DEVICE_SERVICE, settings, environment=variables)
        self._worker: Worker[DeviceService] | None = None
        self._environment: Environment | None = None  # the first worker's
        self._ahead = CompileAhead(settings, progress)
        self._losses: defaultdict[Case, Losses] = defaultdict(dict)
        self._needs_events: set[str] = set()  # workloads
        self._worker_cases = self._repeat = 0
        self._is_killed = False

    def compile_ahead(self, planned: Sequence[PlannedCase]) -> None:
        """Returns when the device is free to be timed, while our kernels are still compiling.

        Timing waits for the rivals alone, so they get every core first.
        """
        kernels = cache(lambda: self.device.configs(planned, self.settings))

        def meanwhile() -> None:
            kernels()
            self.fallible.warm_up()

        with suppress(WorkerLost):  # measuring finds whose fault that was
            jobs, free_bytes = self.fallible.compiling_rivals(planned)
            self._ahead.compile_rivals(jobs, free_bytes, self._new_worker, meanwhile)
        self.compile(kernels())

    def compile(self, kernels: Sequence[Kernel]) -> None:
        self._ahead.start(self.device.environment().device, kernels)

    def compiled(self, case: Case) -> Losses:
        """Waits for the case's kernels, and returns the configs that compiling ruled out."""
        if self._needs_events or (self._environment and self._environment.timer == "events"):
            self._ahead.finish()  # that timer counts on the host keeping its pace
        return self._ahead.losses(case)

    def measure(
        self, planned: PlannedCase, repeat: int = 0, ruled_out: Losses | None = None
    ) -> Measurement:
        """`ruled_out` is from `compiled`, of another supervisor that compiles for this machine."""
        case, providers, refusal, _ = planned
        if refusal:
            return Measurement(case, [Row(name, "unsupported", refusal) for name in providers])
        if repeat and self.settings.tuning == "all":  # repeats use the first one's choices
            self.settings = replace(self.settings, tuning="missing")
        if repeat != self._repeat or self._worker_cases >= CASES_PER_WORKER:
            self._close_worker()
        self._worker_cases, self._repeat = self._worker_cases + 1, repeat
        losses = self._losses[case]
        losses |= self.compiled(case) | (ruled_out or {})
        try:
            return self._measure_around_losses(case, providers)
        except WorkerLost:
            pass
        # It died while several ran. Each runs alone, and those that survive race again.
        for name in providers:
            try:
                self._measure_around_losses(case, [name])
            except WorkerLost as lost:
                losses[Suspect(name)] = lost.failure
        try:
            return self._measure_around_losses(case, providers)
        except WorkerLost as lost:
            return Measurement(case, [Row(name, *lost.failure) for name in providers])

    def kill(self) -> None:
        """Safe from another thread, whose call then raises InputError."""
        self._is_killed = True
        self._ahead.kill()
        if worker := self._worker:
            worker.kill()

    def close(self) -> None:
        self._ahead.kill()
        self._ahead.finish()
        self._close_worker()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _measure_around_losses(self, case: Case, providers: Sequence[str]) -> Measurement:
        """Try until no worker dies. Raises WorkerLost for a death that is nobody's alone."""
        losses, killed_before = self._losses[case], False
        while True:
            settings = self.settings
            if case.workload in self._needs_events:
                settings = replace(settings, timer="events")
            try:
                return self.fallible.measure(case, providers, settings, losses)
            except NeedsEvents as cause:
                self._needs_events.add(case.workload)
                self._ahead.finish()
                self.progress.note(f"{cause}, so {case.workload} is timed by events")
            except WorkerLost as lost:
                if lost.was_killed and not killed_before:  # once may be nobody's fault
                    killed_before = True
                    self.progress.note(f"{case.label} is tried again: {lost}")
                    continue
                if not lost.suspect.provider or lost.suspect in losses:
                    raise
                losses[lost.suspect] = lost.failure
                self.progress.note(f"{lost.suspect.provider} on {case.label}: {lost}")

    def _ask(self, call: methodcaller) -> Any:
        try:
            return self._call(call, START_TIMEOUT_S)
        except WorkerLost as lost:
            plugins = " with its plugins" if self.settings.plugins else ""
            raise InputError(f"cannot start on this device{plugins}: {lost}") from lost

    def _call(self, call: methodcaller, timeout_s: float) -> Any:
        if self._worker is None and not self._is_killed:
            self._worker = self._new_worker(show=self.progress.note)
            self._check_worker()
        try:
            if self._worker and not self._is_killed:
                return call(self._worker.service(timeout_s))
        except (WorkerLost, NeedsEvents):
            self._worker = None
            if not self._is_killed:
                raise
        raise InputError("it was stopped")

    def _check_worker(self) -> None:
        """A GPU that drops out leaves a new worker to the interpreter, and a file may be edited."""
        try:
            now = self.device.environment()
            self._environment = self._environment or now
            if change := now.change_from(self._environment):
                raise InputError(f"a worker changed during the run: {change}")
        except InputError:
            self._close_worker()
            raise

    def _close_worker(self) -> None:
        self._worker_cases = 0
        if self._worker:
            self._worker.close()
            self._worker = None
