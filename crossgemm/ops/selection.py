"""Chooses a config: the tuned one, else a near M's, else the backend's default."""

import hashlib
import math
from functools import cache
from pathlib import Path
from typing import NamedTuple

import triton

from crossgemm import kernels
from crossgemm.backends.base import Backend
from crossgemm.specs import Device, KernelConfig, Problem
from crossgemm.tuned.record import TuningKey
from crossgemm.tuned.store import family_records

GEMM_SOURCES = ("access.py", "epilogue.py", "gemm.py", "launch.py", "tiles.py")


class Choice(NamedTuple):
    config: KernelConfig
    source: str  # "tuned", "nearest" or "default"


@cache
def kernel_source_digest() -> str:
    folder = Path(kernels.__file__).parent
    text = "".join((folder / name).read_text(encoding="utf-8") for name in GEMM_SOURCES)
    return hashlib.sha256(text.encode()).hexdigest()[:12]


def tuning_key(device: Device, problem: Problem) -> TuningKey:
    return TuningKey(
        device.name, device.arch, device.cores, triton.__version__, kernel_source_digest(), problem
    )


def choose_config(backend: Backend, problem: Problem) -> Choice:
    candidates = backend.candidates(problem)
    records = family_records(tuning_key(backend.device, problem))
    if problem.m in records:
        return Choice(records[problem.m].config, "tuned")
    # Another M's winner is suitable only if the backend would have tried it here too.
    distances = {
        m: abs(math.log2(m / problem.m))
        for m, record in records.items()
        if record.config in candidates and problem.m / 2 <= m <= problem.m * 2
    }
    if distances:
        return Choice(records[min(distances, key=distances.__getitem__)].config, "nearest")
    return Choice(candidates[0], "default")
