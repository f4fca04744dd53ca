import subprocess
import sys

import pytest

from crossgemm.cli.main import main
from crossgemm.results import reference
from crossgemm.results.compiled.schema import write_compiled
from tests.results.synthetic import compilation, run, save, trio


@pytest.fixture(autouse=True)
def saved_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save(run(trio(), day=1), tmp_path / "runs/old/run.jsonl")
    save(run(trio(triton=10.4), day=2), tmp_path / "runs/new/run.jsonl")
    save(run(trio(timer="events")), tmp_path / "events.jsonl")


@pytest.fixture
def crossgemm(monkeypatch, capsys):
    def call(line):
        monkeypatch.setattr(sys, "argv", ["crossgemm", *line.split()])
        with pytest.raises(SystemExit) as stopped:
            main()
        return stopped.value.code, *capsys.readouterr()

    return call


@pytest.mark.parametrize(
    ("options", "code"), [("", 0), ("--fail-on 3%", 1), ("--fail-on 3", 1), ("--fail-on 4.5%", 0)]
)
def test_compare_exits_by_the_threshold(crossgemm, options, code):
    status, out, _ = crossgemm(f"compare runs/old runs/new {options}")
    assert status == code
    assert ("1 regression at" if code else "No regression at") in out


def test_compare_fails_a_killed_run_in_every_format(crossgemm, tmp_path):
    save(run(trio(), plan={"cases": 2}), tmp_path / "killed.jsonl")
    status, _, error = crossgemm("compare runs/old killed.jsonl --format csv")
    assert status == 1 and "1 of 2 cases" in error
    assert crossgemm("compare runs/old killed.jsonl --allow-missing --provider triton")[0] == 0


def test_report_takes_a_summary_a_workload_and_a_baseline(crossgemm):
    status, out, _ = crossgemm("report runs --summary --workload matmul-bf16 --baseline torch")
    assert status == 0 and "matmul-bf16 torch 1.92" in " ".join(out.split())


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("report", "name a run file"),
        ("report absent", "cannot read absent"),
        ("report runs --format xml", "unknown format 'xml'"),
        ("compare runs runs/new", "runs holds 2 separate runs"),
        ("compare runs/old events.jsonl", "the timers differ"),
        ("compare runs/old runs/new --fail-on 0.05", "takes a percentage"),
        ("compare runs/old runs/new --fail-on nan", "takes a percentage"),
        ("dashboard runs --out events.jsonl/site", "cannot write events.jsonl/site"),
    ],
)
def test_bad_input_gets_one_message(crossgemm, line, cause):
    status, out, error = crossgemm(line)
    assert (status, out, error.count("\n")) == (2, "", 1)
    assert cause in error


def test_reference_runs_join_the_users_own(crossgemm, tmp_path, monkeypatch):
    monkeypatch.setattr(reference, "REFERENCE_FOLDER", tmp_path / "shipped")
    assert "without the reference runs" in crossgemm("report --reference")[2]
    save(run(trio(), device="Shipped GPU"), tmp_path / "shipped/run.jsonl")
    assert "Portability over Shipped GPU, Test GPU" in crossgemm("report runs --reference")[1]


def test_dashboard_replaces_its_own_page_but_no_other(crossgemm, tmp_path):
    for _ in range(2):
        assert crossgemm("dashboard runs --out site")[:2] == (0, "site/index.html\n")
    assert [path.name for path in (tmp_path / "site").iterdir()] == ["index.html"]
    (tmp_path / "index.html").write_text("my blog")
    assert "is not a crossgemm dashboard" in crossgemm("dashboard runs --out .")[2]
    assert (tmp_path / "index.html").read_text() == "my blog"


@pytest.mark.parametrize("paths", ["built", "built/chips.json", "runs built/chips.json", "."])
def test_dashboard_picks_up_saved_compilations(crossgemm, tmp_path, paths):
    write_compiled(compilation(), tmp_path / "built/chips.json")
    assert crossgemm(f"dashboard {paths} --out site")[0] == 0
    page = (tmp_path / "site/index.html").read_text("utf-8")
    assert "gfx942" in page
    assert ("Test GPU" in page) == (not paths.startswith("built"))


def test_report_and_compare_take_runs_first_and_compilations_alone(crossgemm, tmp_path):
    write_compiled(compilation(), tmp_path / "runs/old/built/chips.json")
    for line, is_compiled in {
        "report runs/old": False,
        "report runs/new runs/old/built": False,
        "report runs/old/built": True,
        "compare runs/old runs/new": False,
        "compare runs/old/built runs/old/built": True,
        "compare runs/old runs/old/built/chips.json": True,
    }.items():
        status, out, _ = crossgemm(line)
        assert (status, "Test GPU" in out) == (0, not is_compiled), line
    assert "runs/new holds 0 results" in crossgemm("compare runs/new runs/old/built")[2]
    write_compiled(compilation(2), tmp_path / "runs/old/built/later.json")
    assert "2 compile results; name one" in crossgemm("report runs/old/built")[2]


def test_reading_needs_neither_torch_nor_triton(pytestconfig):
    script = f"""
import sys
sys.path.insert(0, {str(pytestconfig.rootpath)!r})
sys.modules["torch"] = sys.modules["triton"] = None
import crossgemm.results.reader
assert "pandas" not in sys.modules
from crossgemm.cli.main import app
for line in ("report runs", "compare runs/old runs/new"):
    app(line.split(), standalone_mode=False)
assert "plotly" not in sys.modules
app("dashboard runs --out site".split(), standalone_mode=False)
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert all(text in done.stdout for text in ("Geomean", "No regression", "index.html"))
