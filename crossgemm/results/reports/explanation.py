"""One row in depth: its roofline, its tiles, its rivals and its likely limiter."""

from collections.abc import Iterator
from typing import NamedTuple

from crossgemm.errors import InputError
from crossgemm.results.headline import headline_sweeps
from crossgemm.results.limiter import Tiling, likely_limiter, tiling
from crossgemm.results.reports import figures
from crossgemm.results.reports.render import Block, Heading, escape, render_document, text_table
from crossgemm.results.reports.report import NOT_PERFORMANCE
from crossgemm.results.result import FLAGS, CaseResults, Result
from crossgemm.results.scoreboard import headliners
from crossgemm.results.sweep import Sweep, check_names, only_workloads

_LISTED_SHAPES = 20
_CONDITIONS = {"clock_mhz": "MHz", "power_w": "W", "temperature_c": "°C"}


class Subject(NamedTuple):
    sweep: Sweep
    entry: CaseResults
    result: Result


def find_subjects(
    sweeps: list[Sweep], workload: str, shape: str, variant: str = "", provider: str = ""
) -> list[Subject]:
    """A row for each device and matching case, from the default run among those that have it.

    `variant` holds any of the key=value words of a case's label, such as layout=kn.
    """
    sweeps = only_workloads(sweeps, [workload])
    words = {shape, *variant.replace(",", " ").split()}
    having = [
        Sweep(sweep.parts, cases)
        for sweep in sweeps
        if (cases := [e for e in sweep.cases if e.results and words <= _words(e)])
    ]
    if not having:
        known = [entry.case for sweep in sweeps for entry in sweep.cases]
        labels = [case.label for case in known if case.shape == shape]
        near = list(dict.fromkeys(labels or [case.shape for case in known]))
        listed = ", ".join(near[:_LISTED_SHAPES]) + (", ..." if near[_LISTED_SHAPES:] else "")
        wanted = f"{workload} {shape} {variant}".strip()
        raise InputError(f"these runs have no case {wanted}; they have {listed}")
    if provider:
        check_names("provider", [provider], (r.row.provider for s in having for r in s.results()))
        having = [s for s in having if any(provider in entry.results for entry in s.cases)]
    return [
        Subject(sweep, entry, entry.results[name])
        for sweep in headline_sweeps(having).values()
        for entry in {entry.case: entry for entry in sweep.cases}.values()
        if (name := provider or headliners(list(entry.results))[0]) in entry.results
    ]


def _words(entry: CaseResults) -> set[str]:
    case = entry.case
    sizes = f"{case.shape} layout={case.layout} batch={case.batch} experts={case.experts}"
    return {*sizes.split(), *case.variant.split()}


def render_explanation(subjects: list[Subject]) -> str:
    parts = []
    for subject in subjects:
        parts.append(render_document(_blocks(*subject), "table"))
        if command := subject.result.measurement.command:  # on one line, to be pasted
            parts.append(f"To run it again: {escape(command, 'table')}")
    return "\n\n".join(parts)


def _blocks(sweep: Sweep, entry: CaseResults, result: Result) -> Iterator[Block]:
    header, row = sweep.header, result.row
    yield Heading(f"{row.provider} on {entry.case.label}")
    how = f", with {result.method}" if result.method else ""
    yield f"{header.device.name}, {header.evidence} {sweep.date} UTC{how}. {entry.case.name}"
    tiles = tiling(result, header.device) if sweep.is_measured else None
    yield [*_speed(result, tiles), *_launch(result, tiles), *_accuracy(result)]
    fastest_first = sorted(entry.results.values(), key=lambda r: (not r.time_us, r.time_us or ()))
    rivals = [other for other in fastest_first if other is not result]
    if rivals:
        yield text_table([_rival_line(result, other) for other in rivals])
    if notes := [note for other in (result, *rivals) for note in _notes(other, other is result)]:
        yield notes
    if not sweep.is_measured:
        yield NOT_PERFORMANCE


