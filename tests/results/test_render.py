import csv
import io
import json
import re

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from crossgemm.errors import InputError
from crossgemm.results.reports.render import FORMATS, Heading, escape, render_document, render_table

AWKWARD = st.text(
    st.sampled_from("a1 \t\n\r\x1b\x00\u202e=+-@,\"'|\\`*_[]<>&~#$%^{}.µ"), max_size=12
)
quick = settings(derandomize=True, max_examples=100, deadline=None, database=None)


def table_of(text, format):
    return render_table(pd.DataFrame({"name": [text], "value": [-1.5]}), format)


@quick
@given(AWKWARD)
def test_csv_holds_no_formula_and_leaves_numbers_alone(text):
    _, (name, value) = csv.reader(io.StringIO(table_of(text, "csv")))
    assert not name.lstrip().startswith(("=", "+", "-", "@"))
    assert value == "-1.5"


@quick
@given(AWKWARD)
def test_text_never_adds_a_line_a_cell_or_a_control_code(text):
    terminal = table_of(text, "table").split("\n")
    assert len(terminal) == 3
    assert terminal[2].isprintable()
    _, _, markdown = table_of(text, "markdown").split("\n")
    assert re.findall(r"[|<>`*\[\]]", re.sub(r"\\.", "", markdown)) == ["|"] * 3
    latex = re.sub(r"\$\\mu\$|\\text[a-z]+\{\}|\\[&%$#_{}]|\{[\[\]*]\}", "", escape(text, "latex"))
    assert not set(latex) & set("\\&%$#_{}~^[]")
    assert json.loads(table_of(text, "json"))[0]["name"] == text


def test_plain_names_stay_readable():
    assert escape("split_k=2 1.5×", "markdown") == "split_k=2 1.5×"
    assert escape("split_k=2 1.5×", "latex") == r"split\_k=2 1.5$\times$"
    assert "3.10" in table_of("3.10", "table")


def test_a_missing_figure_is_empty_or_null():
    frame = pd.DataFrame({"a": [1, 2], "b": [float("nan"), float("inf")], "c": [None, "x"]})
    assert render_table(frame, "csv") == "a,b,c\n1,,\n2,,x"
    assert json.loads(render_table(frame, "json"))[0] == {"a": 1, "b": None, "c": None}
    assert not re.search("nan|inf|None", render_table(frame, "table"))


@pytest.mark.parametrize("format", FORMATS)
def test_no_rows(format):
    text = render_table(pd.DataFrame({"size": []}), format)
    assert text == "[]" if format == "json" else "size" in text


def test_documents_escape_every_kind_of_block():
    blocks = [Heading("<b>"), "- 1", ["1. *x*"]]
    assert render_document(blocks, "markdown") == "## \\<b\\>\n\n\\- 1\n\n- 1\\. \\*x\\*"


def test_unknown_format():
    with pytest.raises(InputError, match="choose from table, markdown"):
        table_of("", "xml")
