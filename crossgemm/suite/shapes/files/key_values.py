"""Lines that name their sizes, as in "m=16, n=32, k=64" or "{M: 16, N: 32, K: 64}"."""

import re
from dataclasses import replace
from functools import lru_cache

from crossgemm.errors import InputError
from crossgemm.suite.shapes.files.blas import REMEMBERED_CALLS
from crossgemm.suite.shapes.files.record import (
    FIELDS,
    GEMM_SIZES,
    Record,
    listed_fields,
    listed_values,
    shapes_of,
)
from crossgemm.suite.shapes.shape import Shape
from crossgemm.suite.shapes.text import quote

_NAMES_A_SIZE = re.compile(
    r"""[mnk](?<![a-z]{2})(?<!top_k)(?:_size|_dim)?\)?["']? ?[=:]|x[mnk] ?[=:]"""
)
# A value is not consumed, as it may be the next key: "shape: m=16". A number keeps its commas.
_PAIR = re.compile(
    r"""(?<![\w.])(\w++)["']? ?[=:]"""
    r"""(?=\s*+["']?((?:[0-9]++,(?=[0-9]))*+[^\s,;=|()\[\]{}"']++)(?!=))"""
)
_QUOTED_NAME = re.compile(r"""\b(?:name|layer|label)["']? ?[=:] ?(["'])(.{1,200}?)\1""")
_LIST = re.compile(
    r"(\(?\b[bmnk](?: ?[,x×] ?[bmnk]){2,3}\)?) ?[=:] ?"
    r"(\([0-9, x×]+\)|[0-9]+(?:(?:, ?|[x×])[0-9]+)+)",
    re.IGNORECASE,
)
_NAMES_A_LIST = re.compile(r"[,x×] ?[mnk]\)? ?[=:] ?\(?[0-9]+ ?[,x×] ?[0-9]")
_NAMES_A_TILE = re.compile("tile|block|warp|cluster|cta")
_TILE = re.compile(
    rf"\b(?:{_NAMES_A_TILE.pattern})s?(?: ?(?:size|shape)s?)?(?:\W{{1,3}}[mnk] ?[=:] ?[0-9]+)+",
    re.IGNORECASE,
)
# AITER says which of its tables it looked in, and so the format.
_AITER_TABLES = {"a8w8_blockscale": "fp8-block", "a4w4": "mxfp4"}


def is_from_a_library(lowered: str) -> bool:
    """A rocBLAS or hipBLASLt profile, or AITER's log, rather than a program's own output."""
    return "call_count" in lowered or "[aiter]" in lowered


def read_line(line: str, lowered: str) -> list[Shape]:
    if not _NAMES_A_SIZE.search(lowered) or lowered.lstrip().startswith("#"):
        return []
    return _remembered(line) if len(line) < 1000 else _read(line)


def _read(line: str) -> list[Shape]:
    lowered = line.lower()
    pairs: list[tuple[str, str]] = []
    line = _TILE.sub(" ", line) if _NAMES_A_TILE.search(lowered) else line
    listed = _LIST.search(line) if _NAMES_A_LIST.search(lowered) else None
    if listed and (fields := listed_fields(listed[1].replace(" ", ""))):
        pairs, line = listed_values(fields, listed[2]), line.replace(listed[0], " ")
    if name := _QUOTED_NAME.search(line):  # which may hold spaces
        pairs.append(("name", name[2]))
    pairs += [pair for pair in _PAIR.findall(line) if pair[0].lower() in FIELDS]
    shapes = _shapes(tuple(pairs))
    for table, workload in _AITER_TABLES.items() if "[aiter]" in lowered else ():
        if table in lowered:
            return [replace(shape, workload=workload) for shape in shapes]
    return list(shapes)


_remembered = lru_cache(REMEMBERED_CALLS)(_read)


@lru_cache(REMEMBERED_CALLS)
def _shapes(pairs: tuple[tuple[str, str], ...]) -> tuple[Shape, ...]:
    values = [(FIELDS[key.lower()], value.rstrip(".:")) for key, value in pairs]
    if not {field for field, _ in values}.issuperset(GEMM_SIZES):
        return ()
    record: Record = {}
    for field, value in values:
        if record.setdefault(field, value) != value and field != "name":
            raise InputError(f"{field} is given twice: {quote(record[field])} and {quote(value)}")
    return shapes_of(tuple(record.items()), frozenset(record))
