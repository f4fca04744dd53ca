"""Device time alone, with rivals interleaved. docs/method.md says why each step is there."""

import math
import statistics
import time
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import Any, Literal, NamedTuple

import torch

from crossgemm.backends.base import Backend, Setting
from crossgemm.errors import Uncapturable
from crossgemm.kernels.probes import spin_kernel
from crossgemm.suite.workloads.base import Call

TimerKind = Literal["graph", "events", "none"]

MAX_CALLS = 256  # a held stream must take a whole sample without blocking the host
MIN_ROUNDS = 12
SAMPLE_US = 1000
# Faster than any chip's, so that a sample sized by them lasts at least as long as asked.
NOMINAL_FLOPS_PER_US = 1.5e9
NOMINAL_BYTES_PER_US = 4e6
SPACER_ELEMENTS = 4096
SPACERS_A_SAMPLE = 128
LEAST_US = 0.01  # a time stays above zero, even if another process held the spacer up


class Pace(NamedTuple):
    warm_s: float  # of the same interleaved load, to reach the sustained clock
    rounds: int
    budget_s: float  # slow cases get fewer rounds

    def after(self, load_s: float) -> "Pace":
        """Load that has just run counts as warm-up, but the clock must settle on this mix too."""
        return self._replace(warm_s=max(0.4 * self.warm_s, self.warm_s - load_s))

    def rounds_for(self, racers: int, round_s: float) -> int:
        """Whole cycles of `balanced_order`, unless so many race that one cycle is too long."""
        affordable = int(min(self.rounds, self.budget_s / round_s)) if round_s else self.rounds
        least = min(MIN_ROUNDS, self.rounds)
        cycle = 2 * racers if 2 * racers <= self.rounds else 1
        return cycle * max(affordable // cycle, math.ceil(least / cycle))


SUSTAINED = Pace(warm_s=1.0, rounds=48, budget_s=0.45)
FINAL_PASS = Pace(warm_s=0.15, rounds=24, budget_s=0.2)
FIRST_PASS = Pace(warm_s=0.0, rounds=4, budget_s=math.inf)


class Times(NamedTuple):
    samples_us: list[list[float]]  # a call, by recording and round, less `spacer_us`
    spacer_us: float


def calls_per_sample(flops: int, bytes_moved: int, copies: int) -> int:
    """Whole rotations through the copies."""
    call_us = max(flops / NOMINAL_FLOPS_PER_US, bytes_moved / NOMINAL_BYTES_PER_US)
    rotations = min(math.ceil(SAMPLE_US / call_us / copies), MAX_CALLS // copies)
    return copies * max(1, rotations)


class Recording:
    """`count` calls that rotate through the operand copies, ready to run again and again.

    If `spaced`, an ordinary small kernel runs before each, as a norm or an add does in a model,
    so that no call can overlap the one before it.
    """

    def __init__(
        self,
        backend: Backend,
        calls: Sequence[Call],
        count: int,
        timer: TimerKind,
        setting: Setting = nullcontext,
        spaced: bool = False,
    ) -> None:
        self.count, self.timer, self.spaced = count, timer, spaced
        # Holding a rotation's outputs makes callers that allocate rotate them as we do.
        outputs: deque[Any] = deque(maxlen=len(calls))
        # A graph knows only its address, so the recording keeps it alive.
        self._spacer = spacer = _spacer(backend) if spaced else lambda: None

        def work() -> None:
            with setting():
                for index in range(count):
                    spacer()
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


def _spacer(backend: Backend) -> Call:
    data = torch.zeros(SPACER_ELEMENTS, dtype=torch.float32, device=backend.torch_device)
    data.add_(1)  # loads the kernel before any capture
    return lambda: data.add_(1)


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
) -> Times:
    """The recordings are all spaced, or none is. `under_load` runs while the device is busy."""
    racers, first = list(recordings), recordings[0]
    if first.spaced:
        idle = [lambda: None]
        racers.append(Recording(backend, idle, SPACERS_A_SAMPLE, first.timer, spaced=True))
    round_s = _warm_up(backend, racers, pace.warm_s) if pace.warm_s else 0.0
    rounds = pace.rounds_for(len(racers), round_s)
    _queue_rounds(backend, racers, 1)  # the host gets ahead, and the device never idles again
    marks = _queue_rounds(backend, racers, rounds)
    under_load()
    backend.synchronize()
    samples = [
        [start.elapsed_time(end) * 1e3 / recording.count for start, end in pairs]
        for recording, pairs in zip(racers, marks, strict=True)
    ]
    spacer_us = statistics.median(samples.pop()) if first.spaced else 0.0
    return Times([[max(LEAST_US, one - spacer_us) for one in each] for each in samples], spacer_us)


def _warm_up(backend: Backend, recordings: Sequence[Recording], warm_s: float) -> float:
    """Returns the seconds that a round then takes."""
    batch, end = 1, time.perf_counter() + warm_s
    while True:
        before = time.perf_counter()
        _queue_rounds(backend, recordings, batch)
        backend.synchronize()
        now = time.perf_counter()
        round_s = (now - before) / batch
        if now >= end:
            return round_s
        batch = math.ceil(min(0.05, end - now) / round_s)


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
