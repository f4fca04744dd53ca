"""What the worker that owns the device can be asked. Only plain data goes in and out."""

import gc
import platform
from collections.abc import Callable, Sequence
from contextlib import suppress

import torch
import triton

from crossgemm import __version__
from crossgemm.backends.diagnosis import diagnose
from crossgemm.backends.registry import live_backend
from crossgemm.backends.visibility import local_masks
from crossgemm.errors import InputError
from crossgemm.ops.selection import kernel_source_digest
from crossgemm.results.schema import Ceilings, FormatCosts, Measurement, Row
from crossgemm.specs import Case
from crossgemm.suite.advice.formats import plan_formats
from crossgemm.suite.advice.quantizing import time_quantizing
from crossgemm.suite.gate.edge_cases import edge_cases
from crossgemm.suite.measure.case import Winners, forget_compiled, measure_case, timer_kind
from crossgemm.suite.measure.ceilings import compile_probes, measure_ceilings
from crossgemm.suite.measure.forecast import described_chip, forecast
from crossgemm.suite.measure.planning import (
    choose_providers,
    for_tuning,
    plan_case,
    within_interpreter_budget,
)
from crossgemm.suite.measure.precompile import case_bytes, compiled_implementations, precompile
from crossgemm.suite.plugins.providers import load_providers, plugin_digests
from crossgemm.suite.settings import (
    NO_GPU,
    Environment,
    Forecast,
    Kernel,
    Losses,
    PlannedCase,
    PlannedFormat,
    RivalJob,
    Settings,
    Suspect,
)
from crossgemm.suite.shapes.shape import Shape
from crossgemm.suite.tuning.replay import replay, staleness
from crossgemm.suite.workloads.cases import expand_cases
from crossgemm.suite.workloads.registry import WORKLOADS
from crossgemm.tuned.record import TuningRecord


