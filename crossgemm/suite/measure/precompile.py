"""Calls a provider that compiles, so that its caches on disk are full before it is measured."""

from contextlib import suppress

import torch

from crossgemm.backends.base import Backend
from crossgemm.results.schema import OURS
from crossgemm.specs import Case
from crossgemm.suite.gate.bench import GuardedCopies, least_elements
from crossgemm.suite.gate.contender import prepared
from crossgemm.suite.gate.guarded import bits
from crossgemm.suite.measure.inductor_timing import steady_inductor_timing
from crossgemm.suite.measure.providers import Provider
from crossgemm.suite.settings import Settings
from crossgemm.suite.workloads.base import Implementation, tensors_of

BYTES_AN_ELEMENT = 8  # the operands, and copies of them that are unpacked or widened


def compiled_implementations(
    case: Case, provider: Provider, backend: Backend, settings: Settings
) -> list[Implementation]:
    with suppress(Exception):  # measuring meets the same error, and reports it
        if provider.name not in OURS:
            found = provider.implementations(case, backend, settings)
            return [one for one in found if one.compiles]
    return []


def case_bytes(case: Case) -> int:
    """About how much device memory it takes to precompile the case."""
    return BYTES_AN_ELEMENT * least_elements(case)


def precompile(case: Case, provider: Provider, backend: Backend, settings: Settings) -> None:
    """Calls as the gate does, since strides, settings and grad mode are in the caches' keys."""
    torch.compiler.reset()
    with steady_inductor_timing(backend), backend.private_stream(), torch.no_grad():
        workload = provider.workload(case)
        buffers = GuardedCopies(workload.templates(case, backend), 1, backend.torch_device)
        ((operands, out),) = buffers.copies
        for tensor in tensors_of(operands):
            bits(tensor).zero_()  # safe as offsets and indices too
        for one in compiled_implementations(case, provider, backend, settings):
            with suppress(Exception):
                call = one.bind(prepared(one, operands), out if one.writes_out else None)
                with one.setting():
                    call()
        backend.synchronize()
