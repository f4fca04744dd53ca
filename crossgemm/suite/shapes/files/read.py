"""Reading a file of shapes in one pass: detect its kind, and merge its repeats."""

import warnings
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import TextIO

from crossgemm.errors import InputError
from crossgemm.suite.shapes.files import cublaslt, rocm_bench, table, tunableop
from crossgemm.suite.shapes.shape import Shape, flag_unrunnable
from crossgemm.suite.shapes.text import open_text

MAX_FILE_BYTES = 8 * 2**30
MAX_LINE_CHARACTERS = 2**20
MAX_SHAPES = 100_000
HEADER_LINES = 100  # how many non-blank lines may come before a table's header

_LOG_READERS = (cublaslt.read_line, rocm_bench.read_line, tunableop.read_line)


class _Lines:
    """A file's lines within the limits, and the number of the one that a message is about."""

    def __init__(self, file: TextIO) -> None:
        self._file = file
        self._characters = 0
        self.number = 0

    def __iter__(self) -> Iterator[str]:
        while line := self._file.readline(MAX_LINE_CHARACTERS + 1):
            self.number += 1
            self._characters += len(line)
            if len(line) > MAX_LINE_CHARACTERS:
                raise InputError(f"longer than the limit of {MAX_LINE_CHARACTERS} characters")
            if self._characters > MAX_FILE_BYTES:  # a pipe has no size to check beforehand
                raise InputError(f"past the limit of {MAX_FILE_BYTES // 2**20} MiB")
            yield line


def read_shapes(path: Path) -> list[Shape]:
    """The file's distinct shapes in order of first appearance, each with its number of calls."""
    counts: dict[Shape, int] = {}
    with open_text(path, MAX_FILE_BYTES) as file:
        lines = _Lines(file)
        try:
            for shape in _each_call(lines):
                key = shape if shape.count == 1 else replace(shape, count=1)
                counts[key] = counts.get(key, 0) + shape.count
                if len(counts) > MAX_SHAPES:
                    raise InputError(f"more than the limit of {MAX_SHAPES} distinct shapes")
        except InputError as error:
            raise InputError(f"{path}, line {lines.number}: {error}") from None
    if not counts:
        raise InputError(
            f"no shapes in {path}: expected rows under a header with M, N and K, a TunableOp file,"
            " hipblaslt-bench or rocblas-bench lines, or a cuBLASLt log with [Trace] lines"
        )
    shapes = [flag_unrunnable(replace(shape, count=count)) for shape, count in counts.items()]
    if unrunnable := [shape for shape in shapes if shape.unsupported]:
        first = unrunnable[0]
        warnings.warn(
            f"{len(unrunnable)} of the {len(shapes)} shapes in {path} cannot run,"
            f" such as {first.m}x{first.n}x{first.k}: {first.unsupported!r}",
            stacklevel=1,
        )
    return shapes


def _each_call(lines: _Lines) -> Iterator[Shape]:
    """A file is a table if a header comes before any logged call. Logs may be of mixed kinds."""
    header_chances = HEADER_LINES
    near_miss = None
    for line in lines:
        lowered = _with_continuations(line, lines).lower()
        for read_line in _LOG_READERS:
            if shapes := read_line(lowered):
                header_chances, near_miss = 0, None
                yield from shapes
                break
        if header_chances and line.strip():
            header_chances -= 1
            if header := table.find_header(line):
                yield from table.read_rows(header, lines)
                return
            if not near_miss and (cause := table.why_no_header(line)):
                near_miss = lines.number, cause
    if near_miss:
        lines.number, cause = near_miss
        raise InputError(cause)


def _with_continuations(line: str, lines: _Lines) -> str:
    """A command that a script spreads over several lines, joined."""
    while line.endswith("\\\n") and len(line) <= MAX_LINE_CHARACTERS:
        line = line[:-2] + next(iter(lines), "")
    return line
