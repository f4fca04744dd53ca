"""Builds the device service in a worker, once Triton may safely be imported."""

from collections.abc import Callable

from crossgemm.backends.startup import start_triton
from crossgemm.suite.settings import Settings, Suspect


def device_service(announce: Callable[[Suspect], None], settings: Settings) -> object:
    start_triton()
    from crossgemm.suite.processes.device_service import DeviceService

    return DeviceService(announce, settings)
