"""Device time alone, with rivals interleaved. docs/method.md says why each step is there."""

import math
import time
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any, Literal

import torch

from crossgemm.backends.base import Backend, Setting
from crossgemm.errors import Uncapturable
from crossgemm.kernels.probes import spin_kernel
from crossgemm.suite.workloads.base import Call

TimerKind = Literal["graph", "events", "none"]

MAX_CALLS = 256  # a held stream must take a whole sample without blocking the host
MIN_ROUNDS = 12
# Faster than any chip's, so that a sample sized by them lasts at least as long as asked.
NOMINAL_FLOPS_PER_US = 1.5e9
NOMINAL_BYTES_PER_US = 4e6


@dataclass(frozen=True)
class Pace:
    warm_s: float  # of the same interleaved load, to reach the sustained clock
    rounds: int
    sample_us: float
    budget_s: float  # slow cases get fewer rounds


SUSTAINED = Pace(warm_s=1.0, rounds=48, sample_us=2000, budget_s=1.0)
FINAL_HEAT = Pace(warm_s=0.2, rounds=24, sample_us=600, budget_s=0.3)
FIRST_HEAT = Pace(warm_s=0.0, rounds=6, sample_us=600, budget_s=math.inf)


def calls_per_sample(pace: Pace, flops: int, bytes_moved: int, copies: int) -> int:
    """Whole rotations through the copies."""
    call_us = max(flops / NOMINAL_FLOPS_PER_US, bytes_moved / NOMINAL_BYTES_PER_US)
    rotations = min(math.ceil(pace.sample_us / call_us / copies), MAX_CALLS // copies)
    return copies * max(1, rotations)


class Recording:
    """`count` calls that rotate through the operand copies, ready to run again and again."""

    def __init__(
        self,
        backend: Backend,
        calls: Sequence[Call],
        count: int,
        timer: TimerKind,
        setting: Setting = nullcontext,
    ) -> None:
        self.count = count
        # Holding a rotation's outputs makes callers that allocate rotate them as we do.
        outputs: deque[Any] = deque(maxlen=len(calls))

        def work() -> None:
            with setting():
                for index in range(count):
                    outputs.append(calls[index % len(calls)]())

        self.outputs = outputs
        self.replay: Callable[[], None] = work
        self.hold: Callable[[], None] = lambda: None
        if timer == "graph":
            try:
                self.replay = backend.capture(work)
            except Exception as error:
                raise Uncapturable from error
        elif timer == "events":
            self.hold = _stream_hold(backend, work)


def balanced_order(rivals: int, round_index: int) -> list[int]:
    """Over 2n rounds each rival takes each place, and follows each other rival, equally often."""
    zigzag = [(step + 1) // 2 if step % 2 else -(step // 2) for step in range(rivals)]
    order = [(first + round_index // 2) % rivals for first in zigzag]
    return order[::-1] if round_index % 2 else order


def race(
    backend: Backend,
    recordings: Sequence[Recording],
    pace: Pace,
    under_load: Callable[[], None] = lambda: None,
) -> list[list[float]]:
    """Microseconds a call, by recording and round. `under_load` runs while the device is busy."""
    started = time.perf_counter()
    _queue_rounds(backend, recordings, 1)  # the first replay also uploads a graph
    backend.synchronize()
    round_s = time.perf_counter() - started
    while time.perf_counter() - started < pace.warm_s:
        before = time.perf_counter()
        batch = math.ceil(0.05 / round_s)
        _queue_rounds(backend, recordings, batch)
        backend.synchronize()
        round_s = (time.perf_counter() - before) / batch

    rounds = int(min(pace.rounds, max(MIN_ROUNDS, pace.budget_s / round_s)))
    if rounds > 2 * len(recordings):
        rounds -= rounds % (2 * len(recordings))
    _queue_rounds(backend, recordings, 1)  # the host gets ahead, and the device never idles again
    marks = _queue_rounds(backend, recordings, rounds)
    under_load()
    backend.synchronize()
    return [
        [start.elapsed_time(end) * 1e3 / recording.count for start, end in pairs]
        for recording, pairs in zip(recordings, marks, strict=True)
    ]


def _queue_rounds(
    backend: Backend, recordings: Sequence[Recording], rounds: int
) -> list[list[tuple[Any, Any]]]:
    marks: list[list[tuple[Any, Any]]] = [[] for _ in recordings]
    for round_index in range(rounds):
        for index in balanced_order(len(recordings), round_index):
            start, end = (backend.runtime.Event(enable_timing=True) for _ in range(2))
            recordings[index].hold()
            start.record()
            recordings[index].replay()
            end.record()
            marks[index].append((start, end))
    return marks


def _stream_hold(backend: Backend, work: Callable[[], None]) -> Callable[[], None]:
    """A kernel that keeps the stream busy for twice as long as the host needs to queue `work`."""
    sink = torch.zeros(1, device=backend.torch_device)

    def spin(steps: int) -> None:
        spin_kernel[(1,)](sink, steps, num_warps=1)

    spin(1)
    work()
    backend.synchronize()
    before = time.perf_counter()
    work()
    host_ms = (time.perf_counter() - before) * 1e3
    trial_steps = 200_000
    start, end = (backend.runtime.Event(enable_timing=True) for _ in range(2))
    spin(trial_steps)
    start.record()
    spin(trial_steps)
    end.record()
    backend.synchronize()
    steps = int(trial_steps * (2 * host_ms + 0.2) / start.elapsed_time(end))
    return lambda: spin(min(steps, 2**31 - 1))
