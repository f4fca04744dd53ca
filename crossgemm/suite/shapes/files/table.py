"""The rows under a header, and what else stands among them: notes, totals and other tables."""

import csv
import itertools
import re
import warnings
from collections.abc import Generator, Iterable, Iterator
from operator import add

from crossgemm.errors import InputError
from crossgemm.suite.shapes.files import printed
from crossgemm.suite.shapes.files.header import LIST, Header, as_header, bare, find_header
from crossgemm.suite.shapes.files.record import Record, listed_values, shapes_of
from crossgemm.suite.shapes.shape import Shape
from crossgemm.suite.shapes.text import quote
from crossgemm.wording import counted

MAX_SKIPPED_ROWS = 100  # in a row
MAX_WARNINGS = 5

_END = "\udfff"  # a lone surrogate, which decoding never yields
_NUMBER = re.compile(r"[(\[]?\s*[-+]?[0-9]")
_SPREADSHEET_ERROR = re.compile(r"#(N/A|#+|[A-Z/0]+[!?])")
_TOTALS = ("total", "totals", "subtotal", "grand total")
_STATISTICS = ("sum", "average", "avg", "mean", "geomean")  # which may name a layer too


def read_tables(first: Header, lines: Iterable[str]) -> Iterator[Shape]:
    """Tables may be joined end to end, each with its own header."""
    reader = _Reader(lines)
    header: Header | None = first
    first.warn()
    while header:
        following = yield from reader.rows(header)
        if following and following != header:
            following.warn()
        header = following
    if reader.skipped > MAX_WARNINGS:
        warnings.warn(f"skipped {reader.skipped} rows in all", stacklevel=1)


class _Reader:
    def __init__(self, lines: Iterable[str]) -> None:
        self._lines = iter(lines)
        self._line = self._note = ""
        self.skipped = 0

    def rows(self, header: Header) -> Generator[Shape, None, Header | None]:
        """Up to the next header, which it returns."""
        totals = _Totals()
        notes = 0  # since the last shape
        after_gap = False
        heading: list[str] = []  # the last note, if it may head a table of something else
        for cells in self._cells(header.delimiter):
            filled = [cell for cell in cells if cell.strip("-:=+")]  # a rule is as good as blank
            if not filled:
                after_gap = True
                continue
            is_row = _has_sizes(header, cells)
            if not is_row and (following := self._header(header, cells)):
                return following
            if _is_comment(filled[0], header.fields[0]):
                if is_row and filled[0].lstrip("#/")[:1].isalpha():  # which may be a name
                    self._skip(filled, notes)
                continue
            if is_row and len(heading) > 1 and self._fits_under(heading, header, filled):
                warnings.warn(f"skipping the table under {quote(heading)}", stacklevel=1)
                return next(filter(None, map(find_header, self._lines)), None)
            if is_row and (shapes := self._shapes(header, cells, filled[0], totals)):
                notes, after_gap, heading = 0, False, []
                yield from shapes
                continue
            heading = self._heading(header, filled, after_gap or notes > 0) if totals.rows else []
            notes += 1
            self._skip(filled, notes)
        return None

    def _heading(self, header: Header, filled: list[str], stands_apart: bool) -> list[str]:
        if any(map(_NUMBER.match, filled)):
            return []
        self._note = self._line
        if not stands_apart and len(filled) == len(header.fields) > 2:
            raise InputError(f"{quote(filled)} has no sizes, and is no header with M, N and K")
        return filled

    def _fits_under(self, heading: list[str], header: Header, filled: list[str]) -> bool:
        """A printed table may have an index, or spaces in its headings."""
        if len(filled) == len(heading) or not header.places:
            return len(filled) == len(heading)
        return "  " in self._note.strip()

    def _shapes(
        self, header: Header, cells: list[str], first: str, totals: "_Totals"
    ) -> tuple[Shape, ...]:
        word = first.lower().rstrip(":")
        if word in _TOTALS:
            return ()
        try:
            record = self._record(header, cells)
            shapes = shapes_of(tuple(record.items()), header.known, header.delimiter)
        except InputError:
            if word in _STATISTICS:
                return ()
            raise
        if not shapes or (
            word in _STATISTICS and (record.get("name") != first or shapes[0] in totals)
        ):
            return ()
        totals.add(shapes[0])
        return shapes

    def _cells(self, delimiter: str) -> Iterator[list[str]]:
        if delimiter == " ":
            yield from ([cell.text for cell in printed.cut(line)] for line in self._remembered())
            return
        try:
            # A quote that is never closed would swallow the rows after it, and the end mark too.
            marked = itertools.chain(self._remembered(), [_END])
            for cells in csv.reader(marked, delimiter=delimiter, skipinitialspace=True):
                if cells == [_END]:
                    return
                if cells and cells[-1].endswith(_END):
                    raise InputError("a quote is left open")
                yield list(map(bare, cells))
        except csv.Error as error:
            raise InputError(f"{error}; is a quote left open?") from None

    def _remembered(self) -> Iterator[str]:
        for line in self._lines:
            self._line = line
            yield line

    def _header(self, current: Header, cells: list[str]) -> Header | None:
        same = current.delimiter != " " and as_header(current.delimiter, cells)
        found = same or find_header(self._line)
        is_commented = self._line.lstrip().startswith("#") and not same
        return found if found and not is_commented else None

    def _record(self, header: Header, cells: list[str]) -> Record:
        """The row's non-empty cells by field."""
        if header.delimiter in ", ":
            _check_no_split_number(cells, header)
        if header.places:
            cells = printed.cells_under(header.places, header.fields, self._line)
        if any(cells[len(header.fields) :]):
            raise InputError(
                f"{len(cells)} cells under {counted(len(header.fields), 'heading')};"
                f" quote any cell that holds {quote(header.delimiter)}"
            )
        values = [pair for pair in zip(header.fields, cells, strict=False) if pair[0] and pair[1]]
        if header.listed:
            values += listed_values(header.listed, dict(values).get(LIST, ""))
        record: Record = {}
        for field, cell in values:
            if record.setdefault(field, cell) != cell and field not in ("name", "lda", ""):
                raise InputError(f"two columns give {field}: {quote([record[field], cell])}")
        if "lda" in record:  # only its presence matters, and rows that differ in it are equal
            del record["lda"]
        return record

    def _skip(self, filled: list[str], notes: int) -> None:
        if set("".join(filled)) == {"."}:
            raise InputError("rows were left out here; print the whole table, as to_string() does")
        if notes > MAX_SKIPPED_ROWS:
            raise InputError(f"more than {MAX_SKIPPED_ROWS} rows under the header are no shapes")
        self.skipped += 1
        if self.skipped <= MAX_WARNINGS:
            warnings.warn(f"skipping the row {quote(filled)}, which is no shape", stacklevel=1)


