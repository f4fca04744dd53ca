"""Independent calls spread over workers, each replaced when it dies."""

import os
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from typing import Any

from crossgemm.suite.processes.worker import Worker, WorkerLost

MAX_WORKERS = 32  # each holds torch, about half a gigabyte


def pool_size() -> int:
    return min(len(os.sched_getaffinity(0)), MAX_WORKERS)


def run_pooled(
    service: str, method: str, jobs: Sequence[tuple[Any, ...]], timeout_s: float, *arguments: Any
) -> Iterator[tuple[int, Any]]:
    """Yields each job's index with its result, or with the WorkerLost that it caused."""
    workers: dict[int, Worker] = {}
    stopping = threading.Event()

    def work(job: tuple[Any, ...]) -> Any:
        thread = threading.get_ident()
        if thread not in workers:
            # These workers compile, whatever the parent's environment says.
            workers[thread] = Worker(service, *arguments, environment={"TRITON_INTERPRET": "0"})
        try:
            return (
                None
                if stopping.is_set()
                else workers[thread].call(method, *job, timeout_s=timeout_s)
            )
        except WorkerLost as lost:
            del workers[thread]
            return lost

    pool = ThreadPoolExecutor(pool_size())
    try:
        futures = {pool.submit(work, job): index for index, job in enumerate(jobs)}
        for future in as_completed(futures):
            yield futures[future], future.result()
    finally:
        stopping.set()
        for worker in list(workers.values()):
            worker.kill()
        pool.shutdown(cancel_futures=True)
        for worker in workers.values():
            worker.close()
