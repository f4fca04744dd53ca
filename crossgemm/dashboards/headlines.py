"""Which runs the page shows unless it is told otherwise. It shows one method at a time."""

from collections.abc import Iterator
from dataclasses import replace
from operator import itemgetter
from typing import Any

from crossgemm.dashboards.packing import by_column, shortened
from crossgemm.dashboards.run_part import format_of, forward_pass_records
from crossgemm.results.grouping import grouped
from crossgemm.results.headline import current_sweeps, headline_sweeps
from crossgemm.results.result import CaseResults
from crossgemm.results.schema import OURS, Method
from crossgemm.results.summary import providers_of, shape_label, workload_label
from crossgemm.results.sweep import Sweep
from crossgemm.specs import Case


def by_method(sweeps: list[Sweep]) -> dict[Method, list[Sweep]]:
    """The measured runs. First comes the plainest method that some device's default run used."""
    defaults = {sweep.method for sweep in headline_sweeps(sweeps).values()}
    groups = grouped((sweep for sweep in sweeps if sweep.is_measured), lambda sweep: sweep.method)

    def oddity(method: Method) -> tuple[bool, ...]:
        launch, cache, timer = method
        return method not in defaults, cache != "cold", timer != "graph", launch != "spaced"

    return {method: groups[method] for method in sorted(groups, key=oddity)}


def current_runs(sweeps: list[Sweep]) -> dict[str, list[str]]:
    """The workloads that each run stands for, by its id."""
    current: dict[str, list[str]] = {one.header.id: [] for one in headline_sweeps(sweeps).values()}
    for (_, workload, variant), sweep in current_sweeps(sweeps).items():
        current.setdefault(sweep.header.id, []).append(workload_label(workload, variant))
    return current


def newest_forward_passes(sweeps: list[Sweep]) -> list[dict[str, Any]]:
    """Each model's totals on each device, from its last finished run that has our kernels."""

    def standing(sweep: Sweep) -> tuple[bool, bool]:
        return not sweep.shortfall, any(name in OURS for name in providers_of(sweep.cases))

    lines: dict[tuple[str, ...], list[dict[str, Any]]] = {}
    for sweep in sorted(sweeps, key=standing):
        own = grouped(forward_pass_records(sweep), itemgetter("model", "settings", "format"))
        lines |= {(sweep.header.device.name, *key): totals for key, totals in own.items()}
    return [total for totals in lines.values() for total in totals]


def shared_cases(sweeps: list[Sweep]) -> dict[str, list[Any]]:
    """The rows of each case that ran on two devices or more, all by one method.

    They come from the device's current run or, where that lacks the case, its last that has it.
    """
    current = current_runs(sweeps)
    seen: dict[Case, dict[str, tuple[Sweep, CaseResults]]] = {}
    for sweep in sorted(sweeps, key=lambda one: (one.header.id in current, not one.shortfall)):
        for entry in sweep.cases:
            seen.setdefault(entry.case, {})[sweep.header.device.name] = sweep, entry
    shared = (found for devices in seen.values() if len(devices) > 1 for found in devices.values())
    return shortened(by_column(row for sweep, entry in shared for row in _rows(sweep, entry)))


def _rows(sweep: Sweep, entry: CaseResults) -> Iterator[dict[str, Any]]:
    for provider, result in entry.results.items():
        is_alike = result.method in (None, sweep.method)
        yield {
            "run": sweep.header.id,
            "device": sweep.header.device.name,
            "format": format_of(entry.case),
            "shape": shape_label(entry.case),
            "sizes": shape_label(replace(entry.case, name="")),
            "m": entry.case.m,
            "provider": provider,
            "outcome": entry.outcome(provider) if is_alike else "timed another way",
            "reason": result.row.reason,
            "flags": " ".join(result.flags),
            "median_us": result.time_us.value if result.time_us and is_alike else None,
        }
