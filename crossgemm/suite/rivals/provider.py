"""A rival as a provider: when it enters, why it declines, and what of its work is timed."""

import traceback
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from importlib import import_module
from typing import Any

import torch

from crossgemm.backends.base import Backend
from crossgemm.errors import Unsupported
from crossgemm.specs import SCALE_BLOCK, Case
from crossgemm.suite.measure.providers import Provider
from crossgemm.suite.reasons import describe_error
from crossgemm.suite.rivals import catalogue
from crossgemm.suite.rivals.interface import Gemm, Rival, Route
from crossgemm.suite.rivals.operands import gemm_of, split_operands
from crossgemm.suite.settings import Settings
from crossgemm.suite.workloads.base import TIMED, Call, Implementation, Operands, Output, Workload
from crossgemm.suite.workloads.ffn import FfnWorkload
from crossgemm.suite.workloads.ffn_baselines import activation
from crossgemm.suite.workloads.moe_routing import draw_routing
from crossgemm.suite.workloads.registry import WORKLOADS


class RivalProvider(Provider):
    def __init__(self, name: str) -> None:
        self.name = name
        self._rival: Rival = import_module(f"{__package__}.{name.replace('-', '_')}").RIVAL
        self.description = self._rival.description

    def software(self) -> dict[str, str]:
        return {self.name: self._installed.version} if self._installed else {}

    def enters(self, case: Case, backend: Backend, settings: Settings) -> bool:
        is_wanted = settings.providers or (settings.timed and self._installed)
        return bool(is_wanted and self._served(case))

    def is_library(self, backend: Backend) -> bool:
        try:
            self._require_library(backend)
        except Unsupported:
            return False
        return True

    def require(self, case: Case, backend: Backend) -> None:
        self._accepted(case, backend)

    def implementations(
        self, case: Case, backend: Backend, settings: Settings
    ) -> list[Implementation]:
        workload, gemm = self.workload(case), self._accepted(case, backend)
        activate = None
        if gemm.gated:
            assert isinstance(workload, FfnWorkload)
            activate = _activation(activation(workload.layer(case, backend)), backend)
        return [
            replace(
                self._implementation(
                    workload, route, None if route.activates else activate, backend
                ),
                limit=self._rival.limit(gemm),
                rounding=route.rounding._replace(fast_accum=gemm.fast_accum),
            )
            for route in self._rival.routes(gemm)
        ]

    def _implementation(
        self,
        workload: Workload,
        route: Route,
        activate: Callable[..., Output] | None,
        backend: Backend,
    ) -> Implementation:
        def prepare(*operands: Any) -> Operands:
            tokens, weight = split_operands(workload, operands)
            places = route.places(tokens) if route.places else None
            return route.arrange(tokens), route.repack(weight), places

        def bind(arguments: Operands, _: Output) -> Call:
            tokens, weight, places = arguments
            if activate:
                return lambda: activate(route.multiply(tokens, weight), places)
            return lambda: route.multiply(tokens, weight)

        # A server's next kernel reads rows where they lie, so nobody is timed for moving them.
        def collect(result: Output, arguments: Operands) -> Output:
            return result if activate or arguments[2] is None else result[arguments[2]]

        suffix = f" + {'eager' if backend.interpreted else 'compiled'} activation"
        return Implementation(
            route.name + (suffix if activate else ""),
            bind,
            prepare=prepare,
            prepares_once=True,
            collect=collect,
            may_refuse=True,
            compiles=not backend.interpreted and (self._rival.compiles or activate is not None),
        )

    def _served(self, case: Case) -> Gemm | None:
        gemm = gemm_of(self.workload(case), case) if case.workload in WORKLOADS else None
        return gemm if gemm and self._rival.serves(gemm) else None

    def _accepted(self, case: Case, backend: Backend) -> Gemm:
        if (gemm := self._served(case)) is None:
            raise Unsupported("it has no kernel for this format")
        self._require_library(backend)
        _require_plain(self.workload(case), case, gemm)
        return gemm

    def _require_library(self, backend: Backend) -> None:
        if not self._installed:
            raise Unsupported(f"it is not installed: {catalogue.how_to_get(self.name)}")
        archs = self._rival.archs
        if archs and backend.device.arch not in (f"sm_{number}" for number in archs):
            newer = " or newer" if len(archs) > 1 else ""
            raise Unsupported(f"it is called on NVIDIA's sm_{archs.start}{newer} alone")
        if self._unusable:
            raise Unsupported(self._unusable)

    @cached_property
    def _installed(self) -> catalogue.Installed | None:
        return catalogue.find(self.name)

    @cached_property
    def _unusable(self) -> str:
        """Why it does not load. A second attempt would only meet the remains of the first."""
        assert self._installed
        try:
            self._rival.load(self._installed.path)
        except Unsupported as reason:
            return str(reason)
        except Exception as error:
            traceback.print_exception(error)
            return f"it cannot be imported: {describe_error(error)}"
        return ""


def rival_providers() -> list[Provider]:
    return [RivalProvider(name) for name in catalogue.RIVALS]


def _require_plain(workload: Workload, case: Case, gemm: Gemm) -> None:
    is_view = case.options.get("view") or int(case.options.get("pad", 0))
    if case.layout != "kk" or case.batch > 1 or is_view or 0 in (case.m, case.n, case.k):
        raise Unsupported("it is called as a layer: contiguous, layout kk, no batch, and not empty")
    if gemm.experts and int(draw_routing(case, TIMED.seed).sizes.sum()) < case.m:
        raise Unsupported("it leaves the rows past the last offset unwritten")
    if gemm.gated and gemm.format == "wfp8a16":  # gate and up cannot share a scale block
        gemm.require_multiples(n=2 * SCALE_BLOCK)


def _activation(
    activate: Callable[[torch.Tensor], Output], backend: Backend
) -> Callable[..., Output]:
    def of_rows(sums: torch.Tensor, places: torch.Tensor | None) -> Output:
        return activate(sums if places is None else sums[places])

    return of_rows if backend.interpreted else torch.compile(of_rows, dynamic=False)
