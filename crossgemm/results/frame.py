"""Runs as one flat table: a row per run, case and provider."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import pandas as pd

from crossgemm.errors import InputError
from crossgemm.results.grouping import band, regime
from crossgemm.results.reader import find_runs
from crossgemm.results.result import BEST, RIVALS, Result
from crossgemm.results.schema import Run
from crossgemm.results.summary import sweeps_to_report
from crossgemm.results.sweep import Sweep


def _over(*baselines: str) -> list[str]:
    return [f"speedup_vs_{name}{bound}" for name in baselines for bound in ("", "_low", "_high")]


_FIRST_BASELINES = ("torch", "vendor", "triton")
_FIGURES = (
    *("median_us", "median_low_us", "median_high_us"),
    *_over(*_FIRST_BASELINES),
    *("tflops", "gbps", "roofline_share", "error", "bound_used", "quantization_loss"),
)
# New columns go last, so that the others keep their places.
COLUMNS = (
    *("device", "workload", "variant", "m", "n", "k", "provider", "status", "reason"),
    *_FIGURES,
    *("flags", "implementation", "config", "config_source", "timer", "cache", "processes"),
    *("samples", "regime", "batch", "layout", "experts", "name", "count"),
    *("evidence", "suite", "started", "run"),
    *_over("inductor", BEST),
    *("best", "launch", "band", "weakness"),
)
_NO_ESTIMATE = (None, None, None)


def load_runs(*paths: str | Path, baseline: str = BEST) -> pd.DataFrame:
    """Read run files, or folders searched recursively, as a row per run, case and provider.

    `baseline` names a provider over which to add speed-ups.
    """
    if not paths or not all(isinstance(path, str | os.PathLike) for path in paths):
        raise InputError("load_runs takes one or more paths, each as an argument of its own")
    return to_frame(find_runs(paths), baseline)


def to_frame(runs: Iterable[Run], baseline: str = BEST) -> pd.DataFrame:
    return sweeps_frame(sweeps_to_report(runs, baseline, ()), baseline)


def sweeps_frame(sweeps: Iterable[Sweep], baseline: str = BEST) -> pd.DataFrame:
    added = [] if baseline in (BEST, *RIVALS) else [baseline]
    if taken := set(_over(*added)).intersection(COLUMNS):
        raise InputError(f"{baseline} cannot be the baseline: {taken.pop()} is another's column")
    rows = [
        (*_values(sweep, result), *_speedups(result, *added))
        for sweep in sweeps
        for result in sweep.results()
    ]
    figures = dict.fromkeys((*_FIGURES, *_over("inductor", BEST, *added)), float)
    return pd.DataFrame(rows, columns=[*COLUMNS, *_over(*added)]).astype(figures)


def _speedups(result: Result, *baselines: str) -> list[float | None]:
    return [bound for baseline in baselines for bound in result.over(baseline) or _NO_ESTIMATE]


def _values(sweep: Sweep, result: Result) -> tuple[Any, ...]:
    """In the order of COLUMNS."""
    header, case, row, method = sweep.header, result.case, result.row, result.method
    return (
        *(header.device.name, case.workload, case.variant, case.m, case.n, case.k),
        *(row.provider, row.status, row.reason),
        *(result.time_us or _NO_ESTIMATE),
        *_speedups(result, *_FIRST_BASELINES),
        *(result.tflops, result.gbps, result.roofline_share),
        *(row.error, row.bound_used, row.quantization_loss),
        *(" ".join(result.flags), row.implementation, result.config, row.config_source),
        *((method.timer, result.measurement.cache) if method else ("", "")),
        *(len(result.samples_us), sum(map(len, result.samples_us)), regime(case)),
        *(case.batch, case.layout, case.experts, case.name, case.count),
        *(header.evidence, header.suite, header.started, header.id),
        *_speedups(result, "inductor", BEST),
        *(result.best, (method or sweep.method).launch, band(case), result.weakness),
    )
