"""What this installation can and cannot do, and why."""

import os

import torch
import triton.backends

from crossgemm.backends.base import Backend
from crossgemm.backends.chips import CHIPS, COMPILE_TARGETS, unknown_chip_notice
from crossgemm.backends.registry import backend_for
from crossgemm.backends.startup import BACKEND_VARIABLE
from crossgemm.backends.triton_features import has_block_pointers, has_launch_control


def diagnose(backend: Backend) -> list[str]:
    findings = [_why_interpreted()] if backend.interpreted else _gpu_findings(backend)
    targets = [
        target
        for target in COMPILE_TARGETS
        if backend_for(CHIPS[target]).triton_compiler in triton.backends.backends
    ]
    features = {
        "block pointers": has_block_pointers(),
        "Cluster Launch Control": has_launch_control(),
    }
    return [
        *filter(None, findings),
        *(f"This Triton {'has' if has else 'lacks'} {name}." for name, has in features.items()),
        f"It compiles without a device for {', '.join(targets) or 'no target'}.",
    ]


def _why_interpreted() -> str:
    if chip := os.environ.get(BACKEND_VARIABLE):
        return f"The interpreter was asked to run the configs of {chip}."
    if torch.cuda.is_available() or torch.xpu.is_available():
        return "There is a GPU, but TRITON_INTERPRET=1 keeps kernels off it."
    builds = {"ROCm": torch.version.hip, "CUDA": torch.version.cuda, "XPU": torch.version.xpu}
    for platform, version in builds.items():
        if version:
            return (
                f"This torch is built for {platform} {version} and sees no such GPU. "
                "Check the driver, and any variable that hides devices."
            )
    return "This torch is a CPU build. To use a GPU, install the build for it from pytorch.org."


def _gpu_findings(backend: Backend) -> list[str]:
    findings = [unknown_chip_notice(backend.device)]
    if backend.triton_compiler not in triton.backends.backends:
        findings.append(
            f"No kernel will run: this Triton has no {backend.triton_compiler} compiler. "
            "Reinstall torch, whose GPU builds bring the right Triton."
        )
    if not backend.has_graphs:
        findings.append("There are no graphs here, so calls are timed by events on a held stream.")
    if not backend.telemetry():
        findings.append(f"Clocks and power will not be recorded: that needs {backend.monitor}.")
    return findings