class DeviceService:
    def __init__(self, announce: Callable[[Suspect], None], settings: Settings) -> None:
        self._announce, self._settings = announce, settings
        self._backend = live_backend()
        if settings.require_gpu and self._backend.interpreted:
            raise InputError(NO_GPU)
        if settings.tunableop and "tunableop" not in self._backend.software():
            raise InputError(f"--tunableop needs an AMD GPU, not {self._backend.device.name}")
        self._available = load_providers(settings.plugins)
        self._chosen = choose_providers(self._available, settings)
        self._winners: Winners = {}

    def environment(self) -> Environment:
        software = {
            "crossgemm": __version__,
            "kernels": kernel_source_digest(),
            "python": platform.python_version(),
            "torch": str(torch.__version__),
            "triton": triton.__version__,
        }
        for provider in self._chosen:
            software |= provider.software()
        return Environment(
            self._backend.device,
            software | self._backend.software(),
            timer_kind(self._backend, self._settings),
            plugin_digests(self._chosen),
        )

    def diagnosis(self) -> list[str]:
        return diagnose(self._backend)

    def telemetry(self) -> dict[str, object]:
        return self._backend.telemetry()

    def gpu_masks(self) -> list[dict[str, str]]:
        return local_masks(self._backend)

    def catalogue(self) -> tuple[list[tuple[str, str, str]], dict[str, str], list[str]]:
        """Workloads as (name, variants, description), providers, and the fused ones' options."""
        fused = {
            one.name: " ".join(f"{key}={'|'.join(each)}" for key, each in one.options.items())
            for one in WORKLOADS.values()
            if one.family != "gemm" and one.options
        }
        workloads = [
            (name, "see below" if name in fused else ", ".join(one.variants), one.description)
            for name, one in WORKLOADS.items()
        ]
        providers = {name: one.description for name, one in self._available.items()}
        return workloads, providers, [f"{name}: {text}" for name, text in fused.items()]

    def plan(
        self, shapes: Sequence[Shape], workloads: Sequence[str], variant: str
    ) -> list[PlannedCase]:
        planned = self._plan(expand_cases(shapes, workloads, variant, self._backend))
        return within_interpreter_budget(planned) if self._backend.interpreted else planned

    def plan_formats(
        self, shapes: Sequence[Shape], names: Sequence[str], variant: str
    ) -> list[PlannedFormat]:
        return plan_formats(shapes, names, variant, self._chosen, self._backend, self._settings)

    def time_quantizing(self, costs: FormatCosts) -> FormatCosts:
        return time_quantizing(costs, self._backend, self._settings)

    def for_tuning(self, planned: Sequence[PlannedCase]) -> list[PlannedCase]:
        return for_tuning(planned, self._available, self._settings)

    def plan_edge_cases(self, workloads: Sequence[str]) -> list[PlannedCase]:
        cases = edge_cases(workloads, interpreted=self._backend.interpreted)
        return self._plan([(case, "") for case in cases])

    def configs(self, planned: Sequence[PlannedCase], settings: Settings) -> list[Kernel]:
        """Each kernel that measuring these would compile, with its case and provider."""
        found: list[Kernel] = []
        for case, providers, refusal, _ in planned if self._backend.compile_target else ():
            for name in () if refusal else providers:
                with suppress(Exception, SystemExit):  # measuring meets it too, and reports it
                    configs = self._available[name].configs(case, self._backend, settings)
                    found += [(case, name, config) for config in configs]
        return found

    def compiling_rivals(self, planned: Sequence[PlannedCase]) -> tuple[list[RivalJob], int]:
        """Each case and provider that compiles when it is first called, and the free bytes."""
        backend, settings = self._backend, self._settings
        if backend.software().get("tunableop") == "always":  # it saves what it times under load
            return [], 0
        found = dict.fromkeys(
            RivalJob(case, name, case_bytes(case))
            for case, providers, refusal, _ in planned
            for name in (() if refusal else providers)
            if compiled_implementations(case, self._available[name], backend, settings)
        )
        return list(found), backend.free_bytes()

    def precompile(self, case: Case, provider: str) -> None:
        precompile(case, self._available[provider], self._backend, self._settings)
        self._freeze()
        self._backend.release_memory()

    def warm_up(self) -> None:
        """Pay for first uses while others compile. Nothing that is timed here is used."""
        if not self._backend.interpreted:
            with suppress(Exception):  # whoever needs these meets the same error, and reports it
                compile_probes(self._backend)
                torch.compile(lambda x: x + 1)(torch.zeros(1, device=self._backend.torch_device))

    def described_chip(self) -> str:
        return described_chip(self._backend).device.name

    def forecast(self, planned: Sequence[PlannedCase]) -> list[Forecast]:
        return forecast(planned, self._available, self._backend, self._settings)

    def records(self, case: Case, providers: Sequence[str]) -> list[TuningRecord]:
        found = (self._available[name].record(case, self._backend) for name in providers)
        return list(filter(None, found))

    def staleness(self, records: Sequence[TuningRecord]) -> list[str]:
        return [staleness(record, self._available, self._backend) for record in records]

    def replay(self, record: TuningRecord) -> Row:
        return replay(record, self._backend, self._announce, self._available[record.provider])

    def ceilings(self) -> Ceilings:
        timer = timer_kind(self._backend, self._settings)
        with self._backend.private_stream():
            return measure_ceilings(self._backend, timer, self._settings.launch == "spaced")

    def measure(
        self, case: Case, providers: Sequence[str], settings: Settings, losses: Losses
    ) -> Measurement:
        rivals = [self._available[name] for name in providers]
        self._freeze()
        return measure_case(
            case, rivals, self._backend, settings, losses, self._announce, self._winners
        )

    def _freeze(self) -> None:
        """Else each case's collection walks every module and kernel loaded so far."""
        forget_compiled()  # a frozen cycle is never freed
        gc.collect()
        gc.freeze()

    def _plan(self, cases: list[tuple[Case, str]]) -> list[PlannedCase]:
        planned = [
            plan_case(case, self._chosen, self._backend, self._settings, refusal)
            for case, refusal in cases
        ]
        planned = [one for one in planned if one.providers]
        if not planned:
            raise InputError("none of the chosen providers covers any of the chosen workloads")
        return planned
