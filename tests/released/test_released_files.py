"""Files that a release wrote keep opening. Each folder holds lines of them, never edited."""

import csv
import io
import json
from dataclasses import asdict, replace
from pathlib import Path

import pytest
from typer.testing import CliRunner

from crossgemm.cli.main import app
from crossgemm.results.compiled.schema import read_compiled
from crossgemm.results.reader import read_run
from crossgemm.tuned.files import read_records
from tests.results.synthetic import save

RUN, TUNING = (Path(__file__).parent / "0.1.0" / name for name in ("run.jsonl", "tuning.jsonl"))
COMPILED = RUN.with_name("compiled.json")
# As that release computed them. They name the files of a user's tuning cache.
FAMILIES = {"triton": "04861bbf330116109f8893b0", "native": "3df5e58104c87b0085e27fe3"}


def lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def like(written, loaded):
    """What was loaded, as JSON holds it, without the fields that came later."""
    if isinstance(written, dict):
        return {name: like(value, loaded[name]) for name, value in written.items()}
    if isinstance(written, list):
        return [like(*pair) for pair in zip(written, loaded, strict=True)]
    return loaded


def crossgemm(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def test_tuning_records_load_whole_and_keep_their_family():
    records, expected = [one.record for one in read_records(TUNING)], lines(TUNING)
    for line in expected:  # version 2 names the kernel, in the config and in its label
        kernel = "sm90_swap_ab" if line["config"].pop("native") else "gemm"
        line["version"], line["config"]["kernel"] = 2, kernel
        times = line["candidates_us"].items()
        line["candidates_us"] = {label.replace("native", kernel): time for label, time in times}
    assert like(expected, [json.loads(one.to_line()) for one in records]) == expected
    assert all(one.config.label in one.candidates_us for one in records)
    assert {one.provider: one.key.family for one in records} == FAMILIES


def test_a_run_loads_whole():
    run, envelope = read_run(RUN), ("format", "version", "type")
    written = [{name: one[name] for name in one if name not in envelope} for one in lines(RUN)]
    loaded = [asdict(one) for one in (run.header, run.ceilings, *run.measurements)]
    assert like(written, loaded) == written


def test_compile_results_load_whole():
    written = json.loads(COMPILED.read_text())
    del written["format"], written["version"]
    for row in written["rows"]:  # a label now names its kernel
        row["config"] = row["config"].replace("native", "sm90_swap_ab")
    assert like(written, asdict(read_compiled(COMPILED))) == written


def test_report_gives_its_times():
    done = crossgemm("report", RUN, "--format", "csv")
    rows = csv.DictReader(io.StringIO(done.stdout))
    times = {row["provider"]: float(row["median_us"]) for row in rows}
    expected = {"triton": 35, "native": 28.6, "torch": 50, "vendor": 585}
    assert times == pytest.approx(expected, rel=0.02)
    table = crossgemm("report", RUN)
    assert table.exit_code == 0 and "w4a16" in table.stdout


@pytest.mark.parametrize(
    ("slowdown", "verdict"), [(1, "No regression at"), (1.2, "1 regression at")]
)
def test_compare_holds_a_new_run_against_it(tmp_path, slowdown, verdict):
    old = read_run(RUN)
    (case,) = old.measurements
    ours, *rivals = case.rows
    ours = replace(ours, samples_us=[slowdown * one for one in ours.samples_us])
    new = replace(
        old,
        header=replace(old.header, id="new"),
        ceilings=replace(old.ceilings, copy_gbps=[(2**26, 2500.0)]),
        measurements=[replace(case, rows=[ours, *rivals])],
    )
    # The file keeps one of the run's cases.
    done = crossgemm("compare", RUN, save(new, tmp_path / "run.jsonl"), "--allow-missing")
    assert done.exit_code == (slowdown > 1)
    assert verdict in done.stdout


def test_the_dashboard_shows_it(tmp_path):
    assert crossgemm("dashboard", RUN, "--out", tmp_path).exit_code == 0
    page = (tmp_path / "index.html").read_text("utf-8")
    assert "NVIDIA H100 80GB HBM3" in page and "tinygemm" in page
