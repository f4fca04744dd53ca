"""The built-in providers: our ops, their kernels, and what torch can reach."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import torch

from crossgemm.backends.base import Backend
from crossgemm.errors import Unsupported
from crossgemm.ops.calling import forced, forget_choices
from crossgemm.ops.selection import (
    Choice,
    candidates_of,
    choose_config,
    current_records,
    fastest_config,
    seed_configs,
    tuning_key,
)
from crossgemm.specs import Case, Device, KernelConfig, Problem, variant_text
from crossgemm.suite.settings import Settings
from crossgemm.suite.workloads.base import Call, Implementation, Output, Workload, tensors_of
from crossgemm.suite.workloads.registry import WORKLOADS
from crossgemm.tuned.plugin_config import PluginConfig
from crossgemm.tuned.record import TuningKey, TuningRecord


def may_tune(backend: Backend, settings: Settings) -> bool:
    is_timed = settings.timed and not (backend.interpreted or settings.every_config)
    return is_timed and settings.tuning in ("all", "missing")


class Provider(ABC):
    name: str
    description: str
    all_must_pass = False  # else an implementation that fails is only passed over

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

    def require(self, case: Case, backend: Backend) -> None:
        """Raises Unsupported where it is known to decline without being called."""
        return

    def is_library(self, backend: Backend) -> bool:
        """Whether it is an open library that runs here, and so makes inductor's row needless."""
        return False

    def workload(self, case: Case) -> Workload:
        """Whose operands and reference it gets."""
        return WORKLOADS[case.workload]

    def bytes_moved(self, case: Case, backend: Backend) -> int:
        return self.workload(case).bytes_moved(case, backend)

    def choices(self, case: Case, backend: Backend, settings: Settings) -> list[Choice]:
        """The configs of our kernels that it will launch."""
        return []

    def configs(
        self, case: Case, backend: Backend, settings: Settings
    ) -> Sequence[KernelConfig | PluginConfig]:
        """Those, or a plugin's own, so that they can be compiled ahead."""
        return [choice.config for choice in self.choices(case, backend, settings)]

    def has_configs(self, workload: str) -> bool:
        """Whether it can be tuned, and so has a `tuning_key`."""
        return False

    def tuning_key(self, device: Device, workload: str, problem: Problem, config: Any) -> TuningKey:
        raise NotImplementedError

    def record(self, case: Case, backend: Backend) -> TuningRecord | None:
        """The one that applies to this very case here."""
        return None

    def work_key(self, case: Case, backend: Backend) -> Hashable | None:
        """Equal for cases in which it does the very same work, if there are such."""
        return None

    def tunes(self, case: Case, backend: Backend, settings: Settings) -> bool:
        """Whether this case is to give it a new tuning record."""
        return False

    @abstractmethod
    def implementations(
        self, case: Case, backend: Backend, settings: Settings
    ) -> Iterable[Implementation]:
        """Its ways to run the case, of which the fastest that passes the gate makes its row."""


class TritonProvider(Provider):
    name = "triton"
    description = "crossgemm's portable kernel, with this backend's configs"

    def has_configs(self, workload: str) -> bool:
        return True

    def tuning_key(self, device: Device, workload: str, problem: Problem, config: Any) -> TuningKey:
        return tuning_key(device, problem, config.kernel)

    def record(self, case: Case, backend: Backend) -> TuningRecord | None:
        problem = self.workload(case).problem(case, backend)
        return current_records(backend, problem, self.name).get(problem.m)

    def tunes(self, case: Case, backend: Backend, settings: Settings) -> bool:
        if not may_tune(backend, settings):
            return False
        return settings.tuning == "all" or self.choice(case, backend, settings).source != "tuned"

    def choice(self, case: Case, backend: Backend, settings: Settings) -> Choice:
        """Without tuning now."""
        problem = self.workload(case).problem(case, backend)
        return choose_config(backend, problem, self.name, settings.tuning != "defaults")

    def choices(self, case: Case, backend: Backend, settings: Settings) -> list[Choice]:
        if self.workload(case).is_empty(case):
            return []
        if not (settings.every_config or self.tunes(case, backend, settings)):
            return [self.choice(case, backend, settings)]
        problem = self.workload(case).problem(case, backend)
        candidates = candidates_of(backend, problem, self.name)
        if settings.every_config:
            return [Choice(config, "candidate") for config in candidates]
        seeds = seed_configs(backend, problem, self.name)
        return [Choice(config, "tuned") for config in candidates + seeds]

    def implementations(
        self, case: Case, backend: Backend, settings: Settings
    ) -> list[Implementation]:
        op = _public_op(self.workload(case), case, backend, writes_out=True)  # between guard bands
        return [
            replace(
                op,
                name=config.label,
                setting=partial(forced, config),
                config=config,
                config_source=source,
            )
            for config, source in self.choices(case, backend, settings)
        ] or [op]


