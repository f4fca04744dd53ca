"""The summary: a line for each device and workload, from the runs that stand for them."""

import shlex
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from statistics import geometric_mean
from typing import Any

import pandas as pd

from crossgemm.results.grouping import BANDS, band
from crossgemm.results.headline import current_sweeps, headline_sweeps
from crossgemm.results.reports import figures
from crossgemm.results.reports.forward_pass import ForwardPass, forward_passes
from crossgemm.results.reports.labels import bare_shape
from crossgemm.results.reports.render import (
    Block,
    Heading,
    render_document,
    render_screen,
    render_table,
    text_table,
)
from crossgemm.results.reports.report import NOT_PERFORMANCE, tally_rows
from crossgemm.results.result import BEST, GRAVE_FLAGS
from crossgemm.results.schema import OURS, Run
from crossgemm.results.scoreboard import Score, scoreboard
from crossgemm.results.summary import Geomean, sweeps_to_report, workload_label
from crossgemm.results.sweep import Sweep

SUMMARY_COLUMNS = 110
_BAND_HEADERS = dict(zip(BANDS, ("1-16", "≤128", "≤1024", ">1024"), strict=True))


def render_summary(
    runs: Iterable[Run],
    format: str = "table",
    *,
    baseline: str = BEST,
    workloads: Sequence[str] = (),
) -> str:
    """The summary, without a final newline."""
    sweeps = sweeps_to_report(runs, baseline, workloads)
    boards = list(_boards(sweeps, baseline))
    if format in ("csv", "json"):
        records = [_record(sweep, score, baseline) for sweep, own in boards for score in own]
        return render_table(pd.DataFrame(records), format)
    blocks = [block for sweep, scores in boards for block in _blocks(sweep, scores, baseline)]
    shown = {sweep.header.id for sweep, _ in boards}
    others = [sweep for sweep in sweeps if sweep.header.id not in shown]
    blocks.append(" ".join(_footer(boards, others, baseline)))
    for sweep, scores in boards:
        if sweep.header.suite == "custom":  # a suite's own models would fill several screens
            blocks += _forward_pass_blocks(sweep, scores, baseline)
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
    if sweep.is_measured:
        alone = [score for score in scores if _is_alone(score, baseline)]
        yield from _table([_speed_line(s, baseline) for s in scores if s not in alone])
        yield from _table([_time_line(sweep, score) for score in alone])
    else:
        yield from _table([_status_line(score) for score in scores])
    yield " ".join(_remarks(sweep, scores, baseline))


def _table(lines: list[dict[str, str]]) -> Iterator[Block]:
    providers = list(dict.fromkeys(line["provider"] for line in lines))
    if len(providers) == 1:  # named once, in the first column's header
        lines = [{providers[0]: line.pop("workload"), **line, "provider": ""} for line in lines]
    if lines:
        yield text_table(lines)


def _is_alone(score: Score, baseline: str) -> bool:
    """It has times, and no speed-up to show."""
    return bool(score.passed) and not _shown(score, baseline).cases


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
        **{_BAND_HEADERS[name]: figures.brief_ratio(over.by_band.get(name)) for name in BANDS},
        "worst": f"{figures.brief_ratio(worst.speedup)} {bare_shape(worst.case)}" if worst else "",
        "vendor": ("†" if vendor.caveat else "") + figures.brief_ratio(vendor.overall),
    }


def _time_line(sweep: Sweep, score: Score) -> dict[str, str]:
    times: dict[str, list[float]] = {name: [] for name in ("geomean µs", *_BAND_HEADERS.values())}
    for entry in sweep.by_workload()[score.workload, score.variant]:
        result = entry.results.get(score.provider)
        if result and result.time_us and str(result.method) == score.over[BEST].method:
            times["geomean µs"].append(result.time_us.value)
            times[_BAND_HEADERS[band(entry.case)]].append(result.time_us.value)
    means = {name: figures.amount(geometric_mean(us)) if us else "" for name, us in times.items()}
    return {"workload": score.label, "provider": score.provider, **means}


def _forward_pass_blocks(sweep: Sweep, scores: list[Score], baseline: str) -> Iterator[Block]:
    scored = {(score.label, score.provider) for score in scores}
    passes: dict[tuple[str, str], list[ForwardPass]] = {}
    for total in forward_passes(sweep):
        label = workload_label(total.workload, total.variant)
        passes.setdefault((f"{total.model} {total.settings}", label), []).append(total)
    lines = []
    for (model, label), totals in passes.items():
        if own := [total for total in totals if (label, total.provider) in scored]:
            rivals = [t for t in totals if t not in own and t.provider not in OURS and t.total_us]
            lines.append(
                {"model": model, "workload": label}
                | {total.provider: _total_ms(total) for total in own}
                | {"fastest other" if baseline == BEST else "baseline": _rival_ms(rivals, baseline)}
            )
    if lines:
        yield Heading(f"{sweep.header.device.name}: GEMM time per forward pass, in ms", level=2)
        yield text_table(lines)
        if any("‡" in cell for line in lines for cell in line.values()):
            yield "‡ Others stand in for the layers that it lacks."


def _total_ms(total: ForwardPass) -> str:
    if total.total_us is None:
        return "none"
    return figures.amount(total.total_us / 1e3) + ("‡" if total.stood_in else "")


def _rival_ms(rivals: list[ForwardPass], baseline: str) -> str:
    named = [total for total in rivals if baseline in (BEST, total.provider)]
    if not (fastest := min(named, key=lambda total: total.total_us or 0, default=None)):
        return ""
    return f"{_total_ms(fastest)} {'16-bit ' * (fastest.provider == 'torch')}{fastest.provider}"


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
    for title, is_declined in (("Did not pass", False), ("Did not run", True)):
        own = [fault for fault in faults if fault.endswith(" unsupported") == is_declined]
        if listed := "; ".join(f"{fault} on {_cases_of(faults[fault])}" for fault in own):
            yield f"{title}: {listed}."
    if not sweep.is_measured:
        return
    rivalled = [score for score in scores if not _is_alone(score, baseline)]
    unrivalled = {s.label: s.passed - _shown(s, baseline).cases for s in rivalled}
    if left_out := {label: count for label, count in unrivalled.items() if count}:
        yield f"Left out, with no baseline: {_cases_of(left_out)}."
    doubts = Counter(flag for row in sweep.results() for flag in row.flags if flag in GRAVE_FLAGS)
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
    if any(_is_alone(score, baseline) for score in measured):
        yield "With no baseline, the figures are times, by tokens."
    if not all(_is_alone(score, baseline) for score in measured):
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
        **{f"tokens_{name}": over.by_band.get(name) if over else None for name in BANDS},
        "rivals": " ".join(over.rivals) if over else "",
        "worst": worst.speedup if worst else None,
        "worst_case": worst.case if worst else "",
        "weakness": over.caveat if over else "",
        "not_passed": ", ".join(f"{count} {fault}" for fault, count in score.not_passed.items()),
        "method": over.method if over else "",
        **{"evidence": sweep.header.evidence, "suite": sweep.header.suite, "run": sweep.header.id},
    }
