"""Independent calls spread over workers, each replaced when it dies."""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from queue import Empty, SimpleQueue
from typing import Any, Generic, Self, TypeVar

from crossgemm.suite.processes.worker import Service, Worker, WorkerLost

MAX_WORKERS = 32  # each holds torch, about half a gigabyte
COMPILING = {"TRITON_INTERPRET": "0"}  # whatever the parent's environment says

Job = TypeVar("Job")


def pool_size() -> int:
    return min(len(os.sched_getaffinity(0)), MAX_WORKERS)


class Allowance:
    """An amount that threads share. One that needs more than there is gets it all."""

    def __init__(self, total: int) -> None:
        self._total = self._left = total
        self._changed = threading.Condition()

    @contextmanager
    def taking(self, wanted: int) -> Iterator[None]:
        amount = min(wanted, self._total)
        with self._changed:
            self._changed.wait_for(lambda: self._left >= amount)
            self._left -= amount
        try:
            yield
        finally:
            with self._changed:
                self._left += amount
                self._changed.notify_all()


class Pool(Generic[Service]):
    """Does the jobs in order, in the background. A worker ends as soon as none is left."""

    def __init__(
        self,
        new_worker: Callable[[], Worker[Service]],
        work: Callable[[Service, Job], Any],
        jobs: Sequence[Job],
        timeout_s: float,
        size: int | None = None,
    ) -> None:
        # Each gets its job's answer, the WorkerLost that it caused, or None if the pool is killed.
        self.results: list[Future[Any]] = [Future() for _ in jobs]
        self._new_worker, self._work, self._timeout_s = new_worker, work, timeout_s
        self._queue: SimpleQueue[tuple[Job, Future[Any]]] = SimpleQueue()
        for pair in zip(jobs, self.results, strict=True):
            self._queue.put(pair)
        self._is_killed = False
        count = min(size or pool_size(), len(jobs))
        self._workers: list[Worker[Service] | None] = [None] * count
        self._threads = [threading.Thread(target=self._drain, args=(i,)) for i in range(count)]
        for thread in self._threads:
            thread.start()

    def kill(self) -> None:
        self._is_killed = True
        for worker in filter(None, self._workers):
            worker.kill()

    def join(self) -> None:
        """Returns when all its processes are gone."""
        for thread in self._threads:
            thread.join()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.kill()
        self.join()

    def _drain(self, slot: int) -> None:
        while True:
            try:
                job, result = self._queue.get_nowait()
            except Empty:
                return self._retire(slot)
            try:
                answer = self._answer(slot, job)
            except Exception as error:
                self._retire(slot)
                result.set_exception(error)
            else:
                if isinstance(answer, WorkerLost):
                    self._retire(slot)
                result.set_result(None if self._is_killed else answer)

    def _answer(self, slot: int, job: Any) -> Any:
        if self._is_killed:
            return None
        worker = self._workers[slot] = self._workers[slot] or self._new_worker()
        try:  # `kill` may have come while the worker started, and missed it
            return None if self._is_killed else self._work(worker.service(self._timeout_s), job)
        except WorkerLost as lost:
            return lost

    def _retire(self, slot: int) -> None:
        if worker := self._workers[slot]:
            worker.close()
        self._workers[slot] = None
