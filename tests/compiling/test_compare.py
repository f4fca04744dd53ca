"""Two saved results, compared."""

import json
from dataclasses import replace

import pytest
from typer.testing import CliRunner

from crossgemm.cli.main import app
from crossgemm.errors import InputError
from crossgemm.results.compiled.compare import compare_compiled
from crossgemm.results.compiled.schema import write_compiled
from tests.results.synthetic import compilation, run, save, trio

BEFORE = compilation()
ROW = BEFORE.rows[0]


def with_rows(*rows):
    return replace(BEFORE, rows=list(rows))


def with_code(row=ROW, **changes):
    return replace(row, code=replace(row.code, **changes))


def verdicts(old, new):
    changes = compare_compiled(with_rows(old), with_rows(new)).changes
    return {change.what: change.verdict for change in changes}


@pytest.mark.parametrize(
    ("worse", "what"),
    [
        (with_code(matrix_instruction="mma.sync"), "matrix"),
        (with_code(matrix_path="emulated"), "matrix"),
        (with_code(matrix_path="none", matrix_instruction=""), "matrix"),
        (with_code(spills=1), "spills"),
        (with_code(tma=False), "tma"),
        (replace(ROW, status="failed", code=None), "status"),
        (replace(ROW, status="unsupported", code=None), "status"),
    ],
)
def test_a_loss_is_a_regression_and_its_reverse_an_improvement(worse, what):
    assert verdicts(ROW, worse) == {what: "regression"}
    assert verdicts(worse, ROW) == {what: "improvement"}


def test_drift_is_no_regression():
    assert verdicts(ROW, with_code(registers=140, shared_bytes=2)) == {}
    assert verdicts(ROW, with_code(blocks_per_core=2)) == {"blocks_per_core": "change"}


def test_a_new_default_may_drop_a_feature_but_not_spill():
    other = with_code(replace(ROW, config="pointers"), tma=False, spills=4)
    assert verdicts(ROW, other) == {"config": "change", "tma": "change", "spills": "regression"}


def test_each_kernel_of_a_plugin_is_compared():
    comparison = compare_compiled(with_rows(ROW, ROW), with_rows(with_code(spills=2), ROW))
    assert (comparison.paired, len(comparison.regressions)) == (2, 1)


def test_results_with_nothing_in_common_are_refused():
    with pytest.raises(InputError, match="in common"):
        compare_compiled(with_rows(ROW), with_rows(replace(ROW, target="sm_100")))


def test_the_command_exits_with_1_on_a_regression(tmp_path):
    old, new = tmp_path / "old.json", tmp_path / "new.json"
    write_compiled(BEFORE, old)
    write_compiled(compilation(day=2, instruction="mma.sync"), new)

    def compare(*arguments):
        return CliRunner().invoke(app, ["compare", *map(str, arguments)], catch_exceptions=False)

    lost = compare(old, new, "--format", "json")
    assert lost.exit_code == 1
    assert [(one["old"], one["new"]) for one in json.loads(lost.stdout)] == [
        ("wgmma native", "mma.sync native")
    ]
    gained, same = compare(new, old), compare(old, old)
    assert (gained.exit_code, same.exit_code) == (0, 0)
    assert "improvement" in gained.stdout and "Regressions: 0." in same.stdout
    with pytest.raises(InputError, match="not a result of crossgemm compile"):
        compare(old, save(run(trio()), tmp_path / "run.jsonl"))
