"""Tables with a header row: CSV, TSV and their kin."""

import csv
import re
import warnings
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from crossgemm.errors import InputError
from crossgemm.specs import LAYOUTS
from crossgemm.suite.shapes.files.blas import column_major_shape, is_transposed, plain_size
from crossgemm.suite.shapes.files.dtypes import describe_types, known_dtype
from crossgemm.suite.shapes.shape import Shape
from crossgemm.suite.shapes.text import quote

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
_TRUTH = {"0": "n", "false": "n", "no": "n", "1": "t", "true": "t", "yes": "t"}
_GROUPED = re.compile(r"[1-9][0-9]{0,2}([,.\s_'\u2019])[0-9]{3}(?:\1[0-9]{3})*")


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


def read_rows(header: Header, lines: Iterable[str]) -> Iterator[Shape]:
    _warn_of_columns(header)
    for cells in _cells(lines, header.delimiter):
        if repeated := _as_header(header.delimiter, cells):  # tables that were joined end to end
            header = repeated
        elif row := _row(header, cells):
            yield _shape(row, header)


def _as_header(delimiter: str, cells: list[str]) -> Header | None:
    if any(cell.isdigit() for cell in cells):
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
        for cells in csv.reader(lines, delimiter=delimiter, skipinitialspace=True):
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
    """The row's non-empty cells by field; nothing for a blank row, a rule or a comment."""
    filled = [cell for cell in cells if cell.strip("-:=")]
    if not filled or (filled[0].startswith("#") and header.fields[0] != "name"):
        return {}
    if any(cells[len(header.fields) :]):
        raise InputError(
            f"{len(cells)} cells under {len(header.fields)} headings;"
            f" quote any cell that holds {quote(header.delimiter)}"
        )
    row: dict[str, str] = {}
    for field, cell in zip(header.fields, cells, strict=False):
        if field and cell and row.setdefault(field, cell) != cell and field != "name":
            raise InputError(f"two columns give {field}: {quote(row[field])} and {quote(cell)}")
    is_note = len(filled) == 1 and not filled[0][0].isdigit()
    if is_note or not row.keys() & {"m", "n", "k"}:
        warnings.warn(f"skipping the row {quote(filled)}, which has no sizes", stacklevel=1)
        return {}
    return row


def _shape(row: dict[str, str], header: Header) -> Shape:
    for field in ("m", "n", "k"):
        if field not in row:
            raise InputError(f"{field.upper()} is empty")
    m, n, k, batch, count = (
        _number(row.get(field.lower(), "1"), field, header.delimiter)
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


def _number(text: str, what: str, delimiter: str) -> int:
    """A whole number as spreadsheets write it: 4096, 4096.0, 4,096 or 4 096."""
    if grouped := _GROUPED.fullmatch(text):
        mark = grouped[1]
        # Semicolons come with decimal commas. A lone decimal mark may still be meant to group.
        groups = mark == ("." if delimiter == ";" else ",") and not text.endswith(".000")
        if mark in ".," and text.count(mark) == 1 and not groups:
            raise InputError(f"{what} is {quote(text)}, which is ambiguous; write digits alone")
        text = text.replace(mark, "")
    whole = re.fullmatch(r"\+?([0-9]+)(?:[.,]0*)?", text)
    return plain_size(whole[1] if whole else text, what)
