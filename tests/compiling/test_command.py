"""crossgemm compile, as a user runs it."""

import csv
import io
from pathlib import Path
from unittest.mock import MagicMock

import pytest
from typer.testing import CliRunner

from crossgemm.cli.main import app
from crossgemm.errors import InputError
from crossgemm.results.compiled.report import render_compilation
from crossgemm.results.compiled.schema import read_compiled
from crossgemm.specs import Case
from crossgemm.suite.compiling import cross_compile as compiling
from crossgemm.suite.compiling.request import CompileRequest, Job
from crossgemm.suite.processes import pool
from crossgemm.suite.run.progress import Progress
from tests.commands import ROOT, crossgemm

PLUGIN = Path(__file__).with_name("user_kernels.py")
PROVIDERS = "tuned,wrong flavour,=sum,library,typo,abort"


@pytest.mark.triton
def test_a_users_kernels_are_compiled_saved_and_dumped(tmp_path):
    done = crossgemm(
        *("compile", "--target", "gfx942", "--shape", "64x64x64", "--all-configs"),
        *("--plugin", PLUGIN, "--provider", PROVIDERS, "--format", "csv"),
        *("--save", tmp_path / "new" / "result.json", "--dump", tmp_path / "ir"),
    )
    assert done.returncode == 1, done.stderr
    rows = list(csv.DictReader(io.StringIO(done.stdout)))
    columns = ("provider", "status", "default", "matrix_path", "matrix_instruction", "spills")
    assert [tuple(row[name] for name in columns) for row in rows] == [
        ("tuned", "ok", "True", "native", "v_mfma", "0"),
        ("tuned", "ok", "False", "native", "v_mfma", "0"),
        ("wrong flavour", "ok", "True", "emulated", "v_mfma", "0"),
        ("'=sum", "ok", "True", "none", "", "0"),
        ("library", "unsupported", "True", "", "", ""),
        ("typo", "failed", "True", "", "", ""),
        ("abort", "failed", "True", "", "", ""),
    ]
    assert "SIZE=32" in rows[0]["config"] and "SIZE=16" in rows[1]["config"]
    assert "power of 2" in rows[-2]["reason"] and "signal 6" in rows[-1]["reason"]

    saved = read_compiled(tmp_path / "new" / "result.json")
    assert render_compilation(saved, "csv") == done.stdout.rstrip("\n")
    table = render_compilation(saved, "table")
    assert "v_mfma emulated" in table and "no matrix work" in table and "nothing ran" in table
    listings = sorted((tmp_path / "ir" / "gfx942").rglob("*.amdgcn"))
    assert sorted("v_mfma" in path.read_text() for path in listings) == [False, True, True, True]
    assert all(path.with_suffix(".ttgir").is_file() for path in listings)


@pytest.mark.triton
def test_on_amd_every_wave_waits_for_its_partial_sums_before_one_counts_them(tmp_path):
    case = ["--workload", "matmul-bf16", "--shape", "16x4096x4096", "--dump", str(tmp_path)]
    CliRunner().invoke(app, ["compile", "--target", "gfx942", *case], catch_exceptions=False)
    (listing,) = tmp_path.rglob("*.amdgcn")
    before_the_count, _ = listing.read_text().split("global_atomic_add")
    after_the_stores = before_the_count.rpartition("_store_dword")[2]
    assert after_the_stores.index("vmcnt(0)") < after_the_stores.index("s_barrier")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--target", "sm_91"], "unknown target 'sm_91'; choose from sm_80"),
        (["--target", "xpu"], "no compiler for 'xpu'"),
        (["--target", ","], "--target is empty"),
        (["--format", "xml"], "unknown format"),
        (["--shape", "4x4"], "4x4"),
        (["--shape", "4x4x4", "--layout", "zz"], "unknown --layout"),
        (["--save", "result.txt"], "ends in .json"),
        (["--save", "config.json"], "exists and is no result"),
        (["--provider", "vendor"], "no Triton kernel to compile"),
    ],
)
def test_bad_input_is_named_and_nothing_is_lost(tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    Path("config.json").write_text("{}")
    with pytest.raises(InputError, match=message):
        CliRunner().invoke(app, ["compile", *arguments], catch_exceptions=False)
    assert Path("config.json").read_text() == "{}"


def test_no_worker_compiles_for_two_targets(monkeypatch):
    """Triton 3.6 would give the second the FP8 conversions of the first."""
    case, seen = Case("mxfp8", 32, 128, 256), []

    def new_compiler(request, progress):
        worker, targets = MagicMock(), {request.targets[0]}
        service = worker.service()
        worker.__enter__.return_value = worker
        service.plan = lambda: [Job(one, case, "triton") for one in request.targets * 2]
        service.compile = lambda job: targets.add(job.target) or [job.row("ok")]
        seen.append(targets)
        return worker

    monkeypatch.setattr(compiling, "new_compiler", new_compiler)
    monkeypatch.setattr(pool, "pool_size", lambda: 1)
    done = compiling.cross_compile(CompileRequest(("sm_90", "sm_89")), Progress(quiet=True))
    assert [row.target for row in done.rows] == ["sm_90", "sm_89"] * 2
    assert seen == [{"sm_90"}, {"sm_89"}]


@pytest.mark.triton
def test_a_compilers_error_is_saved_without_the_source_that_it_quotes(tmp_path):
    source = (ROOT / "examples/my_kernel.py").read_text()
    plugin, saved = tmp_path / "plugin.py", tmp_path / "saved.json"
    plugin.write_text(source.replace("tl.dot(a, w, acc)", "tl.dot(a, w, misspelt)  # unreleased"))
    options = ["--target", "sm_90", "--workload", "matmul-fp16", "--shape", "16x32x32"]
    done = crossgemm("compile", "--plugin", plugin, "--provider", "mine", "--save", saved, *options)
    assert (done.returncode, "# unreleased" in done.stderr) == (1, True)
    assert f'File "{plugin}", line' in done.stderr
    assert "misspelt is not defined" in saved.read_text()
    assert not any(one in saved.read_text() for one in ("unreleased", "tl.dot", tmp_path.name))
