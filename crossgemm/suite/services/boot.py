"""Builds the device service in a worker, once Triton may safely be imported."""

import os
from collections.abc import Callable

from crossgemm.backends.startup import BACKEND_VARIABLE, TUNABLEOP_VARIABLE, start_triton
from crossgemm.suite.settings import Settings, Suspect


def device_service(announce: Callable[[Suspect], None], settings: Settings) -> object:
    if settings.backend:
        os.environ[BACKEND_VARIABLE] = settings.backend
    if settings.tunableop:
        os.environ[TUNABLEOP_VARIABLE] = "1"
    start_triton()
    from crossgemm.suite.services.device import DeviceService

    return DeviceService(announce, settings)
