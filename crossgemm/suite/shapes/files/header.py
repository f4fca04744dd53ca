"""Finding a table's header, and what each of its columns holds."""

import csv
import re
import warnings
from dataclasses import dataclass
from functools import cached_property, lru_cache

from crossgemm.suite.shapes.files import printed
from crossgemm.suite.shapes.files.record import (
    FIELDS,
    GEMM_SIZES,
    MOE_SIZES,
    TRANSPOSES,
    is_column_major,
    listed_fields,
)
from crossgemm.suite.shapes.text import quote

MAX_HEADER_CHARACTERS = 2**14
LIST = "list"  # the field of a column that holds several sizes
_VALUE = re.compile(r"[0-9]+|\([0-9][0-9, x]*\)")
_MARKDOWN = re.compile(r"^(\*\*?|`)(.+)\1$")
_NOTE = re.compile(r"\(([^()]*)\)$|\[([^\[\]]*)\]")
# What a size is never counted in: "B (GB/s)" is no batch, and "M (thousands)" is not M.
_UNIT = re.compile(
    r"\b([kmgt]i?b|gbps|bytes?|[mnuµμ]?s(ec)?|[gt]?flops?|m?j|thousands?|1000|k)\b|%"
)


@dataclass(frozen=True)
class Header:
    delimiter: str
    headings: tuple[str, ...]
    fields: tuple[str, ...]  # for each column; empty where it is not read
    places: tuple[printed.Cell, ...] = ()  # of the headings, where spaces part them

    @cached_property
    def listed(self) -> tuple[str, ...]:
        return listed_fields(self.headings[self.fields.index(LIST)]) if LIST in self.fields else ()

    @cached_property
    def known(self) -> frozenset[str]:
        return frozenset((*self.fields, *self.listed))

    @cached_property
    def size_columns(self) -> list[int]:
        sizes = (LIST, *GEMM_SIZES) if self.known.issuperset(GEMM_SIZES) else MOE_SIZES
        return [column for column, field in enumerate(self.fields) if field in sizes]

    @property
    def has_shapes(self) -> bool:
        return self.known >= {*GEMM_SIZES} or self.known >= {*MOE_SIZES, "experts", "top_k"}

    def warn(self) -> None:
        columns = zip(self.headings, self.fields, strict=True)
        if ignored := [heading for heading, field in columns if heading and not field]:
            warnings.warn(f"ignoring the columns {quote(ignored)}", stacklevel=1)
        if self.known & TRANSPOSES:
            terms = "BLAS's column-major" if is_column_major(self.known) else "torch's row-major"
            warnings.warn(f"reading M, N, K and the transposes in {terms} terms", stacklevel=1)


@lru_cache(maxsize=256)  # joined tables repeat their headers and preambles
def find_header(line: str) -> Header | None:
    """The header, if this line has columns M, N and K."""
    if len(line) > MAX_HEADER_CHARACTERS:
        return None
    for delimiter in ",\t;|":
        try:
            cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
        except csv.Error:
            continue
        if len(cells) > 1 and (header := as_header(delimiter, list(map(bare, cells)))):
            return header
    places = printed.cut_header(line, _field)
    header = as_header(" ", [place.text for place in places], places)
    # Cut at spaces, a title such as "Shapes by M, N and K" would pass for a header.
    is_prose = any(place.text.endswith(",") for place in places)
    return header if header and not is_prose and (header.fields[0] or "  " in line) else None


def as_header(
    delimiter: str, cells: list[str], places: tuple[printed.Cell, ...] = ()
) -> Header | None:
    if any(map(_VALUE.fullmatch, cells)) or any(
        cell.count("(") != cell.count(")") for cell in cells
    ):
        return None
    header = Header(delimiter, tuple(cells), tuple(map(_field, cells)), places)
    if header.fields.count(LIST) > 1 or (LIST in header.fields and "m" in header.fields):
        fields = list(header.fields)  # such as a tile's size, beside the problem's
        keep = -1 if "m" in fields else fields.index(LIST)
        fields = ["" if one == LIST and at != keep else one for at, one in enumerate(fields)]
        header = Header(delimiter, header.headings, tuple(fields), places)
    return header if header.has_shapes else None


def why_no_header(line: str) -> str:
    """What is wrong with a line that seems to start a table; nothing for any other line."""
    cells = re.findall(r'[^\s,;|"]+(?: \(\w+\))?', line)
    missing = set(GEMM_SIZES) - set(map(_field, cells))
    if len(missing) == 1:
        return f"the header has no column {missing.pop().upper()}"
    has_product = re.search(r"\b[0-9]+ ?[x×] ?[0-9]+ ?[x×] ?[0-9]+\b", line)
    if (has_product or sum(map(str.isdigit, cells)) >= 3) and len(cells) <= 10:
        return "sizes with no header above them; add one that says which are M, N and K"
    return ""


def bare(cell: str) -> str:
    cell = cell.strip().strip("\ufeff\u200b\0")
    return _MARKDOWN.sub(r"\2", cell) if cell.endswith(("*", "`")) else cell


def _field(heading: str) -> str:
    """Notes and marks are passed over: "M (tokens)", "# M" and "[0]:M" are M."""
    heading = heading.lower()
    if len(heading) > 200:
        return ""
    if listed_fields(heading) and not re.search("tile|block|warp|cluster|cta|inst", heading):
        return LIST
    if any(_UNIT.search("".join(note)) for note in _NOTE.findall(heading)):
        return ""
    return FIELDS.get("_".join(re.findall(r"[^\W_]+|[*/×%]", _NOTE.sub("", heading))), "")
