"""Everything that the page shows, as plain data. Its script only filters, sorts and draws."""

from collections.abc import Iterable
from dataclasses import asdict
from typing import Any

from crossgemm.dashboards.compile_matrix import compile_matrix
from crossgemm.results.compiled.schema import Compilation
from crossgemm.results.frame import COLUMNS, sweeps_frame
from crossgemm.results.headline import current_sweeps
from crossgemm.results.history import history
from crossgemm.results.portability import portability_scores
from crossgemm.results.reports.forward_pass import forward_passes
from crossgemm.results.reports.report import NOT_PERFORMANCE
from crossgemm.results.result import FLAGS, Result
from crossgemm.results.summary import geomeans, shape_label, table_shape, workload_label
from crossgemm.results.sweep import Sweep


def build_payload(sweeps: list[Sweep], compilations: Iterable[Compilation]) -> dict[str, Any]:
    results = [result for sweep in sweeps for result in sweep.results()]
    row_numbers = {id(result): number for number, result in enumerate(results)}
    current = current_sweeps(sweeps)
    return {
        "runs": [_run(sweep, current) for sweep in sweeps],
        # The report's CSV, with the rest of each row's evidence beside it.
        "columns": COLUMNS,
        "rows": sweeps_frame(sweeps).to_numpy(dtype=object).tolist(),
        "evidence": [
            _evidence(result, entry.outcome(provider))
            for sweep in sweeps
            for entry in sweep.cases
            for provider, result in entry.results.items()
        ],
        "labels": {
            f"{workload} {variant}": workload_label(workload, variant)
            for sweep in sweeps
            for workload, variant in sweep.by_workload()
        },
        "portability": [asdict(score) for score in portability_scores(sweeps)],
        "history": [
            {
                "old": step.old.header.id,
                "new": step.new.header.id,
                "environment": step.environment,
                "changes": [
                    {
                        "row": row_numbers[id(change.new)],
                        "verdict": change.verdict,
                        "change": change.judgement.change if change.judgement else None,
                        "why": change.judgement.cause if change.judgement else change.reason,
                    }
                    for change in step.changes
                ],
            }
            for step in history(sweeps)
        ],
        "compiled": compile_matrix(compilations),
        "flags": FLAGS,
        "not_performance": NOT_PERFORMANCE,
    }


def _run(sweep: Sweep, current: dict[tuple[str, str, str], Sweep]) -> dict[str, Any]:
    ceilings = sweep.parts[0].ceilings
    return asdict(sweep.header) | {
        "date": sweep.date,
        "shortfall": sweep.shortfall,
        "ceilings": asdict(ceilings) if ceilings else None,
        "current": [key[1:] for key, chosen in current.items() if chosen is sweep],
        "geomeans": [asdict(geomean) for geomean in geomeans(sweep)],
        "forward_passes": [asdict(total) for total in forward_passes(sweep)],
    }


def _evidence(result: Result, outcome: str) -> dict[str, Any]:
    measurement = result.measurement
    return {
        "shape": shape_label(result.case),
        "brief_shape": table_shape(result.case),
        "outcome": outcome,
        "samples_us": [[float(f"{us:.5g}") for us in process] for process in result.samples_us],
        "calls_per_sample": measurement.calls_per_sample,
        "operand_dtype": result.row.operand_dtype,
        "notes": result.row.notes,
        "telemetry": measurement.telemetry,
        "command": measurement.command,
    }
