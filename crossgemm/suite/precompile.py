"""Fills torch.compile's on-disk caches for a case, and leaves every timed choice unmade.

Several processes do this on one GPU at once, so whatever they timed would be noise, and a choice
cached from it could weaken a baseline. A call therefore ends at its first attempt to time
anything. Where inductor tunes a kernel at its first launch, the graph and all the candidates are
cached by then. Where it times as it compiles (max_autotune, padding a GEMM), the graph is not.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import NoReturn
from unittest.mock import patch

import torch

from crossgemm.backends.base import Backend
from crossgemm.specs import Case
from crossgemm.suite.bench import Slabs, least_elements
from crossgemm.suite.gate import prepared
from crossgemm.suite.providers import Provider, TritonProvider
from crossgemm.suite.settings import Settings
from crossgemm.suite.slab import bits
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


def precompile(case: Case, provider: Provider, backend: Backend, settings: Settings) -> None:
    """Calls as the gate does, since strides, settings and grad mode are in the caches' keys."""
    torch.compiler.reset()
    with _without_timing(backend), backend.private_stream(), torch.no_grad():
        templates = provider.workload(case).templates(case, backend)
        ((operands, out),) = Slabs(templates, 1, backend.torch_device).copies
        for tensor in tensors_of(operands):
            bits(tensor).zero_()  # safe as offsets and indices too
        for one in compiled_implementations(case, provider, backend, settings):
            with suppress(Exception, TimingRefused):
                call = one.bind(prepared(one, operands), out if one.writes_out else None)
                with one.setting():
                    call()
        backend.synchronize()


@contextmanager
def _without_timing(backend: Backend) -> Iterator[None]:
    """Raises if this torch times things in another way, so that nothing is precompiled."""
    from torch._inductor.runtime.benchmarking import benchmarker

    def refuse(*arguments: object, **keywords: object) -> NoReturn:
        raise TimingRefused

    with ExitStack() as stack:
        for method in ("benchmark", "benchmark_cpu", "benchmark_gpu"):
            stack.enter_context(patch.object(benchmarker, method, refuse))
        if not backend.interpreted:  # and whoever goes round it, as Triton's autotuner does
            stack.enter_context(patch.object(backend.runtime.Event, "elapsed_time", refuse))
        yield
