"""Compiles on every core what the device worker would compile on one."""

import os
from collections import defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import Future, as_completed
from contextlib import suppress
from random import Random
from typing import TYPE_CHECKING, Any

from crossgemm.specs import Case, Device
from crossgemm.suite.processes.pool import COMPILING, Allowance, Pool, pool_size
from crossgemm.suite.processes.worker import Worker, WorkerLost
from crossgemm.suite.run.progress import Progress
from crossgemm.suite.settings import Failure, Kernel, Losses, RivalJob, Settings, Suspect
from crossgemm.tuned.plugin_config import PluginConfig

if TYPE_CHECKING:
    from crossgemm.suite.services.device import DeviceService
    from crossgemm.suite.services.warm_cache import CompileService

COMPILE_SERVICE = "crossgemm.suite.services.warm_cache:CompileService"
NICENESS = 10  # the process that is timing meanwhile must never wait for a core
FEW_KERNELS = 4  # compiled sooner than a pool starts
JOBS_A_PROCESS = 3  # of the rivals', which repay starting it
CONTEXT_BYTES = 1 << 30  # what a process takes by opening the device and its libraries
HOST_BYTES_A_PROCESS = 4 << 30  # one that runs torch.compile, with room for the other pool


class CompileAhead:
    def __init__(self, settings: Settings, progress: Progress) -> None:
        self._settings, self._progress = settings, progress
        self._plugins: set[str] = set()  # providers
        self._pools: list[Pool[Any]] = []
        self._results: defaultdict[Case, dict[Suspect, Future[Any]]] = defaultdict(dict)

    def start(self, device: Device, kernels: Sequence[Kernel]) -> None:
        """These workers never open the device, so they go on while earlier cases are timed."""

        def new_worker() -> "Worker[CompileService]":
            return Worker(COMPILE_SERVICE, NICENESS, environment=COMPILING)

        def work(service: "CompileService", job: Kernel) -> str:
            case, provider, config = job
            if isinstance(config, PluginConfig):
                return service.warm_plugin(device, self._settings.plugins, case, provider, config)
            return service.warm_cache(device, case, config)

        jobs = list(dict.fromkeys(kernels))
        self._plugins |= {name for _, name, config in jobs if isinstance(config, PluginConfig)}
        if len(jobs) > FEW_KERNELS:
            pool = Pool(new_worker, work, jobs, self._settings.timeout_s)
            self._pools.append(pool)
            for (case, provider, config), result in zip(jobs, pool.results, strict=True):
                self._results[case][Suspect(provider, config.label)] = result

    def losses(self, case: Case) -> Losses:
        """Waits for the case's kernels. A provider's first is its default, and never pruned."""
        losses, providers = {}, set()
        for suspect, result in self._results.get(case, {}).items():
            answer = result.result()
            if isinstance(answer, WorkerLost):
                # A plugin may die of having no device and no data here, and yet be right.
                if suspect.provider not in self._plugins or answer.failure.status == "timeout":
                    losses[suspect] = Failure(answer.failure.status, f"while compiling: {answer}")
            elif answer and self._settings.timed and suspect.provider in providers:
                losses[suspect] = Failure("unsupported", answer)
            providers.add(suspect.provider)
        return losses

    def compile_rivals(
        self,
        jobs: Sequence[RivalJob],
        free_bytes: int,
        new_worker: Callable[[], "Worker[DeviceService]"],
        meanwhile: Callable[[], None],
    ) -> None:
        """Fills their caches on disk. These workers open the device, so they end before this."""
        host_room = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // HOST_BYTES_A_PROCESS
        room = free_bytes // (3 * CONTEXT_BYTES)
        size = min(pool_size(), len(jobs) // JOBS_A_PROCESS, room, host_room)
        if size < 2:
            return
        memory = Allowance(free_bytes - size * CONTEXT_BYTES)

        def work(service: "DeviceService", job: RivalJob) -> None:
            with memory.taking(job.device_bytes):
                service.precompile(job.case, job.provider)

        # Neighbours often need the same kernel, or much memory.
        jobs, failures = Random(0).sample(jobs, len(jobs)), 0
        with Pool(new_worker, work, jobs, self._settings.timeout_s, size) as pool:
            self._pools.append(pool)
            with suppress(WorkerLost):
                meanwhile()
            results = as_completed(pool.results)
            for done in self._progress.track(results, "compiling rivals", len(jobs)):
                failures += bool(done.exception() or isinstance(done.result(), WorkerLost))
                if failures >= 2 * size:  # as where a GPU admits one process only
                    break

    def kill(self) -> None:
        for pool in self._pools:
            pool.kill()

    def finish(self) -> None:
        for pool in self._pools:
            pool.join()
