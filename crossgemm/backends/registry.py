"""Finds the backend for a live device, a tensor or a described chip."""

import os
import warnings
from functools import cache

import torch

from crossgemm.backends.amd.rocm import RocmBackend
from crossgemm.backends.base import Backend
from crossgemm.backends.chips import find_chip, unknown_chip_notice
from crossgemm.backends.intel.xpu import XpuBackend
from crossgemm.backends.interpreter.backend import InterpreterBackend
from crossgemm.backends.interpreter.stand_in import StandInBackend
from crossgemm.backends.nvidia.cuda import CudaBackend
from crossgemm.backends.startup import BACKEND_VARIABLE
from crossgemm.specs import Device

# The interpreter is first: with TRITON_INTERPRET=1 no kernel reaches a GPU.
BACKENDS: tuple[type[Backend], ...] = (InterpreterBackend, CudaBackend, RocmBackend, XpuBackend)


@cache
def live_backend(device: torch.device | None = None) -> Backend:
    """The backend that launches kernels on `device`, by default on the current GPU."""
    for kind in BACKENDS:
        if (
            device is None
            or kind.torch_device == device.type
            or (kind.interpreted and device.type != "meta")
        ):
            backend = kind.detect(device.index if device else None)
            if backend is None:
                continue
            if kind.interpreted and (chip := os.environ.get(BACKEND_VARIABLE)):
                return StandInBackend(backend, backend_for(find_chip(chip)))
            if notice := unknown_chip_notice(backend.device):
                warnings.warn(notice, stacklevel=2)
            return backend
    raise ValueError(
        f"crossgemm's kernels cannot run on {device or 'this machine'}: they need a CUDA, ROCm or "
        "XPU device, or TRITON_INTERPRET=1 set before Triton is imported"
    )


def backend_for(device: Device) -> Backend:
    return next(kind(device) for kind in BACKENDS if kind.name == device.backend)
