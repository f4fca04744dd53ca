"""What tuning records say about the candidates: which never win, and which tile order is faster."""

import re
from collections.abc import Iterable, Sequence
from operator import attrgetter
from statistics import geometric_mean, median
from typing import Any

import pandas as pd

from crossgemm.results.grouping import grouped
from crossgemm.results.reports.labels import brief
from crossgemm.results.reports.render import (
    Block,
    Heading,
    render_document,
    render_json,
    render_table,
    text_table,
)
from crossgemm.results.schema import Run
from crossgemm.tuned.record import TUNED_PROVIDERS, TuningRecord
from crossgemm.wording import counted

_ROW_ORDER = re.compile(r"(?<= )row(?=/\d+)")  # in a config's label
_SOURCE = ("device", "provider", "triton", "kernel_source")

Line = dict[str, Any]


def render_winners(runs: Iterable[Run]) -> str:
    blocks: list[Block] = []
    for run in runs:
        lines = [
            {
                "case": brief(measurement.case.label),
                "provider": row.provider,
                "status": row.status,
                "median_us": f"{median(row.samples_us):.2f}" if row.samples_us else "",
                "config, or why none": row.reason or row.implementation,
            }
            for measurement in run.measurements
            for row in measurement.rows
        ]
        blocks += [Heading(run.header.device.name), text_table(lines) if lines else "No cases."]
        if rejected := rejections(run):
            blocks += [Heading("Rejected configs", 2), rejected]
    return render_document(blocks, "table")


def rejections(run: Run) -> list[str]:
    """The candidates that were wrong, crashed or hung, but not those that only declined."""
    return [
        f"{row.provider} on {brief(measurement.case.label)}: {note}"
        for measurement in run.measurements
        for row in measurement.rows
        for note in row.notes
        if ": unsupported: " not in note
    ]


def render_tuning_report(records: Iterable[TuningRecord], format: str) -> str:
    # Times from different chips or compilers say nothing about each other.
    groups = grouped(
        records, attrgetter("key.device", "provider", "key.triton", "key.kernel_source")
    )
    if format not in ("csv", "json"):
        blocks = [block for item in sorted(groups.items()) for block in _section(*item)]
        return render_document(blocks, format)
    lines = [
        {"finding": finding, **dict(zip(_SOURCE, source, strict=True)), **line}
        for source, group in sorted(groups.items())
        for finding, find in (("never wins", never_winning), ("tile order", tile_orders))
        for line in find(group)
    ]
    if format == "json":
        return render_json(lines)
    columns = ["finding", *_SOURCE, "config", "tried", "closest", "case", "row_us", "column_us"]
    return render_table(pd.DataFrame(lines, columns=columns, dtype=object), format)


def never_winning(records: Sequence[TuningRecord]) -> list[Line]:
    """`closest` is a config's lowest time over that of the fastest in the same first pass."""
    winners = {record.config.label for record in records}
    ratios: dict[str, list[float]] = {}
    for record in records:
        fastest_us = min(record.candidates_us.values(), default=0.0)
        for label, time_us in record.candidates_us.items():
            if label not in winners:
                ratios.setdefault(label, []).append(time_us / fastest_us)
    lines: list[Line] = [
        {"config": label, "tried": len(each), "closest": round(min(each), 3)}
        for label, each in sorted(ratios.items())
    ]
    return sorted(lines, key=lambda line: -line["closest"])


def tile_orders(records: Sequence[TuningRecord]) -> list[Line]:
    """Pairs from one tuning pass that differ in their tile order and in nothing else."""
    return [
        {
            "case": record.case.label,
            "config": label,
            "row_us": row_us,
            "column_us": record.candidates_us[twin],
        }
        for record in records
        for label, row_us in record.candidates_us.items()
        if (twin := _ROW_ORDER.sub("column", label)) != label and twin in record.candidates_us
    ]


def _section(source: tuple[str, ...], records: list[TuningRecord]) -> list[Block]:
    device, provider, triton, kernel_source = source
    blocks: list[Block] = [
        Heading(f"{device}: {provider}"),
        f"{counted(len(records), 'record')}, tuned with Triton {triton} "
        f"and kernel source {kernel_source}.",
        Heading("Configs that never win", 2),
    ]
    if losers := never_winning(records):
        blocks += [
            "Closest is the config's best time over that of the fastest in the same tuning pass.",
            pd.DataFrame([line | {"closest": f"{line['closest']:.3f}×"} for line in losers]),
        ]
    else:
        blocks.append("Every config that was tried has won somewhere.")
    if provider not in TUNED_PROVIDERS:
        return blocks
    blocks.append(Heading("Row against column tile order", 2))
    if not (pairs := tile_orders(records)):
        return [*blocks, "No config was tried in both orders."]
    ratios = [pair["column_us"] / pair["row_us"] for pair in pairs]
    return [
        *blocks,
        f"Column order takes {geometric_mean(ratios):.3f}× the time of row order (geomean), "
        f"and is faster in {sum(ratio < 1 for ratio in ratios)} of {counted(len(ratios), 'pair')}.",
        pd.DataFrame(
            pair | {"case": brief(pair["case"]), "column / row": f"{ratio:.3f}×"}
            for pair, ratio in zip(pairs, ratios, strict=True)
        ),
    ]
