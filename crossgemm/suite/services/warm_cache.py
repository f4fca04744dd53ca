"""A worker that compiles for a device without opening it, filling Triton's on-disk cache."""

import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, cast

from crossgemm.backends.base import Backend
from crossgemm.backends.offline.absent import compile_for, compiling_launches
from crossgemm.backends.registry import backend_for
from crossgemm.backends.visibility import MASK_VARIABLES
from crossgemm.specs import Case, Device, KernelConfig
from crossgemm.suite.plugins.provider import UserProvider
from crossgemm.suite.plugins.providers import load_providers
from crossgemm.suite.settings import Suspect
from crossgemm.suite.workloads.registry import WORKLOADS
from crossgemm.tuned.plugin_config import PluginConfig
from crossgemm.wording import counted


def compile_kernel(backend: Backend, case: Case, config: KernelConfig) -> Any:
    """The kernel that a real run would launch, through the same launcher on meta tensors."""
    compile_for(backend)
    workload = WORKLOADS[case.workload]
    operands, out = workload.templates(case, backend)
    problem = workload.problem(case, backend)
    return workload.launch(operands, out, problem, config, backend.device.cores).compile()


class CompileService:
    def __init__(self, announce: Callable[[Suspect], None], niceness: int) -> None:
        os.nice(niceness)
        self._providers: dict[str, Any] | None = None

    def warm_cache(self, device: Device, case: Case, config: KernelConfig) -> str:
        """Says why the config is not worth timing, if its machine code shows that."""
        backend = backend_for(device)
        with suppress(Exception):  # the device worker meets the same error, and reports it
            kernel = compile_kernel(backend, case, config)
            backend.build_launcher(kernel)
            if backend.prunes_spills and (spills := backend.read_assembly(kernel).spills):
                return f"not timed, because it spills {counted(spills, 'register')}"
        return ""

    def warm_plugin(
        self, device: Device, plugins: Sequence[Path], case: Case, name: str, config: PluginConfig
    ) -> str:
        """Only Triton's kernels compile here. Any other must not reach a GPU that is timing."""
        backend = backend_for(device)
        with suppress(Exception, SystemExit):
            if self._providers is None:
                self._providers = {}  # if they cannot load without a device, once is enough
                os.environ.update(dict.fromkeys(MASK_VARIABLES[device.backend], ""))
                with compiling_launches(backend):
                    self._providers = load_providers(plugins)
            for kernel, *_ in cast(UserProvider, self._providers[name]).compile(
                case, backend, config
            ):
                backend.build_launcher(kernel)
        return ""
