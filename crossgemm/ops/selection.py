"""Chooses a config: the tuned one, else a near M's, else the backend's default."""

import math
from functools import cache, lru_cache
from pathlib import Path
from typing import NamedTuple

import triton

from crossgemm import kernels
from crossgemm.backends.base import Backend
from crossgemm.errors import Unsupported
from crossgemm.kernels.registry import KERNELS, launcher_class
from crossgemm.specs import Device, KernelConfig, Problem
from crossgemm.tuned.digest import C_SUFFIXES, code_digest, files_used_by
from crossgemm.tuned.record import TuningKey, TuningRecord
from crossgemm.tuned.store import family_records, problem_records

KERNEL_FOLDER = Path(kernels.__file__).parent
MOST_SEEDS = 3


class Choice(NamedTuple):
    config: KernelConfig
    source: str  # "tuned", "nearest" or "default"


@cache
def kernel_source_digest() -> str:
    """Of every kernel."""
    return code_digest(
        one for one in KERNEL_FOLDER.rglob("*") if one.suffix in (".py", *C_SUFFIXES)
    )


@cache
def _kernel_digest(kernel: str, is_packed: bool) -> str:
    if kernel not in KERNELS:
        return f"without {kernel}"
    module, _ = KERNELS[kernel]
    launcher = KERNEL_FOLDER / f"{module.replace('.', '/')}.py"
    files = files_used_by(launcher, KERNEL_FOLDER, kernels.__name__)
    return code_digest(one for one in files if is_packed or one.stem != "dequant")


def tuning_key(device: Device, problem: Problem, kernel: str) -> TuningKey:
    """The key of a record whose config names this kernel."""
    digest = _kernel_digest(kernel, problem.is_packed)
    return TuningKey(device.name, device.arch, device.cores, triton.__version__, digest, problem)


def current_records(backend: Backend, problem: Problem, provider: str) -> dict[int, TuningRecord]:
    """By M, the records that apply here and match the problem in everything else."""
    try:
        return _records(backend, problem, provider, candidates_of(backend, problem, provider))
    except Unsupported:
        return {}


def _records(
    backend: Backend, problem: Problem, provider: str, candidates: list[KernelConfig]
) -> dict[int, TuningRecord]:
    # A kernel that the backend does not offer may be unable to run, as CUDA C++ is without NVRTC.
    offered = dict.fromkeys(config.kernel for config in candidates)
    keys = [tuning_key(backend.device, problem, kernel) for kernel in offered]
    return family_records(keys, provider)


def seed_configs(backend: Backend, problem: Problem, provider: str) -> list[KernelConfig]:
    """Earlier winners, stale ones too, that a tuning should try besides the backend's candidates.

    One may no longer compile or be right, and is then only dropped.
    """
    candidates = candidates_of(backend, problem, provider)
    offered = {config.kernel for config in candidates}
    records = problem_records(backend.device.arch, problem, provider)
    winners = dict.fromkeys(record.config for record in records)
    return [one for one in winners if one.kernel in offered and one not in candidates][:MOST_SEEDS]


def fastest_config(backend: Backend, problem: Problem, use_records: bool = True) -> KernelConfig:
    """What the public ops launch: the native kernel, unless it measured slower or declines."""
    portable = choose_config(backend, problem, "triton", use_records).config
    try:
        native = choose_config(backend, problem, "native", use_records).config
    except Unsupported:
        return portable
    records = [
        current_records(backend, problem, one).get(problem.m) for one in ("native", "triton")
    ]
    if use_records and all(records):
        return min(filter(None, records), key=lambda record: record.median_us).config
    return native


remembered_config = lru_cache(maxsize=4096)(fastest_config)  # records are read from disk


def candidates_of(backend: Backend, problem: Problem, provider: str) -> list[KernelConfig]:
    if provider == "native" and problem.activation != "none":
        raise Unsupported("the native kernel is a GEMM")
    configs = (backend.native_candidates if provider == "native" else backend.candidates)(problem)
    declined = {one.kernel: launcher_class(one.kernel).declined(problem) for one in configs}
    if declined and all(declined.values()):
        raise Unsupported(f"the {provider} kernels have no {min(declined.values())} in an epilogue")
    return [config for config in configs if not declined[config.kernel]]


def choose_config(
    backend: Backend, problem: Problem, provider: str = "triton", use_records: bool = True
) -> Choice:
    candidates = candidates_of(backend, problem, provider)
    records = _records(backend, problem, provider, candidates) if use_records else {}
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
