"""Chooses a config: the tuned one, else a near M's, else the backend's default."""

import hashlib
import math
from functools import cache, lru_cache
from pathlib import Path
from typing import NamedTuple

import triton

from crossgemm import kernels
from crossgemm.backends.base import Backend
from crossgemm.errors import Unsupported
from crossgemm.specs import Device, KernelConfig, Problem
from crossgemm.tuned.record import TuningKey
from crossgemm.tuned.store import family_records

GEMM_SOURCES = (
    *("access", "dependent_launch", "epilogue", "form", "gemm", "gemm_launch", "launch"),
    *("split_k", "tiles", "native/launch", "native/ring"),
)
TOKENS_FIRST_SOURCES = ("native/tokens_epilogue", "native/tokens_first", "native/tokens_steps")
WEIGHTS_FIRST_SOURCES = ("native/weights_first", "native/weights_steps")
ACTIVATION_SOURCES = ("dependent_launch", "launch", "mx_swiglu", "mx_swiglu_launch")


class Choice(NamedTuple):
    config: KernelConfig
    source: str  # "tuned", "nearest" or "default"


@cache
def kernel_source_digest(names: tuple[str, ...] | None = None) -> str:
    """Of the named kernel files, or of them all."""
    folder = Path(kernels.__file__).parent
    paths = [folder / f"{name}.py" for name in names] if names else sorted(folder.rglob("*.py"))
    text = "".join(path.read_text(encoding="utf-8") for path in paths)
    return hashlib.sha256(text.encode()).hexdigest()[:12]


def kernel_sources(problem: Problem) -> tuple[str, ...]:
    if problem.activation != "none":
        return ACTIVATION_SOURCES
    if problem.is_packed:
        return (*GEMM_SOURCES, "block_scaled", "dequant", *WEIGHTS_FIRST_SOURCES)
    of_fp8 = ("block_scaled", *WEIGHTS_FIRST_SOURCES) if problem.is_fp8 else ()
    return GEMM_SOURCES + TOKENS_FIRST_SOURCES + of_fp8


def tuning_key(device: Device, problem: Problem) -> TuningKey:
    digest = kernel_source_digest(kernel_sources(problem))
    return TuningKey(device.name, device.arch, device.cores, triton.__version__, digest, problem)


def fastest_config(backend: Backend, problem: Problem, use_records: bool = True) -> KernelConfig:
    """What the public ops launch: the native kernel, unless it measured slower or declines."""
    portable = choose_config(backend, problem, "triton", use_records).config
    try:
        native = choose_config(backend, problem, "native", use_records).config
    except Unsupported:
        return portable
    key = tuning_key(backend.device, problem)
    records = [family_records(key, provider).get(problem.m) for provider in ("native", "triton")]
    if use_records and all(records):
        return min(filter(None, records), key=lambda record: record.median_us).config
    return native


remembered_config = lru_cache(maxsize=4096)(fastest_config)  # records are read from disk


def candidates_of(backend: Backend, problem: Problem, provider: str) -> list[KernelConfig]:
    if provider == "native" and problem.activation != "none":
        raise Unsupported("the native kernels are GEMMs")
    return (backend.native_candidates if provider == "native" else backend.candidates)(problem)


def choose_config(
    backend: Backend, problem: Problem, provider: str = "triton", use_records: bool = True
) -> Choice:
    candidates = candidates_of(backend, problem, provider)
    records = family_records(tuning_key(backend.device, problem), provider) if use_records else {}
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
