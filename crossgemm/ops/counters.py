"""Split-K's arrival counters, which a launch needs zero and leaves zero.

Launches that run in turn can share counters: those on one stream, or those that one stream adds
to one graph. Each such queue gets its own, cut from memory that was zeroed beforehand, so that a
graph need not zero anything when it is replayed.
"""

from concurrent.futures import ThreadPoolExecutor
from functools import cache
from threading import Lock
from typing import Any

import torch

from crossgemm.backends.base import Backend

ARENA_COUNTERS = 2**18
FEWEST_COUNTERS = 256  # so that a queue seldom has to ask twice
MOST_QUEUES = 1024


class Counters:
    """A device's counters. None is ever freed, since nothing tells when its graph is gone."""

    def __init__(self, backend: Backend, device: torch.device) -> None:
        self._backend, self._device = backend, device
        self._arenas: list[torch.Tensor] = []
        self._left = 0
        self._by_queue: dict[tuple[Any, int | None], torch.Tensor] = {}
        self._lock = Lock()

    def zeroed(self, count: int, stream: Any) -> torch.Tensor:
        """At least `count` counters for a launch on the current stream, whose handle is given."""
        if self._backend.interpreted:
            return self._new(count)
        capture = self._backend.capture_id(stream)
        if capture is None and self._left < ARENA_COUNTERS // 2:
            self._refill()
        counters = self._by_queue.get((stream, capture))
        if counters is None or counters.numel() < count:
            counters = self._take(count, (stream, capture))
        return counters

    def _take(self, count: int, queue: tuple[Any, int | None]) -> torch.Tensor:
        size = max(FEWEST_COUNTERS, 1 << (count - 1).bit_length())
        with self._lock:
            if size > self._left:  # as in a capture that no eager call came before
                return self._new(count)
            self._left -= size
            counters = self._by_queue[queue] = self._arenas[-1][self._left : self._left + size]
            if len(self._by_queue) > MOST_QUEUES:
                del self._by_queue[next(iter(self._by_queue))]
        return counters

    def _refill(self) -> None:
        def zeroed_for_every_stream() -> torch.Tensor:
            arena = self._new(ARENA_COUNTERS)
            self._backend.runtime.current_stream(self._device).synchronize()
            return arena

        # While torch.compile warms a graph up, this thread's allocations go to that graph's pool.
        with self._lock, ThreadPoolExecutor(1) as other_thread:
            self._arenas.append(other_thread.submit(zeroed_for_every_stream).result())
            self._left = ARENA_COUNTERS

    def _new(self, count: int) -> torch.Tensor:
        return torch.zeros(count, dtype=torch.int32, device=self._device)


counters_of = cache(Counters)
