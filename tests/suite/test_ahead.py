"""Rivals compile on many cores, within the device's memory."""

import threading
from contextlib import nullcontext
from types import SimpleNamespace

from crossgemm.specs import Case
from crossgemm.suite.processes import ahead
from crossgemm.suite.run.progress import Progress
from crossgemm.suite.settings import RivalJob, Settings

GIB = 1 << 30


def test_one_large_case_does_not_idle_the_cores_and_never_overfills_the_device(monkeypatch):
    monkeypatch.setattr(ahead, "pool_size", lambda: 4)
    monkeypatch.setattr(ahead, "HOST_BYTES_A_PROCESS", 1)
    sizes = [1] * 12 + [9, 9, 50]
    jobs = [RivalJob(Case("", i, 1, 1), "rival", size * GIB) for i, size in enumerate(sizes)]
    running, seen, workers, lock = {}, [], [], threading.Lock()
    all_started = threading.Barrier(4, timeout=60)

    def precompile(case, provider):
        with lock:
            running[case] = sizes[case.m]
            seen.append((case.m, list(running.values())))
        threading.Event().wait(0.01)
        with lock:
            del running[case]

    def new_worker():
        workers.append(all_started.wait())
        service = SimpleNamespace(precompile=precompile)
        return SimpleNamespace(service=lambda _: service, close=nullcontext, kill=nullcontext)

    ahead.CompileAhead(Settings(), Progress()).compile_rivals(jobs, 16 * GIB, new_worker, list)
    assert len(workers) == 4
    assert sorted(number for number, _ in seen) == list(range(len(jobs)))
    assert all(together == [50] or sum(together) <= 12 for _, together in seen)
