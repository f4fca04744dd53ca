"""Hands each case to a free GPU of its kind, and to another if that one is lost."""

from collections import Counter, deque
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from operator import methodcaller
from typing import TYPE_CHECKING, Any, Self

from crossgemm.errors import InputError
from crossgemm.results.schema import Measurement, Row
from crossgemm.suite.fleet.gpu_worker import GpuWorker
from crossgemm.suite.processes.worker import proxy
from crossgemm.suite.run.progress import Progress
from crossgemm.suite.settings import Environment, PlannedCase

if TYPE_CHECKING:
    from crossgemm.suite.services.device import DeviceService

ATTEMPTS = 3  # a case that takes down this many GPU workers is the cause


class Kind:
    """The GPU workers that have the same device, software and plugins."""

    def __init__(self, environment: Environment) -> None:
        self.environment = environment
        self.workers: list[GpuWorker] = []
        self.compilers: dict[str, GpuWorker] = {}  # by machine
        self.device: DeviceService = proxy(self._ask)  # of the first worker that answers

    def _ask(self, call: methodcaller) -> Any:
        causes = []
        for worker in self.workers:
            try:
                return worker.call(lambda one: call(one.device))
            except InputError as cause:
                causes.append(cause)
        raise causes[0]


class Fleet:
    """Threads only wait for GPU workers. Every decision is made in the caller's thread."""

    def __init__(self, workers: Sequence[GpuWorker], progress: Progress) -> None:
        self._workers, self._progress = workers, progress
        self._threads = ThreadPoolExecutor(len(workers))
        # A worker's case, or None while it restarts, which may outlast a repeat.
        self._running: dict[Future[Any], tuple[Kind, GpuWorker, PlannedCase | None]] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        for worker in self._workers:
            worker.kill()
        self._threads.shutdown()
        for worker in self._workers:
            worker.close()

    def start(self) -> list[Kind]:
        """A GPU that cannot start is left out with a notice, unless none can."""
        kinds: list[Kind] = []
        causes = {}
        for worker, started in [(one, self._launch(one)) for one in self._workers]:
            try:
                environment = started.result()
            except InputError as cause:
                worker.kill()
                causes[worker] = cause
                continue
            if all(kind.environment != environment for kind in kinds):
                kinds.append(Kind(environment))
            next(one for one in kinds if one.environment == environment).workers.append(worker)
            worker.is_up = True
        for worker, error in causes.items():
            if not kinds:
                raise InputError(f"{worker.name}: {error}") if worker.has_gpu else error
            self._progress.note(f"{worker.name} is left out: {error}")
        return kinds

    def compile_ahead(self, work: Mapping[Kind, list[PlannedCase]]) -> None:
        """One worker of each kind on each machine compiles for the others."""
        futures = {}
        for kind, cases in work.items():
            kind.compilers = {worker.machine: worker for worker in kind.workers}
            for worker in kind.compilers.values():
                futures[worker] = self._threads.submit(worker.compile_ahead, cases)
        for worker, future in futures.items():
            try:
                future.result()
            except InputError as cause:
                self._lose(worker, "while compiling", cause)

    def measure(
        self, work: Mapping[Kind, list[PlannedCase]], repeat: int
    ) -> Iterator[tuple[Kind, PlannedCase, Measurement]]:
        """Each case once, as it finishes. Some are missing only if a kind has no worker left."""
        queues = {kind: deque(cases) for kind, cases in work.items()}
        attempts: Counter[tuple[Kind, PlannedCase, str]] = Counter()
        while any(queue and kind.workers for kind, queue in queues.items()) or any(
            planned for *_, planned in self._running.values()
        ):
            for kind, queue in queues.items():
                self._assign(kind, queue, repeat)
            for future in wait(self._running, return_when=FIRST_COMPLETED).done:
                kind, worker, planned = self._running.pop(future)
                if planned is None:
                    self._rejoin(kind, worker, future)
                    continue
                try:
                    measurement = future.result()
                except InputError as cause:
                    self._lose(worker, f"on {planned.case.label}", cause)
                    if worker.losses_in_a_row > ATTEMPTS:  # so no one case is to blame
                        self._retire(kind, worker, "it keeps failing")
                    attempts[kind, planned, planned.case.name] += 1
                    if attempts[kind, planned, planned.case.name] < ATTEMPTS:
                        queues[kind].appendleft(planned)
                    else:
                        yield kind, planned, _given_up(planned)
                else:
                    worker.losses_in_a_row = 0
                    yield kind, planned, measurement

    def _assign(self, kind: Kind, queue: deque[PlannedCase], repeat: int) -> None:
        """A worker that is down restarts only if there is work that no other is free to take."""
        busy = {worker for _, worker, _ in self._running.values()}
        for worker in sorted(kind.workers, key=lambda one: not one.is_up):
            if worker in busy or not queue:
                continue
            if worker.is_up:
                planned, compiler = queue.popleft(), kind.compilers.get(worker.machine)
                future = self._threads.submit(worker.measure, planned, repeat, compiler)
                self._running[future] = kind, worker, planned
            else:
                self._running[self._launch(worker)] = kind, worker, None

    def _launch(self, worker: GpuWorker) -> Future[Environment]:
        worker.launch()
        return self._threads.submit(worker.start)

    def _rejoin(self, kind: Kind, worker: GpuWorker, started: Future[Environment]) -> None:
        try:
            cause = started.result().change_from(kind.environment)
        except InputError as error:
            cause = str(error)
        worker.is_up = not cause
        if cause:
            self._retire(kind, worker, cause)

    def _lose(self, worker: GpuWorker, when: str, cause: Exception) -> None:
        worker.kill()
        worker.is_up = False
        worker.losses_in_a_row += 1
        self._progress.note(f"{worker.name} was lost {when}: {cause}")

    def _retire(self, kind: Kind, worker: GpuWorker, cause: str) -> None:
        worker.kill()
        kind.workers.remove(worker)
        self._progress.note(f"{worker.name} is left out: {cause}")


def _given_up(planned: PlannedCase) -> Measurement:
    reason = f"{ATTEMPTS} workers were lost while they ran this case"
    return Measurement(planned.case, [Row(name, "failed", reason) for name in planned.providers])
