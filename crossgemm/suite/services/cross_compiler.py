"""The worker's side of a cross-compilation. Only plain data goes in and out."""

import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import torch
import triton

from crossgemm import __version__
from crossgemm.backends.base import Backend
from crossgemm.backends.chips import CHIPS, core_name
from crossgemm.backends.offline.absent import compiling_launches
from crossgemm.backends.registry import backend_for
from crossgemm.errors import InputError, Unsupported
from crossgemm.ops.selection import kernel_source_digest
from crossgemm.results.compiled.schema import CompiledRow
from crossgemm.specs import Case, KernelConfig
from crossgemm.suite.compiling.request import CompileRequest, Job
from crossgemm.suite.gate.bench import least_elements
from crossgemm.suite.measure.planning import choose_providers
from crossgemm.suite.measure.providers import Provider, TritonProvider
from crossgemm.suite.plugins.provider import UserProvider
from crossgemm.suite.plugins.providers import load_providers
from crossgemm.suite.reasons import failure_from, public_words
from crossgemm.suite.services.inspection import dump_kernel, inspect_kernel
from crossgemm.suite.services.warm_cache import compile_kernel
from crossgemm.suite.settings import Settings, Suspect
from crossgemm.suite.workloads.base import tensors_of
from crossgemm.suite.workloads.cases import expand_cases
from crossgemm.suite.workloads.registry import WORKLOADS

MOST_ELEMENTS = 2**56  # even a meta tensor's size in bytes must fit in 63 bits


class CrossCompiler:
    def __init__(self, announce: Callable[[Suspect], None], request: CompileRequest) -> None:
        self._request = request
        self._settings = Settings(
            request.providers, timed=False, every_config=request.every_config, tuning="defaults"
        )
        # A plugin may ask about its device as it is imported.
        with compiling_launches(backend_for(CHIPS[request.targets[0]])):
            self._providers = load_providers(request.plugins)

    def software(self) -> dict[str, str]:
        return {
            "crossgemm": __version__,
            "kernels": kernel_source_digest(),
            "torch": str(torch.__version__),
            "triton": triton.__version__,
        }

    def plan(self) -> list[Job]:
        request = self._request
        providers = choose_providers(self._providers, self._settings)
        libraries = [one for one in providers if not isinstance(one, TritonProvider | UserProvider)]
        if libraries and request.providers:
            raise InputError(f"{libraries[0].name} is a library, with no Triton kernel to compile")
        providers = [one for one in providers if one not in libraries]
        cases = expand_cases(request.shapes, request.workloads, request.variant)
        jobs = [
            job
            for case, refusal in cases
            for target in request.targets
            for provider in providers
            if provider.enters(case, backend_for(CHIPS[target]), self._settings)
            for job in self._jobs(Job(target, case, provider.name, refusal=refusal), provider)
        ]
        if not jobs:
            raise InputError("none of the chosen providers covers any of the chosen workloads")
        return jobs

    def compile(self, job: Job) -> list[CompiledRow]:
        backend = backend_for(CHIPS[job.target])
        try:
            return [self._row(job, backend, *found) for found in self._kernels(job, backend)]
        except InputError:
            raise
        except (Exception, SystemExit) as error:
            return [job.row(*failure_from(error))]

    def _jobs(self, job: Job, provider: Provider) -> list[Job]:
        if refusal := job.refusal or _refusal(job.case):
            return [job._replace(refusal=refusal)]
        backend = backend_for(CHIPS[job.target])
        try:
            configs = provider.configs(job.case, backend, self._settings)
        except Unsupported as reason:
            # A kernel for one architecture is not missing from the others, unless it was asked for.
            expected = provider.name != "native" or provider.name in self._request.providers
            return [job._replace(refusal=str(reason))] if expected else []
        if not configs and isinstance(provider, UserProvider):
            return [job]
        return [job._replace(config=one, default=not index) for index, one in enumerate(configs)]

    def _kernels(self, job: Job, backend: Backend) -> Iterator[tuple[Any, str, bool]]:
        if isinstance(job.config, KernelConfig):
            yield compile_kernel(backend, job.case, job.config), job.config.label, job.default
            return
        provider = self._providers[job.provider]
        assert isinstance(provider, UserProvider)
        launched = provider.compile(job.case, backend, job.config)
        if not launched:
            raise Unsupported("it launches no Triton kernel")
        for kernel, label, default in {found[0].hash: found for found in launched}.values():
            # A constant may be any object, and its text a path.
            label = public_words(label, re.findall(r"(?:^| )(\w+)=", label))
            if job.config:
                label = f"{job.config.label}: {label}" if len(launched) > 1 else job.config.label
            yield kernel, label, default and job.default

    def _row(
        self, job: Job, backend: Backend, kernel: Any, label: str, default: bool
    ) -> CompiledRow:
        operands, _ = WORKLOADS[job.case.workload].templates(job.case, backend)
        code = inspect_kernel(
            kernel, backend, narrow_operands=tensors_of(operands)[0].itemsize == 1
        )
        if self._request.dump:
            dump_kernel(kernel, self._request.dump, job.target, job.case.label, job.provider, label)
        row = replace(job.row("ok"), config=label, default=default, code=code)
        if code.blocks_per_core:
            return row
        reason = f"needs more registers or tensor memory than one {core_name(backend.device)} has"
        if code.shared_bytes > code.shared_limit_bytes:
            reason = (
                f"needs {code.shared_bytes} bytes of shared memory, "
                f"and {job.target} allows {code.shared_limit_bytes}"
            )
        return replace(row, status="failed", reason=reason)


def _refusal(case: Case) -> str:
    if case.workload not in WORKLOADS:
        return f"there is no {case.workload} workload"
    if least_elements(case) > MOST_ELEMENTS:
        return "no device has the memory for it"
    return ""
