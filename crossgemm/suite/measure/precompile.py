"""Fills torch.compile's on-disk caches for a case, and leaves every timed choice unmade.

Several processes do this on one GPU at once, so whatever they timed would be noise, and a choice
cached from it could weaken a baseline. A call therefore ends at its first attempt to time
anything. Where inductor tunes a kernel at its first launch, the graph and all the candidates are
cached by then. Where it times as it compiles (max_autotune, padding a GEMM), the graph is not.

Coordinate descent alone may time, because it compiles one config after another as it goes. Its
choice is not saved, and its process is not used again. The real search then compiles little.
"""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any
from unittest.mock import patch

import torch

from crossgemm.backends.base import Backend
from crossgemm.specs import Case
from crossgemm.suite.gate.bench import Slabs, least_elements
from crossgemm.suite.gate.contender import prepared
from crossgemm.suite.gate.guarded import bits
from crossgemm.suite.measure.providers import Provider, TritonProvider
from crossgemm.suite.settings import Settings
from crossgemm.suite.workloads.base import Implementation, tensors_of

CONTEXT_BYTES = 1 << 30  # what a process takes by opening the device and its libraries
BYTES_AN_ELEMENT = 8  # the operands, and copies of them that are unpacked or widened


class TimingRefused(BaseException):
    """No Exception, which inductor would take for a slow candidate and go on to choose another."""


def compiled_implementations(
    case: Case, provider: Provider, backend: Backend, settings: Settings
) -> list[Implementation]:
    if not isinstance(provider, TritonProvider):
        with suppress(Exception):  # measuring meets the same error, and reports it
            return [
                one for one in provider.implementations(case, backend, settings) if one.compiles
            ]
    return []


def process_bytes(case: Case) -> int:
    """About how much device memory a process needs to precompile the case."""
    return CONTEXT_BYTES + BYTES_AN_ELEMENT * least_elements(case)


def precompile(case: Case, provider: Provider, backend: Backend, settings: Settings) -> bool:
    """Calls as the gate does, since strides, settings and grad mode are in the caches' keys.

    Returns whether anything was timed. If so the process must end, or a kernel that it has tuned
    could be cached with a later graph.
    """
    guard = _TimingGuard()
    torch.compiler.reset()
    with guard.in_force(backend), backend.private_stream(), torch.no_grad():
        templates = provider.workload(case).templates(case, backend)
        ((operands, out),) = Slabs(templates, 1, backend.torch_device).copies
        for tensor in tensors_of(operands):
            bits(tensor).zero_()  # safe as offsets and indices too
        for one in compiled_implementations(case, provider, backend, settings):
            with suppress(Exception, TimingRefused):
                call = one.bind(prepared(one, operands), out if one.writes_out else None)
                with one.setting():
                    call()
            if guard.has_timed:
                break
        backend.synchronize()
    return guard.has_timed


class _TimingGuard:
    def __init__(self) -> None:
        self.has_timed = self._is_descending = False

    @contextmanager
    def in_force(self, backend: Backend) -> Iterator[None]:
        """Raises if this torch times things in another way, so that nothing is precompiled."""
        from torch._inductor.runtime.benchmarking import benchmarker
        from torch._inductor.runtime.triton_heuristics import CachingAutotuner

        timers: list[tuple[object, str]] = [
            (benchmarker, name) for name in ("benchmark", "benchmark_cpu", "benchmark_gpu")
        ]
        if not backend.interpreted:  # for whoever goes round it, as Triton's autotuner does
            timers.append((backend.runtime.Event, "elapsed_time"))
        with ExitStack() as stack:
            for owner, name in timers:
                stack.enter_context(patch.object(owner, name, self._timer(getattr(owner, name))))
            launch = self._launch(CachingAutotuner.run)
            stack.enter_context(patch.object(CachingAutotuner, "run", launch))
            yield

    def _timer(self, original: Callable[..., Any]) -> Callable[..., Any]:
        def timer(*arguments: Any, **keywords: Any) -> Any:
            if not self._is_descending:
                raise TimingRefused
            self.has_timed = True
            return original(*arguments, **keywords)

        return timer

    def _launch(self, original: Callable[..., Any]) -> Callable[..., Any]:
        def launch(kernel: Any, *arguments: Any, **keywords: Any) -> Any:
            descends = kernel.inductor_meta.get("coordinate_descent_tuning", False)
            self._is_descending = descends and hasattr(kernel, "save_cache_hook")
            if self._is_descending:
                kernel.save_cache_hook = None
            try:
                return original(kernel, *arguments, **keywords)
            finally:
                self._is_descending = False

        return launch
