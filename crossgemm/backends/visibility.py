"""How to show a process one GPU alone, in each vendor's terms."""

import os
from collections.abc import Mapping

import torch

from crossgemm.backends.base import Backend

# The first of a backend's variables that is set decides what its runtime sees.
MASK_VARIABLES = {
    "cuda": ("CUDA_VISIBLE_DEVICES",),
    "rocm": ("HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES"),
    "xpu": ("ZE_AFFINITY_MASK",),
}


def local_masks(backend: Backend) -> list[dict[str, str]]:
    """For each GPU that this process sees, the variables that hide the others from a child."""
    if backend.interpreted:
        return []
    count = torch.get_device_module(backend.torch_device).device_count()
    return single_gpu_masks(backend.name, count, os.environ)


def single_gpu_masks(
    backend: str, count: int, environment: Mapping[str, str]
) -> list[dict[str, str]]:
    """They narrow any mask in `environment`, so that a job keeps to the GPUs that it was given."""
    variables = MASK_VARIABLES[backend]
    mask = next((environment[name] for name in variables if environment.get(name)), None)
    entries = mask.split(",")[:count] if mask else map(str, range(count))
    return [dict.fromkeys(variables, entry.strip()) for entry in entries]
