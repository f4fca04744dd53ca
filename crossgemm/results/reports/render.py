"""Tables and short documents in every output format. Whatever a cell holds, it stays text."""

import csv
import io
import math
import re
import textwrap
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import pandas as pd
from tabulate import DataRow, TableFormat, tabulate

from crossgemm.errors import InputError
from crossgemm.results.codec import encode

FORMATS = ("table", "markdown", "latex", "csv", "json")
TERMINAL_COLUMNS = 120

# Control codes, direction overrides and lone surrogates: all could garble a terminal or a file.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
# An underscore inside a word means nothing to Markdown, so split_k stays readable.
_MARKDOWN_MARKUP = re.compile(r"[\\`*\[\]<>|&~#$]|(?<![^\W_])_|_(?![^\W_])")
_MARKDOWN_LIST_MARKER = re.compile(r"^(\d*)([-+.)])(?=[\s-]|$)")
_LATEX = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    # After a row's closing \\, a bracket or a star would be read as its argument.
    | {character: f"{{{character}}}" for character in "[]*"}
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "×": r"$\times$",
        "±": r"$\pm$",
        "µ": r"$\mu$",
        "≤": r"$\le$",
        "≥": r"$\ge$",
        "−": "$-$",
        "‖": r"$\|$",
        "†": r"\dag{}",
    }
)
_FIGURE = re.compile(r"(† ?)?[-+]?\d[\d.,]*(e[-+]?\d+)?[%×]?( ±[\d.]+%)?")
_TABULATE_STYLES = {"table": "simple", "markdown": "pipe", "latex": "latex_raw"}


@dataclass(frozen=True)
class Heading:
    text: str
    level: int = 1


# A string is a paragraph, and a list of strings is a bulleted list.
Block = Heading | str | list[str] | pd.DataFrame


def check_format(format: str) -> None:
    if format not in FORMATS:
        raise InputError(f"unknown format {format!r}; choose from {', '.join(FORMATS)}")


def render_table(frame: pd.DataFrame, format: str) -> str:
    """The frame's columns, without its index or a final newline. A missing value is left empty."""
    check_format(format)
    if format == "json":
        return render_json(frame.to_dict("records"))
    headers = [str(column) for column in frame.columns]
    rows = frame.to_numpy(dtype=object).tolist()
    if format == "csv":
        return _csv([headers, *rows])
    cells = [[_cell_text(value) for value in row] for row in rows] or [[""] * len(headers)]
    return tabulate(
        [[escape(cell, format) for cell in row] for row in cells],
        [escape(header, format) for header in headers],
        tablefmt=_TABULATE_STYLES[format],
        colalign=[_alignment(column) for column in zip(*cells, strict=True)],
        disable_numparse=True,
    )


def text_table(lines: list[dict[str, str]]) -> pd.DataFrame:
    """A frame of these lines, without the columns that are empty throughout."""
    columns = dict.fromkeys(column for line in lines for column in line)
    used = [column for column in columns if any(line.get(column) for line in lines)]
    return pd.DataFrame(lines, columns=used)


def render_document(blocks: Iterable[Block], format: str) -> str:
    """Headings, paragraphs, lists and tables, as `table`, `markdown` or `latex`."""
    return "\n\n".join(_render_block(block, format) for block in blocks)


def render_screen(blocks: Iterable[Block], columns: int) -> str:
    """A document for a terminal, with no rule or blank line that it can do without."""
    parts = []
    for block in blocks:
        if isinstance(block, Heading):
            parts += ["", _wrap(escape(block.text, "table"), "table", columns=columns)]
        elif isinstance(block, pd.DataFrame):
            parts.append(_narrow_table(block, columns))
        else:
            texts = [block] if isinstance(block, str) else block
            parts += [_wrap(escape(text, "table"), "table", columns=columns) for text in texts]
    return "\n".join(parts).strip()


def _narrow_table(frame: pd.DataFrame, columns: int) -> str:
    # The header goes in as a row, since tabulate makes a header's column two wider than it.
    rows = [list(frame.columns), *frame.to_numpy(dtype=object).tolist()]
    cells = [[escape(_cell_text(value), "table") for value in row] for row in rows]
    alignments = [_alignment(column) for column in zip(*cells[1:], strict=True)]
    for gap in ("  ", " "):
        row = DataRow("", gap, "")
        style = TableFormat(None, None, None, None, row, row, 0, None)
        text = tabulate(cells, tablefmt=style, colalign=alignments, disable_numparse=True)
        if max(map(len, text.splitlines())) <= columns:
            break
    return text


def render_json(data: Any, *, compact: bool = False) -> str:
    """Strict JSON, in which NaN and infinity are null."""
    return encode(data, indent=None if compact else 1)


def escape(text: str, format: str) -> str:
    """One line that shows `text` literally."""
    text = _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], " ".join(text.split()))
    if format == "markdown":
        return _MARKDOWN_LIST_MARKER.sub(r"\1\\\2", _MARKDOWN_MARKUP.sub(r"\\\g<0>", text))
    return text.translate(_LATEX) if format == "latex" else text


def csv_cell(value: Any) -> Any:
    """A spreadsheet runs a cell that starts like a formula, unless an apostrophe comes first."""
    if not isinstance(value, str):
        return "" if _is_missing(value) else value
    text = escape(value, "csv")
    return f"'{text}" if text.startswith(("=", "+", "-", "@")) else text


def _render_block(block: Block, format: str) -> str:
    if isinstance(block, pd.DataFrame):
        return render_table(block, format)
    if isinstance(block, Heading):
        text = escape(block.text, format)
        if format == "markdown":
            return f"{'#' * (block.level + 1)} {text}"
        if format == "latex":
            return f"\\{'sub' * block.level}section*{{{text}}}"
        return f"{text}\n{'=' * min(len(text), TERMINAL_COLUMNS)}" if block.level == 1 else text
    if isinstance(block, str):
        return _wrap(escape(block, format), format)
    items = [escape(item, format) for item in block]
    if format == "latex":
        return "\n".join([r"\begin{itemize}", *(rf"\item {i}" for i in items), r"\end{itemize}"])
    return "\n".join(_wrap(f"- {item}", format, indent="  ") for item in items)


def _wrap(line: str, format: str, indent: str = "", columns: int = TERMINAL_COLUMNS) -> str:
    if format != "table":
        return line
    return textwrap.fill(line, columns, subsequent_indent=indent, break_on_hyphens=False)


def _csv(rows: list[list[Any]]) -> str:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(map(csv_cell, row) for row in rows)
    return text.getvalue().removesuffix("\n")


def _cell_text(value: Any) -> str:
    if _is_missing(value):
        return ""
    return f"{value:.6g}" if isinstance(value, float) else str(value)


def _alignment(cells: Iterable[str]) -> str:
    return "right" if any(map(_FIGURE.fullmatch, cells)) else "left"


def _is_missing(value: Any) -> bool:
    if isinstance(value, float):
        return not math.isfinite(value)
    return value is None or value is pd.NA
