"""Inductor times its own choices and caches them, so one bad timing weakens a rival for good."""

import fcntl
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch

from crossgemm.backends.base import Backend
from crossgemm.kernels.probes import spin_kernel
from crossgemm.suite.workloads.base import Call

CALLS_A_HOLD = 32  # it keeps the least or the median time, so the call with the hold is ignored
HOLD_STEPS = 1_000_000  # some milliseconds


@contextmanager
def steady_inductor_timing(backend: Backend) -> Iterator[None]:
    """One process times at once, and a hold lets the host get ahead of the device.

    Inductor puts events around each launch. When the device waits for the host, they show the
    host's pace, and all short kernels look alike.
    """
    from torch._inductor.runtime.benchmarking import benchmarker
    from torch._inductor.runtime.runtime_utils import cache_dir

    benchmark, path = benchmarker.benchmark_gpu, Path(cache_dir()) / "crossgemm-timing.lock"
    sink = torch.zeros(1, dtype=torch.float32, device=backend.torch_device)

    def steady(call: Call, *arguments: Any, **keywords: Any) -> Any:
        calls = count(1)

        def held() -> Any:
            if next(calls) % CALLS_A_HOLD == 0:
                spin_kernel[(1,)](sink, HOLD_STEPS, num_warps=1)
            return call()

        with path.open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            return benchmark(held, *arguments, **keywords)

    with patch.object(benchmarker, "benchmark_gpu", steady):
        yield
