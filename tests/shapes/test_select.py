import csv
import hashlib
import io
import json
import re
import subprocess
import sys

import pytest

from crossgemm.cli.shapes import command
from crossgemm.errors import InputError
from crossgemm.suite.run.request import Request
from crossgemm.suite.shapes.select import DEFAULT_TOKENS
from crossgemm.suite.shapes.shape import Shape
from crossgemm.suite.shapes.suites import SUITES
from crossgemm.suite.shapes.sweeps import parse_sizes, parse_sweep


def select(**options):
    return Request(**options).select_shapes()


@pytest.mark.parametrize(
    ("text", "sizes"),
    [
        ("64, 1,64", [64, 1]),
        ("3..5", [3, 4, 5]),
        ("256..1000+256", [256, 512, 768]),
        ("1..16*4,5", [1, 4, 16, 5]),
    ],
)
def test_lists_and_ranges(text, sizes):
    assert parse_sizes(text, "--tokens") == sizes


def test_a_sweep_is_every_combination():
    assert parse_sweep("1,2X3×4..5") == [Shape(m, 3, k) for m in (1, 2) for k in (4, 5)]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"shapes": ["1x2"]}, "write MxNxK"),
        ({"shapes": ["1x2x"]}, "malformed size"),
        ({"shapes": ["1x4,096x2"]}, "malformed size '096'"),
        ({"shapes": ["0x2x3"]}, "from 1 to"),
        ({"shapes": [f"1x{2**31}x3"]}, "from 1 to"),
        ({"shapes": ["8..1x2x3"]}, "backwards"),
        ({"shapes": ["1..8*1x2x3"]}, "never advances"),
        ({"shapes": ["1..8+0x2x3"]}, "never advances"),
        ({"shapes": ["1..2000000000x2x3"]}, "more than 10000 sizes"),
        ({"shapes": ["1..100x1..100x1..100"]}, "expands to 1000000 shapes"),
        ({"suite": "slow"}, "unknown suite"),
        ({"tokens": "1"}, "add --model"),
        ({"tp": 2}, "add --model"),
        ({"ep": 2}, "add --model"),
        ({"model": "llama3-8b", "tokens": ""}, "--tokens: malformed size"),
        ({"model": "deepseek-v3", "tokens": "1..10000"}, "more than 100000 shapes"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(InputError, match=re.escape(message)):
        select(**options)


def test_sources_add_up(write):
    assert select() == ("quick@2", list(SUITES["quick"].every_shape))
    assert select(shapes=["1x2x3", "1x2x3"]) == ("custom", [Shape(1, 2, 3)])
    suite_id, shapes = select(
        suite="smoke", shapes=["1x2x3"], shapes_file=write("m,n,k\n4,5,6"), model="llama3-8b"
    )
    assert suite_id == "custom"
    assert shapes[:11] == [*SUITES["smoke"].every_shape, Shape(1, 2, 3), Shape(4, 5, 6)]
    assert len(shapes[11:]) == 5 * len(DEFAULT_TOKENS.split(","))


def test_a_shape_given_twice_keeps_the_files_count(write):
    _, shapes = select(shapes=["1x2x3"], shapes_file=write("m,n,k\n1,2,3\n1,2,3"))
    assert shapes == [Shape(1, 2, 3, count=2)]


def test_full_holds_quick_and_the_sweep():
    shapes = SUITES["full"].shapes
    assert shapes[:10] == SUITES["quick"].shapes
    sweep = {s.m for s in shapes if (s.n, s.k, s.name) == (4096, 4096, "")}
    assert sweep == {2**p + d for p in range(1, 16) for d in (-1, 0, 1)} - {32769}


def test_changing_a_suite_needs_a_new_version():
    def digest(suite):
        rows = [(s.name, s.m, s.n, s.k, s.batch, s.layout, s.count) for s in suite.shapes]
        fused = [(s.family, s.name, s.m, s.n, s.k, s.experts, s.count) for s in suite.fused]
        return [hashlib.sha256(repr(one).encode()).hexdigest()[:8] for one in (rows, fused)]

    assert {suite.id: digest(suite) for suite in SUITES.values()} == {
        "smoke@2": ["81bc8079", "6d3ad53e"],
        "quick@2": ["d73ff53e", "33cf0dde"],
        "full@2": ["ede54965", "c4b30bbf"],
        "models@1 draw=0": ["a5c892a7", "3b1aa181"],
    }


@pytest.mark.filterwarnings("ignore")
def test_the_commands_csv_reads_back_unchanged(write, read, capsys):
    table = 'name,m,n,k,b,dtype,layout\n"a,b",1,2,3,4,fp8,mn\nz,0,2,3,,bf16*int8,\nz,5,2,3,,,'
    command(str(write(table, "in.csv")), format="csv")
    assert read(capsys.readouterr().out) == read(table)


def test_the_command_takes_models_and_suites(write, capsys):
    command("mixtral-8x7b", tokens="8", ep=2, format="json")
    assert json.loads(capsys.readouterr().out)[3] == {
        "name": "mixtral-8x7b/experts_gate_up tokens=8 ep=2",
        **{"m": 2, "n": 28672, "k": 4096, "batch": 4, "layout": "kk", "count": 32},
        **{"dtype": "", "workload": "", "unsupported": ""},
    }
    command("smoke")
    assert capsys.readouterr().out.split()[:6] == ["m", "n", "k", "batch", "layout", "count"]
    with pytest.raises(InputError, match="apply to a model"):
        command(str(write("m,n,k\n1,2,3")), tp=2)
    with pytest.raises(InputError, match="no file, suite"):
        command("missing.csv")


def test_the_command_reads_a_pipe_without_torch():
    script = "import sys; sys.modules['torch'] = None; from crossgemm.cli.main import main; main()"
    result = subprocess.run(
        [sys.executable, "-c", script, "shapes", "/dev/stdin", "--format", "csv"],
        input="M;K;N;Bias;name\n1;2;3;3;=cmd\n",
        capture_output=True,
        text=True,
        check=True,
    )
    (row,) = csv.DictReader(io.StringIO(result.stdout))
    assert (row["name"], row["m"], row["n"], row["k"]) == ("'=cmd", "1", "3", "2")
    assert result.stderr == "warning: ignoring the columns ['Bias']\n"
