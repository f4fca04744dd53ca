"""Clocks, power and neighbours of an AMD GPU, through ROCm's amdsmi package. It only reads."""

from typing import Any

from crossgemm.backends.telemetry import Readers, take_readings

# Fields of amdsmi_get_violation_status.
THROTTLE_REASONS = {
    "active_ppt_pwr": "power cap",
    "active_socket_thrm": "thermal",
    "active_hbm_thrm": "memory thermal",
    "active_vr_thrm": "regulator thermal",
    "active_prochot_thrm": "hardware thermal",
}


def read_telemetry(pci_address: str) -> dict[str, Any]:
    try:
        import amdsmi

        amdsmi.amdsmi_init()
        gpu = amdsmi.amdsmi_get_processor_handle_from_bdf(pci_address)
    except Exception:  # a package that does not match its library fails in many ways
        return {}

    def clock_mhz(kind: Any) -> int:
        return round(amdsmi.amdsmi_get_clock_info(gpu, kind)["clk"])

    def power_w() -> int:
        power = amdsmi.amdsmi_get_power_info(gpu)
        current = power["current_socket_power"]  # MI300 on; earlier chips give an average
        return round(power["average_socket_power"] if current == "N/A" else current)

    def temperature_c() -> int:
        sensor = amdsmi.AmdSmiTemperatureType.JUNCTION  # MI300 has no edge sensor
        metric = amdsmi.AmdSmiTemperatureMetric.CURRENT
        return round(amdsmi.amdsmi_get_temp_metric(gpu, sensor, metric))

    def throttling() -> list[str]:
        status = amdsmi.amdsmi_get_violation_status(gpu)
        return [reason for field, reason in THROTTLE_REASONS.items() if status.get(field) == 1]

    readers: Readers = {
        "clock_mhz": lambda: clock_mhz(amdsmi.AmdSmiClkType.GFX),
        "memory_clock_mhz": lambda: clock_mhz(amdsmi.AmdSmiClkType.MEM),
        "power_w": power_w,
        "power_limit_w": lambda: round(amdsmi.amdsmi_get_power_cap_info(gpu)["power_cap"] / 1e6),
        "temperature_c": temperature_c,
        "throttling": throttling,
        "other_processes": lambda: max(0, len(amdsmi.amdsmi_get_gpu_process_list(gpu)) - 1),
    }
    # A value that is not available is the text "N/A", and releases differ in fields and functions.
    return take_readings(readers, amdsmi.AmdSmiException, TypeError, KeyError, AttributeError)
