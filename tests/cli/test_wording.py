"""Messages and help say what is so."""

import pytest

from crossgemm.wording import counted
from tests.commands import crossgemm_here


@pytest.mark.parametrize(
    ("arguments", "text"),
    [
        ((0, "case"), "0 cases"),
        ((1, "case"), "1 case"),
        ((2, "case"), "2 cases"),
        ((1, "case is", "cases are"), "1 case is"),
        ((2, "case is", "cases are"), "2 cases are"),
    ],
)
def test_counts(arguments, text):
    assert counted(*arguments) == text


def test_one_case_is_singular(tmp_path):
    case = "--workload", "int8", "--shape", "32x16x16"
    assert "1 case of the custom suite" in crossgemm_here("run", *case, "--dry-run").stdout
    assert ": 1 case\n" in crossgemm_here("run", *case, "--out", tmp_path).stderr
