"""The summary: a line for each device and workload, from the runs that stand for them."""

import shlex
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import pandas as pd

from crossgemm.results.grouping import BANDS
from crossgemm.results.headline import current_sweeps, headline_sweeps
from crossgemm.results.reports import figures
from crossgemm.results.reports.labels import bare_shape
from crossgemm.results.reports.render import (
    Block,
    Heading,
    check_format,
    render_document,
    render_screen,
    render_table,
    text_table,
)
from crossgemm.results.reports.report import NOT_PERFORMANCE, tally_rows
from crossgemm.results.result import BEST
from crossgemm.results.schema import OURS, Run
from crossgemm.results.scoreboard import Score, scoreboard
from crossgemm.results.summary import Geomean, sweeps_to_report
from crossgemm.results.sweep import Sweep

SUMMARY_COLUMNS = 110
_BAND_HEADERS = dict(zip(BANDS, ("1-16", "≤128", "≤1024", ">1024"), strict=True))
_DOUBTS = ("above-peak", "shared-gpu", "throttled")  # the flags that put a speed-up in doubt


def render_summary(
    runs: Iterable[Run],
    format: str = "table",
    *,
    baseline: str = BEST,
    workloads: Sequence[str] = (),
) -> str:
    """The summary, without a final newline."""
    check_format(format)
    sweeps = sweeps_to_report(runs, baseline, workloads)
    boards = list(_boards(sweeps, baseline))
    if format in ("csv", "json"):
        records = [_record(sweep, score, baseline) for sweep, own in boards for score in own]
        return render_table(pd.DataFrame(records), format)
    blocks = [block for sweep, scores in boards for block in _blocks(sweep, scores, baseline)]
    shown = {sweep.header.id for sweep, _ in boards}
    others = [sweep for sweep in sweeps if sweep.header.id not in shown]
    blocks.append(" ".join(_footer(boards, others, baseline)))
    if format == "table":
        return render_screen(blocks, SUMMARY_COLUMNS)
    return render_document(blocks, format)


def _boards(sweeps: list[Sweep], baseline: str) -> Iterator[tuple[Sweep, list[Score]]]:
    current, defaults = current_sweeps(sweeps), headline_sweeps(sweeps)
    standing = {sweep.header.id for sweep in (*current.values(), *defaults.values())}
    for sweep in sorted(sweeps, key=lambda sweep: sweep.header.device.name):
        if sweep.header.id in standing:
            device, scores = sweep.header.device.name, scoreboard(sweep, baseline)
            yield sweep, [s for s in scores if current[device, s.workload, s.variant] is sweep]


def _blocks(sweep: Sweep, scores: list[Score], baseline: str) -> Iterator[Block]:
    header = sweep.header
    title = f"{header.device.name}: {header.suite}, {header.evidence} {sweep.date[:10]}"
    yield Heading(f"{title}, {sweep.method}" if sweep.is_measured else title, level=2)
    providers = list(dict.fromkeys(score.provider for score in scores))
    lines = [
        _speed_line(score, baseline) if sweep.is_measured else _status_line(score)
        for score in scores
    ]
    if len(providers) == 1:  # named once, in the first column's header
        lines = [{providers[0]: line.pop("workload"), **line, "provider": ""} for line in lines]
    if lines:
        yield text_table(lines)
    yield " ".join(_remarks(sweep, scores, baseline))


def _shown(score: Score, baseline: str) -> Geomean:
    """Where no rival has the same operands, 16-bit torch is what is left to a user."""
    over = score.over[baseline]
    has_fallback = baseline == BEST and not over.cases and score.over["torch"].cases
    return score.over["torch"] if has_fallback else over


def _speed_line(score: Score, baseline: str) -> dict[str, str]:
    over, vendor = _shown(score, baseline), score.over["vendor"]
    worst = over.worst
    first, *others = over.rivals or ["none"]
    rival = first + ("+" if others else "") + ("†" if over.caveat else "")
    return {
        "workload": score.label,
        "provider": score.provider,
        "over": rival if over.rival == baseline else "torch*",
        "all": figures.brief_ratio(over.overall),
        **{_BAND_HEADERS[band]: figures.brief_ratio(over.by_band.get(band)) for band in BANDS},
        "worst": f"{figures.brief_ratio(worst.speedup)} {bare_shape(worst.case)}" if worst else "",
        "vendor": ("†" if vendor.caveat else "") + figures.brief_ratio(vendor.overall),
    }


