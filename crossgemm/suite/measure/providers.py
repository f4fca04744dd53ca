"""The built-in providers: our kernel and its rivals."""

from abc import ABC, abstractmethod
from collections.abc import Hashable
from functools import partial
from typing import Any

import torch

from crossgemm.backends.base import Backend
from crossgemm.errors import Unsupported
from crossgemm.ops.selection import Choice, candidates_of, choose_config, fastest_config
from crossgemm.specs import Case
from crossgemm.suite.settings import Settings
from crossgemm.suite.workloads.base import Call, Implementation, Output, Workload, tensors_of
from crossgemm.suite.workloads.registry import WORKLOADS


class Provider(ABC):
    name: str
    description: str

    def software(self) -> dict[str, str]:
        """The version of a library that it alone uses."""
        return {}

    def covers(self, workload: str) -> bool:
        return True

    def is_usual(self, case: Case, backend: Backend) -> bool:
        """Whether it runs without being named."""
        return True

    def enters(self, case: Case, backend: Backend, settings: Settings) -> bool:
        is_named = bool(settings.providers)
        return self.covers(case.workload) and (is_named or self.is_usual(case, backend))

    def workload(self, case: Case) -> Workload:
        """Whose operands and reference it gets."""
        return WORKLOADS[case.workload]

    def choices(self, case: Case, backend: Backend, settings: Settings) -> list[Choice]:
        """The kernel configs that it will launch, so that they can be compiled ahead."""
        return []

    def work_key(self, case: Case, backend: Backend) -> Hashable | None:
        """Equal for cases in which it does the very same work, if there are such."""
        return None

    @abstractmethod
    def implementations(
        self, case: Case, backend: Backend, settings: Settings
    ) -> list[Implementation]:
        """Its ways to run the case, of which the fastest that passes the gate makes its row."""


class TritonProvider(Provider):
    name = "triton"
    description = "crossgemm's portable kernel, with this backend's configs"

    def choices(self, case: Case, backend: Backend, settings: Settings) -> list[Choice]:
        if self.workload(case).is_empty(case):
            return []
        problem = self.workload(case).problem(case, backend)
        candidates = candidates_of(backend, problem, self.name)
        if settings.every_config:
            return [Choice(config, "candidate") for config in candidates]
        if settings.tuning == "defaults":
            return [Choice(candidates[0], "default")]
        chosen = choose_config(backend, problem, self.name)
        wanted = settings.tuning == "all" or (
            settings.tuning == "missing" and chosen.source != "tuned"
        )
        if wanted and settings.timed and not backend.interpreted:
            return [Choice(config, "tuned") for config in candidates]
        return [chosen]

    def implementations(
        self, case: Case, backend: Backend, settings: Settings
    ) -> list[Implementation]:
        workload = self.workload(case)
        choices = self.choices(case, backend, settings)
        problem = workload.problem(case, backend)
        is_check = not (settings.timed or settings.every_config)
        if not choices or (is_check and choices[0].config == fastest_config(backend, problem)):
            # A check goes in by the door that users take.
            def through_op(operands: tuple[Any, ...], out: Output) -> Call:
                return partial(workload.op, *operands, out=out, **workload.keywords(case))

            name = choices[0].config.label if choices else "no kernel"
            return [Implementation(name, through_op, writes_out=True)]
        return [
            Implementation(
                config.label,
                partial(
                    workload.launch, problem=problem, config=config, cores=backend.device.cores
                ),
                writes_out=True,
                config=config,
                config_source=source,
            )
            for config, source in choices
        ]


class NativeProvider(TritonProvider):
    name = "native"
    description = "crossgemm's kernels for Hopper alone, in Gluon and inline PTX"

    def covers(self, workload: str) -> bool:
        return workload in WORKLOADS and WORKLOADS[workload].family != "activation"

    def is_usual(self, case: Case, backend: Backend) -> bool:
        workload = self.workload(case)
        if workload.is_empty(case):
            return False
        if workload.expects_native and case.options.get("accum") != "fast":
            return True
        try:
            return bool(candidates_of(backend, workload.problem(case, backend), self.name))
        except (Unsupported, RuntimeError, ValueError):  # too large even for a meta tensor
            return False


class TorchProvider(Provider):
    name = "torch"
    description = "torch.matmul in 16 bits on the same logical shape, and any activation eagerly"

    def workload(self, case: Case) -> Workload:
        return WORKLOADS[super().workload(case).baseline(case)]

    def work_key(self, case: Case, backend: Backend) -> Hashable | None:
        workload = self.workload(case)
        if workload.family != "gemm":  # a fused one's work depends on its options too
            return None
        tensors = tensors_of(workload.templates(case, backend))
        return workload.name, *((one.shape, one.stride(), one.storage_offset()) for one in tensors)

    def implementations(
        self, case: Case, backend: Backend, settings: Settings
    ) -> list[Implementation]:
        return self.workload(case).eager(case, backend)


class VendorProvider(Provider):
    name = "vendor"
    description = "the fastest library call for the same operands, scales and accumulation"

    def implementations(
        self, case: Case, backend: Backend, settings: Settings
    ) -> list[Implementation]:
        return self.workload(case).vendor(case, backend)


class InductorProvider(Provider):
    name = "inductor"
    description = "torch.compile of the plain formula"

    def is_usual(self, case: Case, backend: Backend) -> bool:
        return case.workload in WORKLOADS and not self.workload(case).has_library

    def implementations(
        self, case: Case, backend: Backend, settings: Settings
    ) -> list[Implementation]:
        if backend.interpreted and not settings.providers:
            raise Unsupported("it compiles C++ for the CPU only when --provider names it")
        workload = self.workload(case)
        formula = workload.formula(case, backend)
        options = workload.inductor_options(case, backend)
        compiled = torch.compile(
            lambda *operands: formula(*operands), dynamic=False, options=options
        )
        return [
            Implementation(
                ", ".join(["torch.compile", *(key for key in options if options[key] is True)]),
                lambda operands, _: workload.bind_formula(compiled, operands),
                may_refuse=True,
                compiles=True,
            )
        ]


BUILT_IN = (
    TritonProvider(),
    NativeProvider(),
    TorchProvider(),
    VendorProvider(),
    InductorProvider(),
)
