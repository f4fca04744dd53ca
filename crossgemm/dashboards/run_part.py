"""What the page holds of one run: its rows with their evidence, and its geomeans."""

from dataclasses import asdict
from typing import Any

from crossgemm.dashboards.packing import by_column, shortened
from crossgemm.results.frame import sweeps_frame
from crossgemm.results.grouping import workload_key
from crossgemm.results.history import Finding, Night
from crossgemm.results.reports.forward_pass import forward_passes
from crossgemm.results.result import BEST, RIVALS, CaseResults, Result
from crossgemm.results.schema import LIBRARIES
from crossgemm.results.scoreboard import Score, scoreboard
from crossgemm.results.summary import (
    Geomean,
    baselines_of,
    geomean,
    providers_of,
    shape_label,
    table_shape,
    workload_label,
)
from crossgemm.results.sweep import Sweep
from crossgemm.specs import Case


def format_of(case: Case) -> str:
    return workload_label(*workload_key(case))


def run_part(night: Night, is_whole: bool) -> dict[str, Any]:
    """Unless it is whole, it has no samples, only the usual baselines, and shorter floats."""
    sweep = night.sweep
    scores = scoreboard(sweep)
    entries = (entry for entry in sweep.cases for _ in entry.results)
    ceilings = sweep.parts[0].ceilings
    part = {
        # The report's CSV, with the rest of each row's evidence beside it.
        "rows": sweeps_frame([sweep]).to_dict("list")
        | by_column(
            _evidence(entry, finding.change.latest, is_whole) | verdict_of(finding)
            for entry, finding in zip(entries, night.findings, strict=False)
        ),
        "scores": by_column(
            {key: value for key, value in vars(score).items() if key != "over"} for score in scores
        ),
        "geomeans": by_column(map(_labelled, _geomeans(sweep, scores, is_whole))),
        "forward_passes": forward_pass_records(sweep),
        "ceilings": asdict(ceilings) if ceilings else None,
    }
    return part if is_whole else shortened(part)


def forward_pass_records(sweep: Sweep) -> list[dict[str, Any]]:
    return [
        asdict(total)
        | {"format": workload_label(total.workload, total.variant), "run": sweep.header.id}
        for total in forward_passes(sweep)
    ]


def verdict_of(finding: Finding) -> dict[str, Any]:
    change, judgement = finding.change, finding.change.judgement
    return {
        "verdict": change.verdict,
        "mark": finding.mark,
        "change": judgement.change if judgement else None,
        "why": change.reason or (judgement.cause if judgement else ""),
        "against": finding.against.header.id if finding.against else None,
    }


def _evidence(entry: CaseResults, result: Result, is_whole: bool) -> dict[str, Any]:
    row, measurement = result.row, result.measurement
    evidence = {
        "format": format_of(result.case),
        "options": workload_key(result.case)[1],
        "shape": shape_label(result.case),
        "brief_shape": table_shape(result.case),
        "outcome": entry.outcome(row.provider),
        "calls_per_sample": measurement.calls_per_sample,
        "operand_dtype": row.operand_dtype,
        "notes": [*row.notes, *row.allowances],
        "telemetry": measurement.telemetry,
        "command": measurement.command,
    }
    if not is_whole:
        return evidence
    return evidence | {
        "samples_us": [[float(f"{us:.5g}") for us in process] for process in result.samples_us],
        # The baselines that have no column.
        "over": [(name, result.over(name)) for name in entry.results if name not in RIVALS],
    }


def _geomeans(sweep: Sweep, scores: list[Score], is_whole: bool) -> list[Geomean]:
    found = {
        (score.workload, score.variant, score.provider, baseline): over
        for score in scores
        for baseline, over in score.over.items()
    }
    for workload, cases in sweep.by_workload().items() if sweep.is_measured else ():
        providers = providers_of(cases)
        for provider in (name for name in providers if is_whole or name not in LIBRARIES):
            usual = [*baselines_of(cases), *(["triton"] if provider == "native" else [])]
            for baseline in (BEST, *(name for name in providers if is_whole or name in usual)):
                if baseline != provider and (*workload, provider, baseline) not in found:
                    found[*workload, provider, baseline] = geomean(cases, provider, baseline)
    return list(found.values())


def _labelled(found: Geomean) -> dict[str, Any]:
    extremes = {"worst": found.worst, "best": found.best}
    return (
        {key: value for key, value in vars(found).items() if key != "by_regime"}
        | {name: vars(extreme) if extreme else None for name, extreme in extremes.items()}
        | {"format": workload_label(found.workload, found.variant)}
    )
