"""From checked arguments to a launch."""

from collections.abc import Callable
from contextlib import nullcontext
from functools import lru_cache, partial
from typing import NamedTuple

import torch

from crossgemm.backends.base import Backend
from crossgemm.backends.registry import live_backend
from crossgemm.kernels.launch import Launch, Scales, prepare_gemm
from crossgemm.ops.selection import fastest_config
from crossgemm.specs import KernelConfig, Problem

SHARED_COUNTERS = 4096

_cached_config = lru_cache(maxsize=4096)(fastest_config)
_counters: dict[object, torch.Tensor] = {}


class Product(NamedTuple):
    """out = a @ b, as the kernels take it."""

    a: torch.Tensor
    b: torch.Tensor
    out: torch.Tensor
    scales: Scales
    problem: Problem

    def prepare(
        self,
        config: KernelConfig,
        cores: int,
        zeroed_counters: Callable[[int], torch.Tensor] | None = None,
    ) -> Launch:
        if config.native:
            # Not every vendor's Triton has Gluon.
            from crossgemm.kernels.native.launch import prepare_native

            return prepare_native(*self, config, cores)
        return prepare_gemm(*self, config, cores, zeroed_counters)

    def run(self) -> torch.Tensor:
        backend = live_backend(self.a.device)
        if self.out.numel() == 0 or self.problem.k == 0:
            return self.out.zero_()
        config = _cached_config(backend, self.problem)
        # Triton launches on the current device, wherever the tensors are.
        with nullcontext() if backend.interpreted else backend.runtime.device(self.a.device):
            counters = partial(_zeroed_counters, backend, self.out)
            return self.prepare(config, backend.device.cores, counters)()


def _zeroed_counters(backend: Backend, like: torch.Tensor, count: int) -> torch.Tensor:
    """Launches on one stream run in turn and leave the counters zero, so they can share them."""
    stream = backend.stream_key()
    if stream is None or count > SHARED_COUNTERS:
        return like.new_zeros(count, dtype=torch.int32)
    if stream not in _counters:
        _counters[stream] = like.new_zeros(SHARED_COUNTERS, dtype=torch.int32)
    return _counters[stream]