def _public_op(
    workload: Workload, case: Case, backend: Backend, writes_out: bool
) -> Implementation:
    def bind(operands: tuple[Any, ...], out: Output) -> Call:
        destination = {"out": out} if writes_out else {}
        return partial(workload.op, *operands, **destination, **workload.keywords(case))

    return Implementation("no kernel", bind, writes_out, workload.preparation(backend))


class NativeProvider(TritonProvider):
    name = "native"
    description = "crossgemm's CUDA kernel for Hopper alone"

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


KERNELS = (TritonProvider(), NativeProvider())


class OpProvider(Provider):
    name = "crossgemm"
    description = "the public op as a program calls it, which chooses between triton and native"

    def kernels_to_tune(
        self, case: Case, backend: Backend, settings: Settings
    ) -> list[TritonProvider]:
        """Every kernel that takes the case, or none: the op compares their records' times."""
        usable = list(self._kernel_choices(case, backend, settings))
        return usable if any(one.tunes(case, backend, settings) for one in usable) else []

    def choices(self, case: Case, backend: Backend, settings: Settings) -> list[Choice]:
        return [
            choice
            for kernel in self._kernel_choices(case, backend, settings)
            if settings.providers and kernel.name not in settings.providers  # else it lists them
            for choice in kernel.choices(case, backend, settings)
        ]

    def implementations(
        self, case: Case, backend: Backend, settings: Settings
    ) -> list[Implementation]:
        workload = self.workload(case)
        # A view is the output's too, and only `out=` can ask for one.
        op = _public_op(workload, case, backend, writes_out="view" in case.options)
        if workload.is_empty(case):
            return [op]
        forget_choices()  # tuning may just have saved new records
        use_records = settings.tuning != "defaults"
        config = fastest_config(backend, workload.problem(case, backend), use_records)
        if not use_records:
            op = replace(op, setting=partial(forced, config))
        choices = self._kernel_choices(case, backend, settings)
        kernel = {choice.config: kernel for kernel, choice in choices.items()}[config]
        name, source = f"{kernel.name}: {config.label}", choices[kernel].source
        return [replace(op, name=name, config=config, config_source=source)]

    def _kernel_choices(
        self, case: Case, backend: Backend, settings: Settings
    ) -> dict[TritonProvider, Choice]:
        found = {}
        for kernel in () if self.workload(case).is_empty(case) else KERNELS:
            with suppress(Unsupported):
                found[kernel] = kernel.choice(case, backend, settings)
        return found


class TorchProvider(Provider):
    name = "torch"
    description = "torch.matmul in 16 bits on the same logical shape, and any activation eagerly"

    def workload(self, case: Case) -> Workload:
        return WORKLOADS[super().workload(case).baseline(case)]

    def bytes_moved(self, case: Case, backend: Backend) -> int:
        if case.has_packed_weights:  # it gets them unpacked
            case = replace(case, variant=variant_text(case.options | {"weights": "16bit"}))
        return super().bytes_moved(case, backend)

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

    def require(self, case: Case, backend: Backend) -> None:
        self.workload(case).vendor(case, backend)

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
    OpProvider(),
    *KERNELS,
    TorchProvider(),
    VendorProvider(),
    InductorProvider(),
)
