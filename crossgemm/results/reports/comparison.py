"""A comparison, as a document for people or as data."""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict
from statistics import geometric_mean
from textwrap import shorten
from typing import Any

import pandas as pd

from crossgemm.results.compare import Change, Comparison, Slowdown, environment_changes
from crossgemm.results.reports import figures
from crossgemm.results.reports.render import (
    Block,
    Heading,
    escape,
    render_document,
    render_json,
    render_table,
    text_table,
)
from crossgemm.results.result import Result
from crossgemm.results.schema import FAILURES
from crossgemm.results.summary import table_shape, workload_label
from crossgemm.wording import counted

# A pull request's comment holds 65,536 characters, and its reader far fewer.
PULL_REQUEST_ROWS = 25
_REASON_CHARACTERS = 200
_QUIET = ("same", "inconclusive")


def render_comparison(comparison: Comparison, format: str = "table") -> str:
    if format == "csv":
        return render_table(pd.DataFrame(map(_record, comparison.changes)), format)
    if format == "json":
        return render_json(
            {
                "old": comparison.old.header.id,
                "new": comparison.new.header.id,
                "fail_on": comparison.fail_on,
                "passed": comparison.passed,
                "regressions": comparison.fault_count,
                "unfinished": comparison.unfinished,
                "slowdowns": [asdict(slowdown) for slowdown in comparison.slowdowns],
                "environment": {
                    name: {"old": old, "new": new}
                    for name, old, new in environment_changes(comparison.old, comparison.new)
                },
                "rows": [_record(change) for change in comparison.changes],
            }
        )
    sections = list(_sections(comparison, brief=format == "markdown"))
    # A terminal shows the end of its output, and a page its start.
    ordered = reversed(sections) if format == "table" else sections
    return render_document([block for section in ordered for block in section], format)


def beyond_rows(comparison: Comparison) -> Iterator[str]:
    """Why a comparison fails, where no row says so."""
    for side in comparison.unfinished:
        yield f"The {side} run did not finish. {getattr(comparison, side).shortfall}"
    for one in comparison.slowdowns:
        where = workload_label(one.workload, one.variant) or "all workloads"
        yield escape(f"{one.provider} is {one.change:.1%} slower over {where}.", "table")


def _record(change: Change) -> dict[str, Any]:
    case, judgement = change.latest.case, change.judgement
    return {
        **{name: getattr(case, name) for name in ("workload", "variant", "m", "n", "k")},
        "provider": change.latest.row.provider,
        "verdict": change.verdict,
        "regression": change.is_regression,
        **{n: getattr(judgement, n, None) for n in ("change", "margin", "basis", "cause")},
        "old_us": _time_us(change.old),
        "new_us": _time_us(change.new),
        "old_status": change.old.row.status if change.old else None,
        "new_status": change.new.row.status if change.new else None,
        "reason": change.reason,
        "old_config": change.old.config if change.old else None,
        "new_config": change.new.config if change.new else None,
        **{name: getattr(case, name) for name in ("batch", "layout", "experts", "name")},
    }


def _time_us(result: Result | None) -> float | None:
    return result.time_us.value if result and result.time_us else None


def _sections(comparison: Comparison, brief: bool) -> Iterator[list[Block]]:
    """The most important first."""
    yield list(_summary(comparison))
    if comparison.slowdowns:
        yield list(_slowdown_blocks(comparison.slowdowns, brief))
    changes = comparison.changes
    timed = [change for change in changes if change.judgement]
    moved = sorted((c for c in timed if c.verdict not in _QUIET), key=_slowdown, reverse=True)
    failing = comparison.regressions
    excused = [change for change in changes if not change.is_regression]
    groups = {
        "Stopped passing": [c for c in changes if c.verdict == "broken"],
        "New, and failing": [c for c in failing if c.verdict == "added"],
        "Failing worse": [c for c in failing if c.verdict == "not ok"],
        "Gone": [c for c in failing if c.verdict == "missing"],
        "Not compared": [c for c in failing if c.verdict == "not compared"],
        "Slower": [c for c in moved if c.verdict == "slower"],
        "Faster": [c for c in reversed(moved) if c.verdict == "faster"],
        "Passing again": [c for c in changes if c.verdict == "fixed"],
        "Missing from the new run": [c for c in excused if c.verdict == "missing"],
        "Added in the new run": [c for c in excused if c.verdict == "added"],
        "Still failing": [c for c in excused if c.old and c.new and c.new.row.status in FAILURES],
        "No change found": [] if brief else [c for c in timed if c.verdict in _QUIET],
    }
    for title, group in groups.items():
        shown = group[:PULL_REQUEST_ROWS] if brief else group
        if not shown:
            continue
        blocks: list[Block] = [Heading(f"{title}: {len(group)}", level=2)]
        blocks.append(_time_table(shown) if shown[0].judgement else list(map(_item, shown)))
        if len(shown) < len(group):
            more = counted(len(group) - len(shown), "more is", "more are")
            blocks.append(f"{more} listed by --format csv.")
        yield blocks


