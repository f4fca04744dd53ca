"""The History view's data: for each device and method a grid, and each workload's times."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from crossgemm.dashboards.packing import Part, by_column, packed, shortened
from crossgemm.dashboards.run_part import format_of, verdict_of
from crossgemm.results.grouping import grouped
from crossgemm.results.history import MARKS, Finding, Night
from crossgemm.results.summary import shape_label

_POINT = ("shape", "night", "status", "median_us", "flags", "verdict", "mark", "change")


class Track:
    """The nights of one device and method."""

    def __init__(self, number: int, device: str, method: str) -> None:
        self._name, self._device, self._method = f"history-{number}", device, method
        self._nights: list[dict[str, Any]] = []
        # By workload, and then by sizes and provider.
        self._trails: dict[str, dict[tuple[str, str], list[tuple[Any, ...]]]] = {}

    def add(self, night: Night) -> None:
        by_format = grouped(night.findings, lambda finding: format_of(finding.change.latest.case))
        for label, findings in by_format.items():
            lines = self._trails.setdefault(label, {})
            for finding in findings:
                if result := finding.change.new:
                    line = shape_label(replace(result.case, name="")), result.row.provider
                    lines.setdefault(line, []).append(self._point(finding))
        self._nights.append(
            {
                "run": night.sweep.header.id,
                "shortfall": night.shortfall,
                "environment": night.environment,
                "cells": [_cell(label, findings) for label, findings in by_format.items()],
            }
        )

    def summary(self) -> dict[str, Any]:
        return {
            "part": self._name,
            "device": self._device,
            "method": self._method,
            "nights": len(self._nights),
            "formats": list(self._trails),
        }

    def parts(self) -> Iterator[Part]:
        if len(self._nights) < 2:
            return
        yield packed(self._name, self._nights)
        for number, lines in enumerate(self._trails.values()):
            records = (
                dict(zip(("sizes", "provider", *_POINT), (*line, *point), strict=True))
                for line, points in lines.items()
                for point in points
            )
            yield packed(f"{self._name}-{number}", shortened(by_column(records)))

    def _point(self, finding: Finding) -> tuple[Any, ...]:
        result, verdict = finding.change.latest, verdict_of(finding)
        return (
            *(shape_label(result.case), len(self._nights), result.row.status),
            *(result.time_us.value if result.time_us else None, " ".join(result.flags)),
            *(verdict["verdict"], finding.mark, verdict["change"] if finding.mark else None),
        )


def _cell(label: str, findings: list[Finding]) -> dict[str, Any]:
    marks = Counter(finding.mark for finding in findings)
    vanished = (f.change.latest.row.provider for f in findings if f.mark == "missing")
    return {
        "format": label,
        "marks": [(mark, marks[mark]) for mark in MARKS if marks[mark]],
        "verdicts": Counter(finding.change.verdict for finding in findings if not finding.mark),
        "vanished": list(dict.fromkeys(vanished)),
    }
