"""Builds a worker's service, once Triton may safely be imported."""

import os
from collections.abc import Callable
from typing import TYPE_CHECKING

from crossgemm.backends.startup import BACKEND_VARIABLE, TUNABLEOP_VARIABLE, start_triton
from crossgemm.errors import InputError
from crossgemm.suite.settings import TUNING_NEEDS_GPU, Settings, Suspect

if TYPE_CHECKING:
    from crossgemm.suite.compiling.request import CompileRequest


def device_service(announce: Callable[[Suspect], None], settings: Settings) -> object:
    if settings.backend:
        os.environ[BACKEND_VARIABLE] = settings.backend
    if settings.tunableop is False:
        os.environ[TUNABLEOP_VARIABLE] = "0"
    start_triton()
    from crossgemm.suite.services.device import DeviceService

    return DeviceService(announce, settings)


def cross_compiler(announce: Callable[[Suspect], None], request: "CompileRequest") -> object:
    start_triton(compiling=True)
    from crossgemm.suite.services.cross_compiler import CrossCompiler

    return CrossCompiler(announce, request)


def vllm_surveyor(announce: Callable[[Suspect], None]) -> object:
    start_triton()
    from crossgemm.backends.registry import live_backend

    if live_backend().interpreted:
        raise InputError(TUNING_NEEDS_GPU)
    from crossgemm.suite.services.vllm_surveyor import VllmSurveyor

    return VllmSurveyor(live_backend().device)
