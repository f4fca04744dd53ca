"""A user's own kernel as a provider."""

import inspect
import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import triton

from crossgemm.backends.base import Backend
from crossgemm.backends.chips import find_chip
from crossgemm.backends.offline.absent import PASSED_OVER, answering_as, compiling_launches
from crossgemm.backends.registry import backend_for
from crossgemm.backends.startup import BACKEND_VARIABLE
from crossgemm.errors import Unsupported
from crossgemm.specs import Case, Device, Problem
from crossgemm.suite.gate.contender import prepared
from crossgemm.suite.measure.providers import Provider, may_tune
from crossgemm.suite.plugins.autotune import ConfigSweep
from crossgemm.suite.plugins.configs import ConfigSource
from crossgemm.suite.plugins.needs import require
from crossgemm.suite.plugins.scope import Scope
from crossgemm.suite.reasons import describe_error
from crossgemm.suite.settings import Settings
from crossgemm.suite.workloads.base import Implementation
from crossgemm.suite.workloads.gemm import calling
from crossgemm.tuned.plugin_config import PluginConfig
from crossgemm.tuned.record import TuningKey, TuningRecord
from crossgemm.tuned.store import family_records


class Origin(NamedTuple):
    """The top-level statement that registered a kernel, and the file of its function."""

    file: Path
    line: int
    function_file: Path | None


@dataclass(eq=False)
class UserKernel:
    function: Callable[..., Any]
    prepare: Callable[..., Any] | None = None
    needs: tuple[str, ...] = ()
    configs: ConfigSource | None = None
    collect: Callable[..., Any] | None = None  # as an Implementation's
    scope: Scope = field(default_factory=Scope)
    digest: str = ""  # of its plugin's code
    origin: Origin | None = None


