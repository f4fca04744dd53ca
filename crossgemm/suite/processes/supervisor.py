"""Keeps a device worker alive, and turns each of its deaths into one provider's failed row."""

import os
from collections import defaultdict
from collections.abc import Mapping, Sequence
from concurrent.futures import as_completed
from contextlib import suppress
from dataclasses import replace
from typing import Any, Self

from crossgemm.errors import InputError
from crossgemm.results.schema import Measurement, Row
from crossgemm.specs import Case, Device, KernelConfig
from crossgemm.suite.processes.pool import Pool, pool_size, run_pooled
from crossgemm.suite.processes.worker import NeedsEvents, Worker, WorkerLost
from crossgemm.suite.run.progress import Progress
from crossgemm.suite.settings import Failure, Losses, PlannedCase, Settings, Suspect

DEVICE_SERVICE = "crossgemm.suite.services.boot:device_service"
COMPILE_SERVICE = "crossgemm.suite.services.warm_cache:CompileService"
CASES_PER_WORKER = 200  # loaded kernels stay in host memory, some megabytes a case
FEW_KERNELS = 4  # compiled sooner than a pool starts
GRAPHS_A_PROCESS = 3  # of torch.compile's, which repay starting it
HOST_BYTES_A_PROCESS = 4 << 30  # one that runs torch.compile, with room for the other pool


class Supervisor:
    def __init__(
        self, settings: Settings, progress: Progress, environment: Mapping[str, str] | None = None
    ) -> None:
        self.settings, self._progress = settings, progress
        # Inductor's pool of compile processes would outlive its use, and ours is parallel already.
        self._environment = {"TORCHINDUCTOR_COMPILE_THREADS": "1", **(environment or {})}
        self._worker: Worker | None = None
        self._worker_cases = 0
        self.losses: defaultdict[Case, Losses] = defaultdict(dict)
        self._needs_events: set[str] = set()  # workloads
        self._repeat = 0

    def ask(self, method: str, *arguments: Any) -> Any:
        """A call that involves no provider, so that a failure is the set-up's."""
        try:
            return self.call(method, *arguments)
        except WorkerLost as lost:
            plugins = " with its plugins" if self.settings.plugins else ""
            raise InputError(f"cannot start on this device{plugins}: {lost}") from lost

    def compile_ahead(self, device: Device, planned: Sequence[PlannedCase]) -> None:
        """Compile on every core what the worker would compile on one."""
        kernels = self.ask("configs", planned, self.settings)
        graphs, size = self._graphs(planned)
        if size < 2:
            self.compile(device, kernels)
            return
        # These open the device, so they must be gone before anything is timed.
        with Pool(size, DEVICE_SERVICE, self.settings, environment=self._environment) as pool:
            futures = [pool.submit("precompile", job, self.settings.timeout_s) for job in graphs]
            self.compile(device, kernels)
            with suppress(WorkerLost):
                self.call("warm_up")
            failures = 0
            for done in self._progress.track(
                as_completed(futures), "compiling rivals", len(graphs)
            ):
                failures += bool(done.exception() or isinstance(done.result(), WorkerLost))
                if failures >= 2 * size:  # as where a GPU admits one process only
                    break

    def compile(self, device: Device, kernels: Sequence[tuple[Case, str, KernelConfig]]) -> None:
        if len(kernels) <= FEW_KERNELS:
            return
        jobs = [(device, case, config) for case, _, config in kernels]
        results = run_pooled(COMPILE_SERVICE, "warm_cache", jobs, self.settings.timeout_s)
        defaults = {(case, provider): config for case, provider, config in reversed(kernels)}
        for index, result in self._progress.track(results, "compiling", len(jobs)):
            case, provider, config = kernels[index]
            if isinstance(result, WorkerLost):
                status, reason = result.failure
                failure = Failure(status, f"while compiling: {reason}")
            elif result and self.settings.timed and config != defaults[case, provider]:
                failure = Failure("unsupported", result)  # pruned
            else:
                continue
            self.losses[case][Suspect(provider, config.label)] = failure

    def measure(self, planned: PlannedCase) -> Measurement:
        case, providers, refusal, _ = planned
        if refusal:
            return Measurement(case, [Row(name, "unsupported", refusal) for name in providers])
        if self._worker_cases >= CASES_PER_WORKER:
            self.fresh_process()
        self._worker_cases += 1
        losses = self.losses[case]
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

    def begin_repeat(self, repeat: int) -> None:
        """Each repeat runs in a fresh process, on the kernels that the first one chose."""
        if repeat != self._repeat:
            self._repeat = repeat
            self.fresh_process()
            if self.settings.tuning == "all":
                self.settings = replace(self.settings, tuning="missing")

    def fresh_process(self) -> None:
        self._worker_cases = 0
        if self._worker:
            self._worker.close()
            self._worker = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.fresh_process()

    def _graphs(self, planned: Sequence[PlannedCase]) -> tuple[list[tuple[Case, str]], int]:
        """The rivals that use torch.compile, and how many processes should share them."""
        try:
            graphs, room = self.call("graphs", planned)
        except WorkerLost:  # measuring finds whose fault that was
            return [], 0
        host_room = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // HOST_BYTES_A_PROCESS
        return graphs, min(pool_size(), len(graphs) // GRAPHS_A_PROCESS, room, host_room)

    def _measure_around_losses(self, case: Case, providers: Sequence[str]) -> Measurement:
        """Try until no worker dies. Raises WorkerLost for a death that is nobody's alone."""
        losses, limit_s = self.losses[case], self.settings.timeout_s
        killed_before = False
        while True:
            settings = self.settings
            if case.workload in self._needs_events:
                settings = replace(settings, timer="events")
            try:
                return self.call("measure", case, providers, settings, losses, timeout_s=limit_s)
            except NeedsEvents as cause:
                self._needs_events.add(case.workload)
                self._progress.note(
                    f"{cause} cannot be captured in a graph, so {case.workload} is timed by events"
                )
            except WorkerLost as lost:
                if lost.was_killed and not killed_before:  # once may be nobody's fault
                    killed_before = True
                    self._progress.note(f"{case.label} is tried again: {lost}")
                    continue
                if not lost.suspect.provider or lost.suspect in losses:
                    raise
                losses[lost.suspect] = lost.failure
                self._progress.note(f"{lost.suspect.provider} on {case.label}: {lost}")

    def call(self, method: str, *arguments: Any, **limit: float) -> Any:
        """Raises WorkerLost or NeedsEvents, after which the next call starts a new worker."""
        if self._worker is None:
            self._worker = Worker(DEVICE_SERVICE, self.settings, environment=self._environment)
        try:
            return self._worker.call(method, *arguments, **limit)
        except (WorkerLost, NeedsEvents):
            self._worker = None
            raise
        finally:
            if self._worker and (output := self._worker.new_output().rstrip()):
                self._progress.note(output)
