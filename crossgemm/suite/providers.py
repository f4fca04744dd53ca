"""The built-in providers: our kernel and its rivals."""

from abc import ABC, abstractmethod
from functools import partial
from typing import Any

import torch

from crossgemm.backends.base import Backend
from crossgemm.ops.selection import Choice, choose_config
from crossgemm.specs import Case
from crossgemm.suite.settings import Settings
from crossgemm.suite.workloads.base import Call, Implementation, Workload
from crossgemm.suite.workloads.gemm import calling
from crossgemm.suite.workloads.registry import WORKLOADS


class Provider(ABC):
    name: str
    description: str
    usual = True  # runs unless --provider says otherwise

    def covers(self, workload: str) -> bool:
        return True

    def workload(self, case: Case) -> Workload:
        """Whose operands and reference it gets."""
        return WORKLOADS[case.workload]

    def choices(self, case: Case, backend: Backend, settings: Settings) -> list[Choice]:
        """The kernel configs that it will launch, so that they can be compiled ahead."""
        return []

    @abstractmethod
    def implementations(
        self, case: Case, backend: Backend, settings: Settings
    ) -> list[Implementation]:
        """Its ways to run the case, of which the fastest that passes the gate makes its row."""


class TritonProvider(Provider):
    name = "triton"
    description = "crossgemm's portable kernel, with this backend's configs"

    def choices(self, case: Case, backend: Backend, settings: Settings) -> list[Choice]:
        if 0 in (case.m, case.n, case.k):
            return []
        problem = self.workload(case).problem(case, backend)
        candidates = backend.candidates(problem)
        if settings.every_config:
            return [Choice(config, "candidate") for config in candidates]
        if settings.tuning == "defaults":
            return [Choice(candidates[0], "default")]
        chosen = choose_config(backend, problem)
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
        if not choices or not (settings.timed or settings.every_config):
            # A check goes in by the door that users take.
            def through_op(operands: tuple[Any, ...], out: torch.Tensor) -> Call:
                return partial(workload.op, *operands, out=out, **workload.keywords(case))

            name = choices[0].config.label if choices else "no kernel"
            return [Implementation(name, through_op, writes_out=True)]
        problem = workload.problem(case, backend)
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


class TorchProvider(Provider):
    name = "torch"
    description = "torch.matmul in 16 bits on the same logical shape"

    def workload(self, case: Case) -> Workload:
        return WORKLOADS[super().workload(case).baseline]

    def implementations(
        self, case: Case, backend: Backend, settings: Settings
    ) -> list[Implementation]:
        bind = calling(self.workload(case).formula(case, backend))
        return [
            Implementation(f"torch.matmul{suffix}", bind, setting=mode)
            for suffix, mode in backend.matmul_modes().items()
        ]


class VendorProvider(Provider):
    name = "vendor"
    description = "the fastest library call for the same operands, scales and accumulation"

    def implementations(
        self, case: Case, backend: Backend, settings: Settings
    ) -> list[Implementation]:
        return self.workload(case).vendor(case, backend)


class InductorProvider(Provider):
    name = "inductor"
    description = "torch.compile of the plain formula, with max-autotune"
    usual = False  # its autotuning takes many seconds a case

    def implementations(
        self, case: Case, backend: Backend, settings: Settings
    ) -> list[Implementation]:
        mode = "default" if backend.interpreted else "max-autotune-no-cudagraphs"
        formula = self.workload(case).formula(case, backend)
        compiled = torch.compile(lambda *operands: formula(*operands), mode=mode, dynamic=False)
        return [Implementation(f"torch.compile, {mode}", calling(compiled), may_refuse=True)]


BUILT_IN = (TritonProvider(), TorchProvider(), VendorProvider(), InductorProvider())
