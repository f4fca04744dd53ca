"""Independent calls spread over workers, each replaced when it dies."""

import os
import threading
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, as_completed
from functools import partial
from typing import Any, Self

from crossgemm.suite.processes.worker import Worker, WorkerLost

MAX_WORKERS = 32  # each holds torch, about half a gigabyte
SPENT = "spent"  # the answer of a worker that must take no other job


def pool_size() -> int:
    return min(len(os.sched_getaffinity(0)), MAX_WORKERS)


class Pool:
    """Works in the background. Once it is closed, all its processes are gone."""

    def __init__(
        self, size: int, service: str, *arguments: Any, environment: Mapping[str, str]
    ) -> None:
        self._start = partial(Worker, service, *arguments, environment=environment)
        self._workers: dict[int, Worker] = {}
        self._stopping = threading.Event()
        self._threads = ThreadPoolExecutor(size)

    def submit(self, method: str, job: tuple[Any, ...], timeout_s: float) -> Future[Any]:
        """The future holds the answer, or the WorkerLost that the job caused."""
        return self._threads.submit(self._work, method, job, timeout_s)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._stopping.set()
        for worker in list(self._workers.values()):
            worker.kill()
        self._threads.shutdown(cancel_futures=True)
        for worker in self._workers.values():
            worker.close()

    def _work(self, method: str, job: tuple[Any, ...], timeout_s: float) -> Any:
        thread = threading.get_ident()
        if thread not in self._workers and not self._stopping.is_set():
            self._workers[thread] = self._start()
        if self._stopping.is_set():
            return None
        try:
            answer = self._workers[thread].call(method, *job, timeout_s=timeout_s)
        except WorkerLost as lost:
            del self._workers[thread]
            return lost
        if answer == SPENT:
            self._workers.pop(thread).close()
        return answer


def run_pooled(
    service: str, method: str, jobs: Sequence[tuple[Any, ...]], timeout_s: float, *arguments: Any
) -> Iterator[tuple[int, Any]]:
    """Yields each job's index with its result, or with the WorkerLost that it caused."""
    # These workers compile, whatever the parent's environment says.
    with Pool(pool_size(), service, *arguments, environment={"TRITON_INTERPRET": "0"}) as pool:
        futures = {pool.submit(method, job, timeout_s): index for index, job in enumerate(jobs)}
        for future in as_completed(futures):
            yield futures[future], future.result()
