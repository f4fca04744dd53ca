"""Messages and help say what is so."""

import re
from typing import get_args

import pytest
import typer

from crossgemm.backends.chips import COMPILE_TARGETS, FLAGSHIPS
from crossgemm.cli.main import app
from crossgemm.results.reports.render import FORMATS
from crossgemm.results.schema import LaunchMode
from crossgemm.specs import LAYOUTS
from crossgemm.suite.settings import Tuning
from crossgemm.suite.shapes.suites import SUITES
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


@pytest.mark.parametrize(
    ("command", "option", "choices"),
    [
        ("compile", "target", COMPILE_TARGETS),
        ("compile", "suite", SUITES),
        ("run", "suite", SUITES),
        ("run", "layout", LAYOUTS),
        ("run", "backend", FLAGSHIPS),
        ("run", "tuning", get_args(Tuning)),
        ("run", "launch", get_args(LaunchMode)),
        ("report", "format", FORMATS),
    ],
)
def test_help_names_every_choice(command, option, choices):
    options = typer.main.get_command(app).commands[command].params
    (text,) = (one.help for one in options if one.name == option)
    assert set(choices) <= set(re.findall(r"\w+", text.partition("[default")[0]))
