"""Reading a file of shapes in one pass: detect its kind, and merge its repeats."""

import io
import re
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import TextIO

from crossgemm.errors import InputError
from crossgemm.suite.shapes.files import cublaslt, key_values, onednn, rocm_bench, trace, tunableop
from crossgemm.suite.shapes.files.header import find_header, why_no_header
from crossgemm.suite.shapes.files.inductor import InductorLog
from crossgemm.suite.shapes.files.table import read_tables
from crossgemm.suite.shapes.shape import Shape, flag_unrunnable
from crossgemm.suite.shapes.text import open_text
from crossgemm.wording import counted

MAX_FILE_BYTES = 8 * 2**30
MAX_LINE_CHARACTERS = 2**20
MAX_SHAPES = 100_000
HEADER_LINES = 100  # how many non-blank lines may come before a table's header

_COLOUR = re.compile("\x1b\\[[0-9;]*m")  # in what a terminal showed
# The lines that rich, tabulate and polars draw around a table.
_BOX = dict.fromkeys(range(0x2500, 0x2580), "-") | dict.fromkeys(map(ord, "│┃║┆"), "|")


class _Text:
    """A file within the limits, and the number of the line that a message is about."""

    def __init__(self, file: TextIO) -> None:
        self._file = file
        self.start = file.read(trace.START_CHARACTERS)
        self._characters = 0
        self.number = 0

    def lines(self) -> Iterator[str]:
        start = io.StringIO(self.start + self._file.readline(MAX_LINE_CHARACTERS + 1))
        for source in (start, self._file):
            while line := source.readline(MAX_LINE_CHARACTERS + 1):
                self.number += 1
                if len(line) > MAX_LINE_CHARACTERS:
                    raise InputError(f"longer than the limit of {MAX_LINE_CHARACTERS} characters")
                self._counted(line)
                line = _COLOUR.sub("", line) if "\x1b" in line else line
                yield line if line.isascii() else line.translate(_BOX)

    def rest(self) -> Iterator[str]:
        while text := self._file.read(2**16):
            yield self._counted(text)

    def _counted(self, text: str) -> str:
        self._characters += len(text)
        if self._characters > MAX_FILE_BYTES:  # a pipe has no size to check beforehand
            raise InputError(f"past the limit of {MAX_FILE_BYTES // 2**20} MiB")
        return text


class _Calls:
    """ROCm can log one call as a command, in a trace and in a profile. These do not add up."""

    def __init__(self) -> None:
        self._shapes: dict[Shape, int] = {}
        self._views: dict[str, Counter[Shape]] = {"trace": Counter(), "profile": Counter()}

    def __bool__(self) -> bool:
        return bool(self._shapes)

    def add(self, shapes: Iterable[Shape], view: str = "") -> None:
        for shape in shapes:
            key = shape if shape.count == 1 else replace(shape, count=1)
            self._shapes[key] = self._shapes.get(key, 0) + (0 if view else shape.count)
            if view:
                self._views[view][key] += shape.count
            if len(self._shapes) > MAX_SHAPES:
                raise InputError(f"more than the limit of {MAX_SHAPES} distinct shapes")

    def counted(self) -> Iterator[Shape]:
        for shape, count in self._shapes.items():
            most = max(count, *(view[shape] for view in self._views.values()))
            yield replace(shape, count=most, from_file=True)


def read_shapes(path: Path) -> list[Shape]:
    """The file's distinct shapes in order of first appearance, each with its number of calls."""
    with open_text(path, MAX_FILE_BYTES) as file:
        text, calls = _Text(file), _Calls()
        try:
            if trace.is_trace(text.start):
                calls.add(trace.read_trace(text.start, text.rest()))
            else:
                calls = _read_lines(text)
        except InputError as error:
            where = f", line {text.number}" if text.number else ""
            raise InputError(f"{path}{where}: {error}") from None
    if not calls:
        raise InputError(
            f"no shapes in {path}: expected rows under a header with M, N and K, lines with m=, n="
            " and k=, a torch.profiler trace with matrix products, or a log of cuBLASLt, hipBLASLt,"
            " rocBLAS, oneDNN, Inductor or TunableOp"
        )
    shapes = list(map(flag_unrunnable, calls.counted()))
    if unrunnable := [shape for shape in shapes if shape.unsupported]:
        first = unrunnable[0]
        warnings.warn(
            f"{len(unrunnable)} of the {counted(len(shapes), 'shape')} in {path} cannot run,"
            f" such as {first.m}x{first.n}x{first.k}: {first.unsupported!r}",
            stacklevel=1,
        )
    return shapes


def _read_lines(text: _Text) -> _Calls:
    """A file is a table if a header comes before any logged call. Logs may be of mixed kinds.

    A program's own "m=1 n=2 k=3" counts only in a file with nothing else, which it would repeat.
    """
    calls, own = _Calls(), _Calls()
    inductor, benchdnn = InductorLog(), onednn.Benchdnn()
    lines, header_chances = text.lines(), HEADER_LINES
    near_miss = own_fault = None
    for first in lines:
        line = _with_continuations(first, lines)
        lowered = line.lower()
        if shapes := cublaslt.read_line(lowered) or rocm_bench.read_trace(lowered):
            calls.add(shapes, "trace" if "rocblas" in lowered else "")
        elif shapes := (
            rocm_bench.read_line(lowered)
            or tunableop.read_line(lowered)
            or onednn.read_verbose(lowered)
            or inductor.read_line(lowered)
            or benchdnn.read_line(lowered)
        ):
            calls.add(shapes)
        elif key_values.is_from_a_library(lowered) and (
            shapes := key_values.read_line(line, lowered)
        ):
            calls.add(shapes, "" if "[aiter]" in lowered else "profile")
        elif not calls and not inductor.has_begun:
            if header_chances and line.strip():
                header_chances -= 1
                if header := find_header(first):
                    calls.add(read_tables(header, lines))
                    return calls
                if not near_miss and (cause := why_no_header(line)):
                    near_miss = text.number, cause
            try:
                own.add(() if own_fault else key_values.read_line(line, lowered))
            except InputError as error:
                own_fault = text.number, str(error)
    calls.add(inductor.finish())
    if not calls and (fault := own_fault or (not own and near_miss)):
        text.number, cause = fault
        raise InputError(cause)
    return calls or own


def _with_continuations(line: str, lines: Iterator[str]) -> str:
    """A command that a script spreads over several lines, joined."""
    while line.endswith("\\\n") and "-" in line and len(line) <= MAX_LINE_CHARACTERS:
        line = line[:-2] + next(lines, "")
    return line
