"""Vendors' stated peaks. They only fail impossible rows; rooflines use measured ceilings."""

from typing import NamedTuple

from crossgemm.specs import DTYPE_BYTES, ELEMENT_BITS, Device


class Datasheet(NamedTuple):
    gbps: float
    tflops_16bit: float  # dense
    tflops_8bit: float
    tflops_4bit: float = 0  # if it multiplies FP4

    @property
    def tflops_by_bits(self) -> dict[int, float]:
        """With no instruction for it, FP4 goes no faster than 8 bits."""
        return {16: self.tflops_16bit, 8: self.tflops_8bit, 4: self.tflops_4bit or self.tflops_8bit}


# By a part of the device's name; the first match wins.
DATASHEETS = {
    "NVIDIA A100": Datasheet(2039, 312, 624),
    "H100 PCIe": Datasheet(2000, 756, 1513),
    "H100 80GB HBM3": Datasheet(3350, 989, 1979),
    "NVIDIA H200": Datasheet(4800, 989, 1979),
    "NVIDIA B200": Datasheet(8000, 2250, 4500, 9000),
    "MI300X": Datasheet(5300, 1307, 2615),
    "MI325X": Datasheet(6000, 1307, 2615),
    "MI355X": Datasheet(8000, 2500, 5000, 10100),
}
# A stated peak is at the boost clock, which a cool chip exceeds by up to a tenth.
MARGIN = 1.25
# For a chip with no datasheet here: four times the most that a core of any listed chip does.
ANY_CORE = Datasheet(220, 60, 120, 240)


def least_us(device: Device, dtype: str, flops: int, uncached_bytes: int) -> float:
    """No honest kernel is faster. `dtype` is the operands'."""
    unknown = Datasheet(*(rate * device.cores for rate in ANY_CORE))
    sheet = _datasheet(device.name) or unknown
    tflops = sheet.tflops_by_bits[min(16, ELEMENT_BITS.get(dtype, 16))]
    return max(flops / tflops / 1e6, uncached_bytes / sheet.gbps / 1e3) / MARGIN


def peaks(device_name: str) -> tuple[float | None, dict[str, float]]:
    """Peak GB/s and TFLOP/s by operand type, where the chip is known."""
    if sheet := _datasheet(device_name):
        rates = {
            name: sheet.tflops_by_bits[8 * size] for name, size in DTYPE_BYTES.items() if size <= 2
        }
        return sheet.gbps, rates | ({"float4_e2m1": sheet.tflops_4bit} if sheet.tflops_4bit else {})
    return None, {}


def _datasheet(device_name: str) -> Datasheet | None:
    return next((sheet for part, sheet in DATASHEETS.items() if part in device_name), None)