def _slowdown_blocks(slowdowns: list[Slowdown], brief: bool) -> Iterator[Block]:
    yield Heading(f"Slower as a whole: {len(slowdowns)}", level=2)
    worst_first = sorted(slowdowns, key=lambda one: -one.change)
    yield text_table(
        [
            {
                "workload": workload_label(one.workload, one.variant) or "all",
                "provider": one.provider,
                "cases": str(one.cases),
                "geomean time": f"{one.change:+.1%} ±{one.margin:.1%}",
            }
            for one in worst_first[: PULL_REQUEST_ROWS if brief else None]
        ]
    )


def _slowdown(change: Change) -> float:
    return change.judgement.change if change.judgement else 0.0


def _summary(comparison: Comparison) -> Iterator[Block]:
    old, new = comparison.old, comparison.new
    yield Heading(_title(comparison))
    verdicts = Counter(change.verdict for change in comparison.changes)
    lines = [
        f"Old: {old.header.device.name}, {old.date} UTC. {old.shortfall}",
        f"New: {new.header.device.name}, {new.date} UTC. {new.shortfall}",
        f"Rows: {_tally(verdicts)}.",
    ]
    causes = Counter(c.judgement.cause for c in comparison.regressions if c.judgement)
    if causes:
        lines.append(f"What probably moved: {_tally(causes)}.")
    if overall := _overall_changes(comparison.changes):
        lines.append(f"Geomean change in time: {overall}.")
    if fewer := len({e.case for e in old.cases} - {e.case for e in new.cases}) * (
        not new.shortfall
    ):
        absent = counted(fewer, "of the old was", "of the old were")
        lines.append(f"The new run finished, but has fewer cases: {absent} not run.")
    unsure = Counter(c.reason for c in comparison.changes if c.judgement and c.reason)
    lines += [
        f"Times of {counted(rows, 'row')} are inconclusive: {why}." for why, rows in unsure.items()
    ]
    refused = Counter(c.reason for c in comparison.changes if c.verdict == "not compared")
    lines += [
        f"Times of {counted(rows, 'row')} were not compared: {why}."
        for why, rows in refused.items()
    ]
    if any(change.judgement for change in comparison.changes):
        lines.append("Changes are in time, so + is slower; ± is corrected for the number of rows.")
    yield lines
    if differences := environment_changes(old, new):
        yield pd.DataFrame(differences, columns=["environment", "old", "new"])
    else:
        yield "The environment is the same."


def _title(comparison: Comparison) -> str:
    count = comparison.fault_count - len(comparison.unfinished)
    found = counted(count, "regression") if count else "No regression"
    title = f"{found} at --fail-on {comparison.fail_on * 100:g}%"
    if comparison.unfinished:
        sides = " and the ".join(comparison.unfinished)
        lacking = f"the {sides} run did not finish (--allow-missing accepts that)"
        return f"{title}, and {lacking}" if count else f"Failed: {lacking}"
    judged = [change for change in comparison.changes if change.judgement]
    if not count and judged and all(change.reason for change in judged):
        return f"Inconclusive: {judged[0].reason}"
    return title


def _tally(counts: Counter[str]) -> str:
    return ", ".join(f"{count} {name}" for name, count in counts.most_common())


def _overall_changes(changes: list[Change]) -> str:
    ratios: dict[str, list[float]] = {}
    for change in changes:
        old_us, new_us = _time_us(change.old), _time_us(change.new)
        if change.judgement and not change.reason and old_us and new_us:
            ratios.setdefault(change.latest.row.provider, []).append(new_us / old_us)
    return ", ".join(f"{name} {geometric_mean(each) - 1:+.1%}" for name, each in ratios.items())


def _case_text(change: Change) -> str:
    case = change.latest.case
    return f"{workload_label(case.workload, case.variant)} {table_shape(case)}"


def _item(change: Change) -> str:
    reason = f" ({shorten(change.reason, _REASON_CHARACTERS)})" if change.reason else ""
    return f"{_case_text(change)}, {change.latest.row.provider}{reason}"


def _time_table(changes: list[Change]) -> pd.DataFrame:
    return text_table(
        [
            {
                "case": _case_text(change),
                "provider": change.latest.row.provider,
                "old µs": figures.amount(_time_us(change.old)),
                "new µs": figures.amount(_time_us(change.new)),
                "change": f"{judgement.change:+.1%}"
                + (f" ±{judgement.margin:.1%}" if math.isfinite(judgement.margin) else ""),
                "by": judgement.basis,
                "verdict": "regression" if change.is_regression else change.verdict,
                "cause": judgement.cause,
            }
            for change in changes
            if (judgement := change.judgement)
        ]
    )
