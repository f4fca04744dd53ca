"""Clocks, power and neighbours of an NVIDIA GPU. It only reads."""

from contextlib import suppress
from typing import Any

import pynvml

from crossgemm.backends.telemetry import Readers, take_readings

# Bits of nvmlClocksEventReasons.
THROTTLE_REASONS = {
    0x04: "power cap",
    0x08: "hardware slowdown",
    0x20: "thermal",
    0x40: "hardware thermal",
    0x80: "power brake",
}


def driver_version() -> str | None:
    with suppress(pynvml.NVMLError):
        pynvml.nvmlInit()
        return pynvml.nvmlSystemGetDriverVersion()
    return None


def read_telemetry(uuid: str) -> dict[str, Any]:
    """Whatever this driver and container allow; a reading that is refused is left out."""
    try:
        pynvml.nvmlInit()
        gpu = pynvml.nvmlDeviceGetHandleByUUID(uuid)
    except pynvml.NVMLError:
        return {}

    def throttling() -> list[str]:
        bits = pynvml.nvmlDeviceGetCurrentClocksThrottleReasons(gpu)
        return [reason for bit, reason in THROTTLE_REASONS.items() if bits & bit]

    def other_processes() -> int:
        return max(0, len(pynvml.nvmlDeviceGetComputeRunningProcesses(gpu)) - 1)

    readers: Readers = {
        "clock_mhz": lambda: pynvml.nvmlDeviceGetClockInfo(gpu, pynvml.NVML_CLOCK_SM),
        "memory_clock_mhz": lambda: pynvml.nvmlDeviceGetClockInfo(gpu, pynvml.NVML_CLOCK_MEM),
        "power_w": lambda: round(pynvml.nvmlDeviceGetPowerUsage(gpu) / 1000),
        "power_limit_w": lambda: round(pynvml.nvmlDeviceGetEnforcedPowerLimit(gpu) / 1000),
        "temperature_c": lambda: pynvml.nvmlDeviceGetTemperature(gpu, pynvml.NVML_TEMPERATURE_GPU),
        "throttling": throttling,
        "other_processes": other_processes,
    }
    return take_readings(readers, pynvml.NVMLError)
