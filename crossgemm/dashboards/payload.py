"""Everything that the page shows, as plain data. Its script only filters, sorts and draws."""

from collections.abc import Iterable, Iterator
from dataclasses import asdict
from typing import Any

from crossgemm.dashboards.compile_matrix import compile_matrix, compiled_chips
from crossgemm.dashboards.headlines import (
    by_method,
    current_runs,
    newest_forward_passes,
    shared_cases,
)
from crossgemm.dashboards.history_parts import Track
from crossgemm.dashboards.packing import Part, packed, plain
from crossgemm.dashboards.run_part import run_part
from crossgemm.results.advice import advice_of
from crossgemm.results.compare import DEFAULT_FAIL_ON
from crossgemm.results.compiled.schema import Compilation
from crossgemm.results.frame import COLUMNS
from crossgemm.results.grouping import BANDS
from crossgemm.results.headline import headline_sweeps
from crossgemm.results.history import FAULTS, MARKS, history
from crossgemm.results.portability import portability_scores
from crossgemm.results.reports.advice import advice_sheet
from crossgemm.results.reports.report import NOT_PERFORMANCE
from crossgemm.results.result import FLAGS
from crossgemm.results.schema import LIBRARIES, OURS
from crossgemm.results.summary import providers_of, workload_label
from crossgemm.results.sweep import Sweep

# The runs that stand for a device are kept whole, and so are the newest, up to this many rows.
WHOLE_ROWS = 5000


def page_parts(sweeps: list[Sweep], compilations: Iterable[Compilation]) -> Iterator[Part]:
    """A run at a time, so that only one is ever held as plain data. The index comes last."""
    methods = by_method(sweeps)
    current = {method: current_runs(own) for method, own in methods.items()}
    interpreted = current_runs([sweep for sweep in sweeps if not sweep.is_measured])
    whole = _newest(sweeps).union(interpreted, *current.values())
    tracks: dict[tuple[str, str], Track] = {}
    for number, night in enumerate(history(sweeps)):
        sweep = night.sweep
        # The page of a single run is small anyway, and stays searchable.
        pack = plain if len(sweeps) == 1 else packed
        yield pack(f"run-{number}", run_part(night, sweep.header.id in whole))
        untuned = ", default configs" * (sweep.is_measured and sweep.ignores_records)
        key = sweep.header.device.name, _method(sweep) + untuned
        tracks.setdefault(key, Track(len(tracks), *key)).add(night)
    for track in tracks.values():
        yield from track.parts()
    shared = [shared_cases(own) for own in methods.values()]
    yield from (packed(f"devices-{number}", rows) for number, rows in enumerate(shared))
    compiled = compile_matrix(compilations)
    index = {
        "runs": [_run(sweep, sweep.header.id in whole) for sweep in sweeps],
        "defaults": [sweep.header.id for sweep in headline_sweeps(sweeps).values()],
        "methods": [
            {
                "name": str(method),
                "current": list(current[method].items()),
                "forward_passes": newest_forward_passes(own),
                "has_shared_cases": bool(rows),
            }
            for (method, own), rows in zip(methods.items(), shared, strict=True)
        ],
        "interpreted": list(interpreted.items()),
        "providers": providers_of(entry for sweep in sweeps for entry in sweep.cases),
        "portability": [
            asdict(score) | {"format": workload_label(score.workload, score.variant)}
            for score in portability_scores(sweeps)
        ],
        "advice": [
            advice_sheet(advice)._asdict() | {"run": sweep.header.id, "model": advice.model}
            for sweep in sweeps
            if (advice := advice_of(sweep))
        ],
        "tracks": [track.summary() for track in tracks.values()],
        "compiled": compiled,
        "chips": compiled_chips(compiled),
        "columns": COLUMNS,
        "bands": BANDS,
        "marks": MARKS,
        "faults": FAULTS,
        "fail_on": DEFAULT_FAIL_ON,
        "ours": OURS,
        "libraries": LIBRARIES,
        "flags": FLAGS,
        "not_performance": NOT_PERFORMANCE,
    }
    yield plain("index", index)


def _newest(sweeps: list[Sweep]) -> set[str]:
    newest, rows = set(), 0
    for sweep in reversed(sweeps):
        rows += sum(len(entry.results) for entry in sweep.cases)
        if rows > WHOLE_ROWS:
            break
        newest.add(sweep.header.id)
    return newest


def _method(sweep: Sweep) -> str:
    return str(sweep.method) if sweep.is_measured else ""


def _run(sweep: Sweep, is_whole: bool) -> dict[str, Any]:
    header = sweep.header
    shown = ("id", "started", "command", "suite", "evidence", "software")
    return {name: getattr(header, name) for name in shown} | {
        "device": header.device.name,
        "arch": header.device.arch,
        "date": sweep.date,
        "method": _method(sweep),
        "cases": len(sweep.cases),
        "shortfall": sweep.shortfall,
        "is_whole": is_whole,
    }
