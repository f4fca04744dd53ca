"""Runs as one flat table: a row per run, case and provider."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import pandas as pd

from crossgemm.errors import InputError
from crossgemm.results.reader import find_runs
from crossgemm.results.result import Result, regime
from crossgemm.results.schema import Run
from crossgemm.results.sweep import Sweep, merge_sweeps

_RIVALS = ("torch", "vendor", "triton")
_FIGURES = (
    "median_us",
    "median_low_us",
    "median_high_us",
    *(f"speedup_vs_{rival}{bound}" for rival in _RIVALS for bound in ("", "_low", "_high")),
    "tflops",
    "gbps",
    "roofline_share",
    "error",
    "bound_used",
    "quantization_loss",
)
# Last, so that the other columns keep their places.
_OVER_INDUCTOR = tuple(f"speedup_vs_inductor{bound}" for bound in ("", "_low", "_high"))
COLUMNS = (
    *("device", "workload", "variant", "m", "n", "k", "provider", "status", "reason"),
    *_FIGURES,
    *("flags", "implementation", "config", "config_source", "timer", "cache", "processes"),
    *("samples", "regime", "batch", "layout", "experts", "name", "count"),
    *("evidence", "suite", "started", "run"),
    *_OVER_INDUCTOR,
)
_NO_ESTIMATE = (None, None, None)


def load_runs(*paths: str | Path) -> pd.DataFrame:
    """Read run files, or folders searched recursively, as a row per run, case and provider."""
    if not paths or not all(isinstance(path, str | os.PathLike) for path in paths):
        raise InputError("load_runs takes one or more paths, each as an argument of its own")
    return to_frame(find_runs(paths))


def to_frame(runs: Iterable[Run]) -> pd.DataFrame:
    return sweeps_frame(merge_sweeps(runs))


def sweeps_frame(sweeps: Iterable[Sweep]) -> pd.DataFrame:
    rows = [_values(sweep, result) for sweep in sweeps for result in sweep.results()]
    figures = dict.fromkeys((*_FIGURES, *_OVER_INDUCTOR), float)
    return pd.DataFrame(rows, columns=list(COLUMNS)).astype(figures)


def _values(sweep: Sweep, result: Result) -> tuple[Any, ...]:
    """In the order of COLUMNS."""
    header, case, row = sweep.header, result.case, result.row
    return (
        *(header.device.name, case.workload, case.variant, case.m, case.n, case.k),
        *(row.provider, row.status, row.reason),
        *(result.time_us or _NO_ESTIMATE),
        *(bound for rival in _RIVALS for bound in result.speedups.get(rival, _NO_ESTIMATE)),
        *(result.tflops, result.gbps, result.roofline_share),
        *(row.error, row.bound_used, row.quantization_loss),
        *(" ".join(result.flags), row.implementation, result.config, row.config_source),
        *(result.timer, result.measurement.cache if result.time_us else ""),
        *(len(result.samples_us), sum(map(len, result.samples_us)), regime(case)),
        *(case.batch, case.layout, case.experts, case.name, case.count),
        *(header.evidence, header.suite, header.started, header.id),
        *result.speedups.get("inductor", _NO_ESTIMATE),
    )
