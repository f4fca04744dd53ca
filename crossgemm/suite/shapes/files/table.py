"""Tables with a header row: CSV, TSV and their kin."""

import csv
import itertools
import re
import warnings
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import lru_cache

from crossgemm.errors import InputError
from crossgemm.specs import LAYOUTS
from crossgemm.suite.shapes.files.blas import REMEMBERED_CALLS, column_major_shape, is_transposed
from crossgemm.suite.shapes.files.dtypes import describe_types, known_dtype
from crossgemm.suite.shapes.files.sizes import spreadsheet_size
from crossgemm.suite.shapes.shape import Shape
from crossgemm.suite.shapes.text import quote

MAX_SKIPPED_ROWS = 100

_HEADINGS = {
    "m": "size_m m_size dim_m m_dim",
    "n": "size_n n_size dim_n n_dim",
    "k": "size_k k_size dim_k k_dim",
    "batch": "b batches batch_count batchcount batch_size batchsize",
    "count": "counts calls call_count num_calls occurrences",
    "name": "layer layer_name label",
    "dtype": "dtypes data_type datatype precision in_dtype input_dtype",
    "type": "",
    "a_type": "a_dtype dtype_a q_dtype_a",
    "b_type": "b_dtype dtype_b q_dtype_w w_dtype weight_dtype",
    "d_type": "out_dtype outdtype output_dtype",
    "layout": "",
    "transa": "trans_a transpose_a transposea",
    "transb": "trans_b transpose_b transposeb",
    "lda": "",
    "workload": "",
    "unsupported": "",
}
_FIELDS = {name: field for field, names in _HEADINGS.items() for name in (field, *names.split())}
_DELIMITERS = ",\t;| "
_END = "\udfff"  # a lone surrogate, which decoding never yields
_TRUTH = {"0": "n", "false": "n", "no": "n", "1": "t", "true": "t", "yes": "t"}
_TOTALS = ("total", "totals", "subtotal", "grand total", "sum", "average", "mean")


@dataclass(frozen=True)
class Header:
    delimiter: str
    headings: tuple[str, ...]
    fields: tuple[str, ...]  # for each column; empty where it is not read


def find_header(line: str) -> Header | None:
    """The header, if this line has columns M, N and K."""
    for delimiter in _DELIMITERS:
        try:
            cells = next(_cells([line], delimiter), [])
        except InputError:
            continue
        header = _as_header(delimiter, cells)
        # Cut at spaces, a title such as "Shapes by M, N and K" would pass for a header.
        if header and (delimiter != " " or _is_plain_header(header)):
            return header
    return None


def why_no_header(line: str) -> str:
    """What is wrong with a line that seems to start a table; nothing for any other line."""
    cells = re.findall(r"[^\s,;|\"]+", line)
    missing = {"m", "n", "k"} - set(map(_field, cells))
    if len(missing) == 1:
        return f"the header has no column {missing.pop().upper()}"
    if sum(map(str.isdigit, cells)) >= 3 and len(cells) <= 10:
        return "sizes with no header above them; add one that says which are M, N and K"
    return ""


def read_rows(header: Header, lines: Iterable[str]) -> Iterator[Shape]:
    _warn_of_columns(header)
    skipped = 0
    for cells in _cells(lines, header.delimiter):
        filled = [cell for cell in cells if cell.strip("-:=")]  # a rule is as good as blank
        if not filled or _is_comment(cells[0], header.fields[0]):
            continue
        if repeated := _as_header(header.delimiter, cells):  # tables that were joined end to end
            header = repeated
            continue
        row = _row(header, cells)
        if row.keys() & {"m", "n", "k"} and not _is_note_or_total(filled):
            yield _shape(tuple(row.items()), header)
            continue
        skipped += 1
        if skipped > MAX_SKIPPED_ROWS:
            raise InputError(f"more than {MAX_SKIPPED_ROWS} rows under the header are no shapes")
        warnings.warn(f"skipping the row {quote(filled)}, which is no shape", stacklevel=1)


def _as_header(delimiter: str, cells: list[str]) -> Header | None:
    if any(map(str.isdigit, cells)):
        return None
    fields = tuple(map(_field, cells))
    is_header = {"m", "n", "k"} <= set(fields)
    return Header(delimiter, tuple(cells), fields) if is_header else None


def _is_plain_header(header: Header) -> bool:
    return all(map(str.isidentifier, header.headings)) and bool(header.fields[0])


