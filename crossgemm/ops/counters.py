"""Split-K's arrival counters, which a launch needs zero and leaves zero."""

from typing import Any

import torch

from crossgemm.backends.base import Backend

SHARED_COUNTERS = 4096

_shared: dict[object, torch.Tensor] = {}


class Counters:
    """Launches on one stream run in turn, so they can share counters. Captured ones cannot."""

    def __init__(self, backend: Backend, device: torch.device) -> None:
        self._backend, self._device = backend, device
        self._by_handle: dict[Any, torch.Tensor] = {}
        self._is_capturing = getattr(backend.runtime, "is_current_stream_capturing", lambda: False)

    def zeroed(self, count: int) -> torch.Tensor:
        stream = self._backend.stream_key()
        if stream is None or count > SHARED_COUNTERS:
            return self._new(count)
        if stream not in _shared:
            _shared.setdefault(stream, self._new(SHARED_COUNTERS))
        return _shared[stream]

    def zeroed_on(self, handle: Any, count: int) -> torch.Tensor:
        """The same, given the current stream's handle: torch is slow to make a Stream of it."""
        counters = self._by_handle.get(handle)
        if counters is None or count > SHARED_COUNTERS or self._is_capturing():
            counters = self.zeroed(count)
            if counters is _shared.get(self._backend.stream_key()):
                self._by_handle[handle] = counters
        return counters

    def _new(self, count: int) -> torch.Tensor:
        return torch.zeros(count, dtype=torch.int32, device=self._device)
