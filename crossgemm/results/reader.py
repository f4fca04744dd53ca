"""Finds run files and reads them, naming the file and the cause when one cannot be read."""

import warnings
from collections.abc import Container, Iterable
from pathlib import Path
from typing import Any, BinaryIO

from crossgemm.errors import InputError, located, trying_to
from crossgemm.results.codec import check_version, decode, parse
from crossgemm.results.compiled.schema import Compilation, compiled_files, find_compiled
from crossgemm.results.files import files_under
from crossgemm.results.schema import (
    FORMAT,
    LINE_TYPES,
    VERSION,
    Ceilings,
    FormatCosts,
    Header,
    Measurement,
    Record,
    Run,
)

RUN_FILE = "run.jsonl"
_LONGEST_HEADER_BYTES = 1 << 24


class NotARun(InputError):
    """The file is something else altogether, as opposed to a damaged run."""


def read_run(path: str | Path) -> Run:
    path = Path(path)
    with trying_to(f"read {path}"), path.open("rb") as file:
        header = _read_header(path, file.readline(_LONGEST_HEADER_BYTES))
        return Run(path, header, *_read_records(path, file))


def find_runs(paths: Iterable[str | Path], optional: Container[Path] = ()) -> list[Run]:
    """The runs in these files and folders, oldest first. Of copies, the fullest one counts.

    Each path must hold a run, unless it is among `optional`.
    """
    found: dict[str, Run] = {}
    for path in map(Path, paths):
        try:
            runs = _read_folder(path) if path.is_dir() else [read_run(path)]
        except NotARun:
            if path in optional:
                continue
            raise
        for run in runs:
            copy = found.get(run.header.id)
            if copy is None or _length(run) > _length(copy):
                found[run.header.id] = run
    return sorted(found.values(), key=lambda run: run.header.started)


def find_results(paths: list[Path]) -> tuple[list[Run], list[Compilation]]:
    """The runs and the saved compilations. Each path must hold one or the other."""
    with_compilations = [path for path in paths if compiled_files(path)]
    compilations = find_compiled(with_compilations)
    return find_runs(paths, optional=with_compilations), compilations


def _length(run: Run) -> int:
    return len(run.measurements) + len(run.formats)


def _read_folder(folder: Path) -> list[Run]:
    runs = []
    for path in files_under(folder, ".jsonl"):
        try:
            runs.append(read_run(path))
        except NotARun as error:
            if path.name == RUN_FILE:
                warnings.warn(f"{error}; passed over", stacklevel=1)
    if not runs:
        raise NotARun(f"no run files in {folder}")
    return runs


def _read_header(path: Path, line: bytes) -> Header:
    if not line:
        raise NotARun(f"{path} is empty")
    data = parse(line)
    if data is None and _starts_like_a_header(line):
        raise InputError(f"{path} is truncated or damaged in its header, line 1")
    if data is None or data.get("format") != FORMAT:
        cause = "it is binary" if b"\0" in line else "its first line is not a run's header"
        raise NotARun(f"{path} is not a crossgemm run file: {cause}")
    check_version(data, VERSION, path)
    with located(f"{path}, line 1"):
        return decode(Header, data)


def _read_records(
    path: Path, file: BinaryIO
) -> tuple[Ceilings | None, list[Measurement], list[FormatCosts]]:
    ceilings, measurements, formats = None, [], []
    for number, line in enumerate(file, start=2):
        if line.isspace():
            continue
        data = parse(line)
        if data is None and not line.endswith(b"\n"):
            warnings.warn(f"{path}: dropped line {number}, which was cut short", stacklevel=1)
            break
        with located(f"{path}, line {number}"):
            record = _decode_record(data)
        if isinstance(record, Measurement):
            measurements.append(record)
        elif isinstance(record, FormatCosts):
            formats.append(record)
        elif record is not None:
            ceilings = record
    return ceilings, measurements, formats


def _decode_record(data: dict[str, Any] | None) -> Record | None:
    """None for a type of line that a later crossgemm added."""
    if data is None:
        raise InputError("damaged, not a JSON object")
    if "format" in data:
        raise InputError("a second header; keep each run in a file of its own")
    if "type" not in data:
        raise InputError("type is missing")
    if str(data["type"]) not in LINE_TYPES:
        return None
    record = decode(LINE_TYPES[data["type"]], data)
    rows = record.rows if isinstance(record, Measurement) else []
    if len({row.provider for row in rows}) < len(rows):
        raise InputError("rows name a provider twice")
    return record


def _starts_like_a_header(line: bytes) -> bool:
    opening = f'{{"format":"{FORMAT}"'.encode()
    start = line[:100].replace(b" ", b"")
    return start.startswith(opening) or opening.startswith(start)
