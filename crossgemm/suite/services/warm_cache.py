"""A worker that compiles for a device without opening it, filling Triton's on-disk cache."""

import os
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from crossgemm.backends.base import Backend
from crossgemm.backends.offline.absent import compile_for
from crossgemm.backends.registry import backend_for
from crossgemm.specs import Case, Device, KernelConfig
from crossgemm.suite.settings import Suspect
from crossgemm.suite.workloads.registry import WORKLOADS


def compile_kernel(backend: Backend, case: Case, config: KernelConfig) -> Any:
    """The kernel that a real run would launch, through the same launcher on meta tensors."""
    compile_for(backend)
    workload = WORKLOADS[case.workload]
    operands, out = workload.templates(case, backend)
    problem = workload.problem(case, backend)
    return workload.launch(operands, out, problem, config, backend.device.cores).compile()


class CompileService:
    def __init__(self, announce: Callable[[Suspect], None]) -> None:
        os.nice(10)  # the process that is timing meanwhile must never wait for a core

    def warm_cache(self, device: Device, case: Case, config: KernelConfig) -> str:
        """Says why the config is not worth timing, if its machine code shows that."""
        backend = backend_for(device)
        with suppress(Exception):  # the device worker meets the same error, and reports it
            kernel = compile_kernel(backend, case, config)
            backend.build_launcher(kernel)
            if backend.prunes_spills and (spills := backend.read_assembly(kernel).spills):
                return f"not timed, because it spills {spills} registers"
        return ""
