"""Vendors' stated peaks. They only flag impossible rows; rooflines use measured ceilings."""

from typing import NamedTuple

from crossgemm.specs import DTYPE_BYTES


class Datasheet(NamedTuple):
    gbps: float
    tflops_16bit: float  # dense
    tflops_8bit: float


# By a part of the device's name; the first match wins.
DATASHEETS = {
    "NVIDIA A100": Datasheet(2039, 312, 624),
    "H100 PCIe": Datasheet(2000, 756, 1513),
    "H100 80GB HBM3": Datasheet(3350, 989, 1979),
    "NVIDIA H200": Datasheet(4800, 989, 1979),
    "NVIDIA B200": Datasheet(8000, 2250, 4500),
    "MI300X": Datasheet(5300, 1307, 2615),
    "MI325X": Datasheet(6000, 1307, 2615),
    "MI355X": Datasheet(8000, 2500, 5000),
}


def peaks(device_name: str) -> tuple[float | None, dict[str, float]]:
    """Peak GB/s and TFLOP/s by operand type, where the chip is known."""
    for part, sheet in DATASHEETS.items():
        if part in device_name:
            rates = {1: sheet.tflops_8bit, 2: sheet.tflops_16bit}
            return sheet.gbps, {
                dtype: rates[size] for dtype, size in DTYPE_BYTES.items() if size in rates
            }
    return None, {}