class _Totals:
    """A row named "sum" or "mean" is a layer, unless it is that of the rows above."""

    def __init__(self) -> None:
        self.rows = 0
        self._sums: tuple[int, ...] = (0, 0, 0)
        self._last = (0, 0, 0)

    def add(self, shape: Shape) -> None:
        self.rows += 1
        self._last = shape.m, shape.n, shape.k
        self._sums = tuple(map(add, self._sums, self._last))

    def __contains__(self, shape: Shape) -> bool:
        sizes = shape.m, shape.n, shape.k
        if self.rows < 2 or sizes == self._last:
            return False
        means = (total / self.rows for total in self._sums)
        return sizes == self._sums or all(abs(a - b) < 1 for a, b in zip(sizes, means, strict=True))


def _has_sizes(header: Header, cells: list[str]) -> bool:
    """Whether a row is meant as a shape, even a faulty one, and is not a note."""
    if header.places:  # an index, a blank or a name with spaces moves the cells
        if header.listed:
            return any(len(re.findall("[0-9]+", cell)) > 2 and "." not in cell for cell in cells)
        kinds = "".join(["n" if _NUMBER.match(cell) else "w" for cell in cells])
        return "nnn" in kinds or ("nn" in kinds and len(cells) <= len(header.fields) + 1)
    sizes = [cells[column] for column in header.size_columns if column < len(cells)]
    numbers = sum(1 for cell in sizes if _NUMBER.match(cell))
    if numbers == len(header.size_columns):
        return True
    is_lone = sum(map(bool, cells)) == 1  # such as "3 rows"
    is_error = any(map(_SPREADSHEET_ERROR.fullmatch, sizes))
    return is_error or (numbers > 0 and not (is_lone and " " in "".join(sizes)))


def _is_comment(cell: str, field: str) -> bool:
    """A name such as "#1" is no comment, nor is a spreadsheet's #DIV/0!."""
    if not cell.startswith(("#", "//")) or (_SPREADSHEET_ERROR.fullmatch(cell) and cell[1] != "#"):
        return False
    return not (cell[1:2].isdigit() and field not in ("m", "n", "k", "batch", "b", LIST))


def _check_no_split_number(cells: list[str], header: Header) -> None:
    for column, cell in enumerate(cells[1 : len(header.fields) + 1]):
        if cell[:1] != "0" or len(cell) != 3 or header.fields[column] in ("", "name"):
            continue
        if re.fullmatch("[0-9]{4,6}", cells[column] + cell):
            raise InputError(
                f"{quote(cell)} looks like the end of {cells[column]}{header.delimiter}{cell};"
                " write sizes with digits alone"
            )