def _speed(result: Result, tiles: Tiling | None) -> Iterator[str]:
    row, time_us = result.row, result.time_us
    if row.status != "ok":
        yield f"Status: {row.status}: {row.reason or 'no reason recorded'}"
    if not time_us:
        return
    margin = "" if time_us.margin is None else f" ±{time_us.margin:.1%}"
    rates = {"TFLOP/s": result.tflops, "GB/s": result.gbps}
    shown = [f"{figures.amount(rate)} {unit}" for unit, rate in rates.items() if rate]
    yield ", ".join([f"Time: {figures.amount(time_us.value)} µs{margin}", *shown])
    if not (roof := result.roofline):
        yield "Roofline: none, since the run lacks a ceiling that this row needs"
        return
    math = f", and the {row.operand_dtype} arithmetic {figures.amount(roof.math_us)} µs"
    yield (
        f"Roofline: {figures.share(result.roofline_share)}. At the measured ceilings, moving the "
        f"bytes takes {figures.amount(roof.memory_us)} µs{math if roof.math_us else ''}"
    )
    yield f"Likely limiter (inferred, not profiled): {likely_limiter(time_us.value, roof, tiles)}"
    telemetry = result.measurement.telemetry
    state = [f"{telemetry[key]} {unit}" for key, unit in _CONDITIONS.items() if key in telemetry]
    if isinstance(throttling := telemetry.get("throttling"), list):
        state += [f"held by {reason}" for reason in throttling]
    if state:
        yield f"Chip: {', '.join(state)}"


def _launch(result: Result, tiles: Tiling | None) -> Iterator[str]:
    row = result.row
    if result.config:
        yield f"Config{f' ({row.config_source})' if row.config_source else ''}: {result.config}"
    if what := row.implementation.removesuffix(result.config).rstrip(": "):
        yield f"Ran: {what}"
    if tiles:
        even = ", if the experts share the rows evenly" if result.case.experts else ""
        split = f", each split {tiles.split_k} ways along K" if tiles.split_k > 1 else ""
        yield (
            f"Tile fill: {tiles.tile_fill:.0%}, with {tiles.block_m}x{tiles.block_n} tiles: "
            f"{tiles.blocks // tiles.split_k} in all{split}{even}"
        )
        yield (
            f"Waves: {tiles.waves:.2f} at one block per {tiles.core_name}, which keeps "
            f"{tiles.cores} {tiles.core_name}s {tiles.wave_fill:.0%} busy"
        )


def _accuracy(result: Result) -> Iterator[str]:
    row = result.row
    if error := figures.error(row.error):
        used = "" if row.bound_used is None else f", {row.bound_used:.0%} of its bound"
        yield f"Kernel error: {error}{used}"
    if loss := figures.error(row.quantization_loss):
        yield f"Format loss: {loss}, against the unquantized product"


def _rival_line(subject: Result, other: Result) -> dict[str, str]:
    name = other.row.provider
    speedup = subject.over(name)
    return {
        "provider": name + (" (best rival)" if name == subject.best else ""),
        "status": other.row.status,
        "µs": figures.amount(other.time_us.value) if other.time_us else "",
        "speed-up over it": ("† " if speedup and other.weakness else "") + figures.speedup(speedup),
        "operands": other.row.operand_dtype,
        "kernel error": figures.error(other.row.error),
    }


def _notes(result: Result, is_subject: bool) -> Iterator[str]:
    row = result.row
    if not is_subject and (what := row.reason or row.implementation):
        yield f"{row.provider} {'ran' if row.status == 'ok' else f'{row.status}:'} {what}"
    if not is_subject and result.weakness:
        yield f"† {row.provider} is a weak baseline: {result.weakness}"
    yield from (f"{row.provider}: {allowance}" for allowance in row.allowances)
    if is_subject:
        yield from (f"{flag}: {FLAGS[flag]}" for flag in result.flags)
        yield from row.notes
