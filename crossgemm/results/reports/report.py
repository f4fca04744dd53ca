"""The speed-up report, as a document for people or as data."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict

import pandas as pd

from crossgemm.results.frame import sweeps_frame
from crossgemm.results.grouping import grouped
from crossgemm.results.portability import Portability, portability_scores
from crossgemm.results.reports import figures
from crossgemm.results.reports.forward_pass import ForwardPass, forward_passes
from crossgemm.results.reports.geomeans import geomean_blocks
from crossgemm.results.reports.render import (
    Block,
    Heading,
    render_document,
    render_json,
    render_table,
    text_table,
)
from crossgemm.results.result import BEST, FLAGS, CaseResults, Result
from crossgemm.results.schema import Run
from crossgemm.results.scoreboard import scoreboard
from crossgemm.results.summary import (
    baselines_of,
    geomeans,
    shape_label,
    sweeps_to_report,
    table_shape,
    workload_label,
)
from crossgemm.results.sweep import Sweep
from crossgemm.wording import counted

NOT_PERFORMANCE = (
    "This run used Triton's CPU interpreter. It checks correctness and is not a performance "
    "measurement, so there are no times or speed-ups."
)


def render_report(
    runs: Iterable[Run],
    format: str = "table",
    *,
    baseline: str = BEST,
    workloads: Sequence[str] = (),
) -> str:
    """The report, without a final newline."""
    sweeps = sweeps_to_report(runs, baseline, workloads)
    if format == "csv":
        return render_table(sweeps_frame(sweeps, baseline), format)
    if format == "json":
        return render_json(_as_data(sweeps, baseline), compact=True)
    blocks = [block for sweep in sweeps for block in _sweep_blocks(sweep, baseline)]
    return render_document([*blocks, *_portability_blocks(portability_scores(sweeps))], format)


def _as_data(sweeps: list[Sweep], baseline: str) -> dict[str, object]:
    return {
        "runs": [
            asdict(sweep.header)
            | {
                "geomeans": [asdict(geomean) for geomean in geomeans(sweep, baseline)],
                "scoreboard": [asdict(score) for score in scoreboard(sweep, baseline)],
                "forward_passes": [asdict(total) for total in forward_passes(sweep)],
            }
            for sweep in sweeps
        ],
        "portability": [asdict(score) for score in portability_scores(sweeps)],
        "rows": sweeps_frame(sweeps, baseline).to_dict("records"),
    }


def _sweep_blocks(sweep: Sweep, baseline: str) -> Iterator[Block]:
    header = sweep.header
    yield Heading(f"{header.device.name}: {header.suite}, {header.evidence} {sweep.date} UTC")
    if header.software:
        yield ", ".join(f"{name} {version}" for name, version in header.software.items())
    if sweep.is_measured:
        yield (
            f"Times are medians, with {sweep.method}. A speed-up above 1 means that the provider "
            "is faster; ± is the wider side of its 95% interval. The best is the fastest other "
            "provider that is not crossgemm's and has the same operands."
        )
    for (workload, variant), cases in sweep.by_workload().items():
        yield Heading(f"{workload} {variant}", level=2)  # in full, this once
        yield _speed_table(cases, baseline) if sweep.is_measured else _accuracy_table(cases)
        if notes := [*_layers(cases), *_notes(cases)]:
            yield notes
    yield from geomean_blocks(geomeans(sweep, baseline))
    yield from _forward_pass_blocks(forward_passes(sweep))
    raised = Counter(flag for result in sweep.results() for flag in result.flags)
    if raised:
        yield [
            f"{flag} ({counted(raised[flag], 'row')}): {FLAGS[flag]}"
            for flag in FLAGS
            if raised[flag]
        ]
    yield f"Rows: {tally_rows(sweep)}. {sweep.shortfall}"
    if any(run.formats for run in sweep.parts):
        yield "crossgemm advise shows this run's table of formats."
    if not sweep.is_measured:
        yield NOT_PERFORMANCE


def tally_rows(sweep: Sweep) -> str:
    statuses = Counter(entry.outcome(name) for entry in sweep.cases for name in entry.results)
    return ", ".join(f"{count} {status}" for status, count in statuses.most_common()) or "none"


def _speed_table(cases: list[CaseResults], baseline: str) -> pd.DataFrame:
    """The notes below it have the rows that were declined."""
    baselines = baselines_of(cases, baseline)
    return text_table(
        [
            _speed_line(entry, result, baselines)
            for entry in cases
            for result in entry.results.values()
            if result.row.status != "unsupported"
        ]
    )


def _speed_line(entry: CaseResults, result: Result, baselines: list[str]) -> dict[str, str]:
    line = {
        "MxNxK": table_shape(entry.case),
        "provider": result.row.provider,
        "µs": figures.amount(result.time_us.value) if result.time_us else result.row.status,
    }
    for baseline in baselines:
        speedup = result.over(baseline)
        is_weak = speedup and entry.results[result.rival(baseline)].weakness
        line[f"vs {baseline}"] = ("† " if is_weak else "") + figures.speedup(speedup)
        if baseline == BEST:
            line["best"] = result.best
    return line | {
        "TFLOP/s": figures.amount(result.tflops),
        "GB/s": figures.amount(result.gbps),
        "roof": figures.share(result.roofline_share),
    }


def _accuracy_table(cases: list[CaseResults]) -> pd.DataFrame:
    return text_table(
        [
            {
                "MxNxK": table_shape(entry.case),
                "provider": provider,
                "status": result.row.status,
                "kernel error": figures.error(result.row.error),
                "format loss": figures.error(result.row.quantization_loss),
            }
            for entry in cases
            for provider, result in entry.results.items()
        ]
    )


def _layers(cases: list[CaseResults]) -> list[str]:
    """The names that the table leaves out."""
    shapes: dict[str, list[str]] = {}
    for case in (entry.case for entry in cases):
        if case.name and table_shape(case) != shape_label(case):
            shapes.setdefault(case.name, []).append(table_shape(case))
    return [f"{name}: {', '.join(own)}" for name, own in shapes.items()]


def _notes(cases: list[CaseResults]) -> list[str]:
    """Why rows are not ok, and which are flagged. Rows with the same remark share a line."""
    reasons: dict[str, list[str]] = {}
    flagged: dict[str, dict[str, list[str]]] = {}
    for entry in cases:
        for provider, result in entry.results.items():
            row = result.row
            if row.status != "ok":
                outcome = entry.outcome(provider)
                remark = f"{provider} {outcome}: {row.reason or 'no reason recorded'}"
                reasons.setdefault(remark, []).append(table_shape(entry.case))
            elif result.weakness:
                remark = f"† {provider} is a weak baseline: {result.weakness}"
                reasons.setdefault(remark, []).append(table_shape(entry.case))
            for allowance in row.allowances:
                reasons.setdefault(f"{provider}: {allowance}", []).append(table_shape(entry.case))
            for flag in result.flags:
                by_shape = flagged.setdefault(flag, {})
                by_shape.setdefault(table_shape(entry.case), []).append(provider)
    notes = [
        f"{remark} ({'every case' if len(shapes) == len(cases) > 1 else ', '.join(shapes)})"
        for remark, shapes in reasons.items()
    ]
    for flag, by_shape in flagged.items():
        # Drift is the chip's, so it belongs to the case and not to one provider.
        where = (
            shape if flag == "drift" else f"{shape} ({', '.join(providers)})"
            for shape, providers in by_shape.items()
        )
        notes.append(f"{flag}: {', '.join(where)}")
    return notes


def _forward_pass_blocks(totals: list[ForwardPass]) -> Iterator[Block]:
    if not totals:
        return
    lines: dict[tuple[str, str], dict[str, str]] = {}
    gaps: dict[tuple[str, str], list[str]] = {}
    remarks: dict[str, None] = {}
    for total in totals:
        model = f"{total.model} {total.settings}"
        workload = workload_label(total.workload, total.variant)
        line = lines.setdefault((model, workload), {"model": model, "workload": workload})
        total_ms = figures.amount(total.total_us / 1e3) if total.total_us is not None else "none"
        line[f"{total.provider} ms"] = total_ms
        if total.gap:
            gaps.setdefault((f"{model}, {workload}", total.gap), []).append(total.provider)
        if total.stood_in:
            remarks[f"{model}, {workload}: {total.provider}'s total has {total.stood_in}"] = None
        if total.experts:
            remarks[f"{total.model}, {workload}: {total.experts}"] = None
    yield Heading("GEMM time per forward pass", level=2)
    yield text_table(list(lines.values()))
    if remarks:
        yield list(remarks)
    if gaps:
        yield [
            f"{where}: no total for {', '.join(providers)} ({gap})"
            for (where, gap), providers in gaps.items()
        ]


def _portability_blocks(scores: list[Portability]) -> Iterator[Block]:
    for (devices, method), own in grouped(scores, lambda s: (tuple(s.devices), s.method)).items():
        yield Heading(f"Portability over {', '.join(devices)}")
        yield (
            "Pennycook's score: the harmonic mean of efficiency over these devices, or zero if "
            f"one cannot run the case, averaged over the cases. All with {method}."
        )
        yield text_table(
            [
                {
                    "workload": workload_label(score.workload, score.variant),
                    "provider": score.provider,
                    "by roofline": figures.share(score.by_roofline),
                    "by best provider": figures.share(score.by_best_provider),
                    "cases": str(score.cases),
                    "scored zero": str(score.zero_cases),
                }
                for score in own
            ]
        )