def _cells(lines: Iterable[str], delimiter: str) -> Iterator[list[str]]:
    if delimiter == " ":
        lines = (" ".join(line.split()) for line in lines)
    try:
        # A quote that is never closed would swallow the rows after it, and the end mark with them.
        marked = itertools.chain(lines, [_END])
        for cells in csv.reader(marked, delimiter=delimiter, skipinitialspace=True):
            if cells == [_END]:
                return
            if cells and cells[-1].endswith(_END):
                raise InputError("a quote is left open")
            yield [cell.strip().strip("\ufeff\u200b") for cell in cells]
    except csv.Error as error:
        raise InputError(f"{error}; is a quote left open?") from None


def _field(heading: str) -> str:
    # "M (tokens)" and "# M" are M.
    bare = re.sub(r"\([^()]*\)$|\[[^\[\]]*\]", "", heading.lower())
    return _FIELDS.get("_".join(re.findall(r"[^\W_]+|[*/×%]", bare)), "")


def _warn_of_columns(header: Header) -> None:
    columns = zip(header.headings, header.fields, strict=True)
    if ignored := [heading for heading, field in columns if heading and not field]:
        warnings.warn(f"ignoring the columns {quote(ignored)}", stacklevel=1)
    if {"transa", "transb"} & set(header.fields):
        terms = "BLAS's column-major" if "lda" in header.fields else "torch's row-major"
        warnings.warn(f"reading M, N, K, transA and transB in {terms} terms", stacklevel=1)


def _row(header: Header, cells: list[str]) -> dict[str, str]:
    """The row's non-empty cells by field."""
    if any(cells[len(header.fields) :]):
        raise InputError(
            f"{len(cells)} cells under {len(header.fields)} headings;"
            f" quote any cell that holds {quote(header.delimiter)}"
        )
    row: dict[str, str] = {}
    for field, cell in zip(header.fields, cells, strict=False):
        if field and cell and row.setdefault(field, cell) != cell and field != "name":
            raise InputError(f"two columns give {field}: {quote(row[field])} and {quote(cell)}")
    return row


def _is_note_or_total(filled: list[str]) -> bool:
    first = filled[0]
    return (len(filled) == 1 and not first[0].isdigit()) or first.lower().rstrip(":") in _TOTALS


def _is_comment(cell: str, field: str) -> bool:
    """A name such as "#1" is no comment, nor is a spreadsheet's #DIV/0!."""
    if not cell.startswith("#"):
        return False
    return not cell[1:2].strip() or (cell[1].isdigit() and field in ("m", "n", "k", "batch"))


@lru_cache(REMEMBERED_CALLS)
def _shape(cells: tuple[tuple[str, str], ...], header: Header) -> Shape:
    row = dict(cells)
    for field in ("m", "n", "k"):
        if field not in row:
            raise InputError(f"{field.upper()} is empty")
    m, n, k, batch, count = (
        spreadsheet_size(row.get(field.lower(), "1"), field, header.delimiter)
        for field in ("M", "N", "K", "batch", "count")
    )
    # A column headed "type" may as well hold "prefill".
    a, _, b = (row.get("dtype") or known_dtype(row.get("type", ""))).partition("*")
    a, b, out = row.get("a_type", a), row.get("b_type", b), row.get("d_type", "")
    a_transposed, b_transposed = (
        is_transposed(_TRUTH.get(row.get(field, "n").lower(), row.get(field, "n")), field)
        for field in ("transa", "transb")
    )
    has_transposes = "transa" in header.fields or "transb" in header.fields
    if has_transposes and "lda" in header.fields:  # what the ROCm bench tools print
        shape = column_major_shape((m, n, k), (a_transposed, b_transposed), (a, b, out), batch)
    else:
        layout = ("m" if a_transposed else "k") + ("k" if b_transposed else "n")
        workload, dtype = describe_types(a, b, out)
        layout = layout if has_transposes else "kk"
        shape = Shape(m, n, k, batch, layout, workload=workload, dtype=dtype)
    return replace(
        shape,
        layout=_layout(row["layout"]) if "layout" in row else shape.layout,
        name=row.get("name", ""),
        count=count,
        workload=row.get("workload", shape.workload).lower(),
        unsupported=row.get("unsupported", ""),
    )


def _layout(text: str) -> str:
    # NN and TT mean the same in row-major and column-major terms. NT and TN do not.
    layout = {"nn": "kn", "tt": "mk"}.get(text.lower(), text.lower())
    if layout in ("nt", "tn"):
        raise InputError(
            f"layout {quote(text)} is ambiguous, as BLAS and torch read it in opposite ways;"
            " write kk for x @ W.T, or mn for A.T @ B"
        )
    if layout not in LAYOUTS:
        raise InputError(f"layout must be one of {', '.join(LAYOUTS)}, not {quote(text)}")
    return layout
