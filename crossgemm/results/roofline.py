"""The least time that a row's work could take on the device's measured ceilings."""

import math
from typing import NamedTuple

import numpy as np

from crossgemm.results.schema import Ceilings, Row


class Roofline(NamedTuple):
    memory_us: float
    math_us: float

    @property
    def least_us(self) -> float:
        return max(self.memory_us, self.math_us)

    @property
    def bound(self) -> str:
        return "the matrix units" if self.math_us > self.memory_us else "the memory's bandwidth"


def bandwidth_gbps(ceilings: Ceilings, bytes_moved: int, copying: bool = False) -> float | None:
    """Small reads are far slower than large ones, so interpolate on the logarithm of the size."""
    measured = ceilings.copy_gbps if copying else ceilings.read_gbps
    probes = sorted((size, gbps) for size, gbps in measured if size > 0 and gbps > 0)
    if not probes or not bytes_moved:
        return None
    sizes, rates = [math.log(size) for size, _ in probes], [gbps for _, gbps in probes]
    return float(np.interp(math.log(bytes_moved), sizes, rates))


def roofline(ceilings: Ceilings, row: Row, copying: bool = False) -> Roofline | None:
    """None unless every ceiling that the row needs was measured."""
    gbps = bandwidth_gbps(ceilings, row.bytes_moved, copying)
    tflops = ceilings.matrix_tflops.get(row.operand_dtype, 0.0)
    if gbps is None or (row.flops and not tflops > 0):
        return None
    return Roofline(row.bytes_moved / gbps / 1e3, row.flops / tflops / 1e6 if row.flops else 0.0)