def _status_line(score: Score) -> dict[str, str]:
    return {
        "workload": score.label,
        "provider": score.provider,
        "passed": f"{score.passed}/{score.cases}",
    }


def _remarks(sweep: Sweep, scores: list[Score], baseline: str) -> Iterator[str]:
    yield f"Rows: {tally_rows(sweep)}. {sweep.shortfall}"
    faults: dict[str, dict[str, int]] = {}
    for score in scores:
        for fault, count in score.not_passed.items():
            faults.setdefault(fault, {})[score.label] = count
    if faults:
        listed = (f"{fault} on {_cases_of(counts)}" for fault, counts in faults.items())
        yield f"Did not pass: {'; '.join(listed)}."
    if not sweep.is_measured:
        return
    unrivalled = {s.label: s.passed - _shown(s, baseline).cases for s in scores}
    if left_out := {label: count for label, count in unrivalled.items() if count}:
        yield f"Left out, with no baseline: {_cases_of(left_out)}."
    doubts = Counter(flag for row in sweep.results() for flag in row.flags if flag in _DOUBTS)
    if doubts:
        yield f"Flagged: {', '.join(f'{count} {flag}' for flag, count in doubts.items())}."
    methods = {score.label: _shown(score, baseline).method for score in scores}
    if odd := [label for label, method in methods.items() if method not in ("", str(sweep.method))]:
        yield f"With {methods[odd[0]]}: {', '.join(odd)}."
    if kernels := dict.fromkeys(s.provider for s in scores if s.provider in OURS[1:]):
        yield f"With no row for the public op, ours is {' or '.join(kernels)}."


def _cases_of(counts: dict[str, int]) -> str:
    """However much failed, it takes a line or two."""
    if len(counts) > 3:
        return f"{sum(counts.values())} cases of {len(counts)} workloads"
    return ", ".join(f"{count} of {label}" for label, count in counts.items())


def _footer(
    boards: list[tuple[Sweep, list[Score]]], others: list[Sweep], baseline: str
) -> Iterator[str]:
    measured = [score for sweep, scores in boards if sweep.is_measured for score in scores]
    if measured:
        over = "the fastest rival on each case" if baseline == BEST else baseline
        yield f"Geomean speed-ups over {over}, by tokens, and over vendor."
    shown = [_shown(score, baseline) for score in measured]
    if any(len(over.rivals) > 1 for over in shown):
        yield "+ Others are the fastest on some cases."
    if any(over.caveat for over in [*shown, *(score.over["vendor"] for score in measured)]):
        yield "† A weak baseline."
    if any(over.rival != baseline for over in shown):
        yield "* 16-bit torch, as no rival has these operands."
    if not all(sweep.is_measured for sweep, _ in boards):
        yield NOT_PERFORMANCE
    if others:
        newest = others[-1]
        yield (
            f"Other runs: {len(others)}. The newest is {shlex.quote(str(newest.parts[0].path))} "
            f"({newest.header.suite}, {newest.date} UTC); report on it alone to see it."
        )


def _record(sweep: Sweep, score: Score, baseline: str) -> dict[str, Any]:
    over = score.over.get(baseline)
    worst = over.worst if over else None
    return {
        "device": sweep.header.device.name,
        **{key: getattr(score, key) for key in ("workload", "variant", "provider")},
        **{"cases": score.cases, "passed": score.passed, "scored": over.cases if over else 0},
        **{
            f"speedup_vs_{name}": score.over[name].overall if over else None
            for name in (BEST, "vendor", "torch", baseline)
        },
        **{f"tokens_{band}": over.by_band.get(band) if over else None for band in BANDS},
        "rivals": " ".join(over.rivals) if over else "",
        "worst": worst.speedup if worst else None,
        "worst_case": worst.case if worst else "",
        "weakness": over.caveat if over else "",
        "not_passed": ", ".join(f"{count} {fault}" for fault, count in score.not_passed.items()),
        "method": over.method if over else "",
        **{"evidence": sweep.header.evidence, "suite": sweep.header.suite, "run": sweep.header.id},
    }