class UserProvider(Provider):
    """One name may have a different function for each workload."""

    all_must_pass = True  # an autotuner may choose any of its configs

    def __init__(self, name: str, kernels: dict[str, UserKernel]) -> None:
        self.name, self.kernels = name, kernels

    @property
    def description(self) -> str:  # type: ignore[override]
        return f"a plugin for {', '.join(self.kernels)}"

    def covers(self, workload: str) -> bool:
        return workload in self.kernels

    def has_configs(self, workload: str) -> bool:
        return self.covers(workload) and self.kernels[workload].configs is not None

    def candidates(self, case: Case, backend: Backend) -> list[PluginConfig]:
        """Raises Unsupported if it declines the case."""
        kernel = self.kernels[case.workload]
        require(kernel.needs, case, self.workload(case).templates(case, backend))
        if kernel.configs is None:
            return []
        with running(kernel.scope):
            found = kernel.configs(case)
        if not found:
            raise Unsupported("it has no config for this case")
        return found

    def tuning_key(self, device: Device, workload: str, problem: Problem, config: Any) -> TuningKey:
        digest = self.kernels[workload].digest
        return TuningKey(
            device.name, device.arch, device.cores, triton.__version__, digest, problem
        )

    def record(self, case: Case, backend: Backend) -> TuningRecord | None:
        return self._records(case, backend).get(case.m)

    def tunes(self, case: Case, backend: Backend, settings: Settings) -> bool:
        if not (self.has_configs(case.workload) and may_tune(backend, settings)):
            return False
        return settings.tuning == "all" or self.record(case, backend) is None

    def configs(self, case: Case, backend: Backend, settings: Settings) -> list[PluginConfig]:
        return [config for config, _ in self._choices(case, backend, settings) if config]

    def implementations(
        self, case: Case, backend: Backend, settings: Settings
    ) -> Iterator[Implementation]:
        """One for each of its configs that is to run. Where nothing is timed, also one for each
        config of the autotuners that the first meets."""
        sweeps = backend.interpreted or not settings.timed
        each = [
            self.launching(case, config, source, sweeps)
            for config, source in self._choices(case, backend, settings)
        ]
        return (one for found in each for one in found)

    def launching(
        self, case: Case, config: PluginConfig | None, source: str = "", sweeps: bool = False
    ) -> Iterator[Implementation]:
        kernel, workload = self.kernels[case.workload], self.workload(case)
        offered = workload.keywords(case)
        keywords = {name: value for name, value in offered.items() if takes(kernel.function, name)}
        if lacking := [name for name in workload.needed_keywords(case) if name not in keywords]:
            raise Unsupported(f"this variant needs a function that takes {', '.join(lacking)}")
        name = getattr(kernel.function, "__name__", type(kernel.function).__name__)
        function: Callable[..., Any] = partial(kernel.function, **keywords)
        prepare, sweep = kernel.prepare, ConfigSweep()
        if config:
            name, function = config.label, _given(config, function)
            prepare = _given(config, prepare) if prepare and takes(prepare, "config") else prepare

        @contextmanager
        def setting(index: int) -> Iterator[None]:
            with running(kernel.scope), ExitStack() as stack:
                if sweeps:
                    stack.enter_context(sweep.forcing(index))
                yield

        def each_autotuned() -> Iterator[Implementation]:
            index = 0
            while index < sweep.count:
                one = Implementation(
                    f"{name}, config {index + 1} of {sweep.count}" if index else name,
                    calling(function),
                    prepare=prepare and setting(index)(prepare),
                    setting=partial(setting, index),
                    plugin_config=config,
                    config_source=source,
                )
                yield replace(one, collect=kernel.collect) if kernel.collect else one
                index += 1

        return each_autotuned()

    def compile(
        self, case: Case, backend: Backend, config: PluginConfig | None
    ) -> list[tuple[Any, str, bool]]:
        """The Triton kernels of one call, as `compiling_launches` lists them. Nothing runs."""
        operands, _ = templates = self.workload(case).templates(case, backend)
        require(self.kernels[case.workload].needs, case, templates)
        (call,) = self.launching(case, config)
        with compiling_launches(backend) as launched:
            arguments = prepared(call, operands)
            launched.clear()  # what prepare launches is never timed
            with call.setting():
                call.bind(arguments, None)()
        return launched

    def _choices(
        self, case: Case, backend: Backend, settings: Settings
    ) -> list[tuple[PluginConfig | None, str]]:
        """Each with its source, as a row gives it."""
        if not (candidates := self.candidates(case, backend)):
            return [(None, "")]
        if backend.interpreted or settings.every_config or not settings.timed:
            return [(config, "candidate") for config in candidates]
        if self.tunes(case, backend, settings):
            return [(config, "tuned") for config in candidates]
        records = {} if settings.tuning == "defaults" else self._records(case, backend)
        near = [m for m in records if case.m / 2 <= m <= case.m * 2]
        if not near:
            return [(candidates[0], "default")]
        m = min(near, key=lambda m: max(m / case.m, case.m / m))
        config = next(one for one in candidates if one == records[m].config)
        return [(config, "tuned" if m == case.m else "nearest")]

    def _records(self, case: Case, backend: Backend) -> dict[int, TuningRecord]:
        """By M. A record may come from anyone, so it only picks among the plugin's own configs."""
        if not self.has_configs(case.workload):
            return {}
        problem = self.workload(case).problem(case, backend)
        key = self.tuning_key(backend.device, case.workload, problem, None)
        offered = self.candidates(case, backend)
        found = family_records([key], self.name).values()
        return {one.case.m: one for one in found if one.config in offered}


def _given(config: PluginConfig, function: Callable[..., Any]) -> Callable[..., Any]:
    def call(*arguments: Any) -> Any:
        try:
            return function(*arguments, config=config.to_dict())  # a copy, which it may change
        except PASSED_OVER as error:
            raise Unsupported(describe_error(error)) from error

    return call


@contextmanager
def running(scope: Scope) -> Iterator[None]:
    """Everything of a plugin's happens inside this: its import, `prepare` and its calls."""
    with ExitStack() as stack:
        if triton.knobs.runtime.interpret:
            chip = find_chip(os.environ.get(BACKEND_VARIABLE) or "cuda")
            stack.enter_context(answering_as(backend_for(chip)))
        stack.enter_context(scope.entered())
        yield


def takes(function: Callable[..., Any], keyword: str) -> bool:
    try:
        inspect.signature(function).bind_partial(**{keyword: None})
    except (TypeError, ValueError):
        return False
    return True
