"""Every workload, by name."""

from collections.abc import Sequence

from crossgemm.errors import InputError
from crossgemm.suite.workloads import (
    dense,
    dequant,
    fp4,
    fp8,
    fp8_blocks,
    int8,
    moe,
    mx_swiglu,
    swiglu,
)
from crossgemm.suite.workloads.base import Workload

WORKLOADS: dict[str, Workload] = {
    workload.name: workload
    for module in (dense, int8, fp8, fp8_blocks, fp4, dequant, swiglu, moe, mx_swiglu)
    for workload in module.WORKLOADS
}


def find_workloads(names: Sequence[str]) -> list[Workload]:
    """The named workloads, or all of them if none is named."""
    for name in names:
        if name not in WORKLOADS:
            raise InputError(f"unknown workload {name!r}; choose from {', '.join(WORKLOADS)}")
    return [WORKLOADS[name] for name in dict.fromkeys(names or WORKLOADS)]
