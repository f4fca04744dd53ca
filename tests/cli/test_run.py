"""The main job, and what it says to bad input."""

import shlex

import pytest

from crossgemm.results.reader import read_run
from crossgemm.suite.workloads.registry import WORKLOADS
from tests.commands import ROOT, crossgemm, crossgemm_here, report_rows, write_plugin

TINY = ["--workload", "int8", "--shape", "32x16x16"]


def test_the_main_job_without_a_gpu(tmp_path, backend):
    if not backend.interpreted:
        pytest.skip("on a GPU this is the whole quick suite")
    result = crossgemm("run", cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    assert "not performance" in result.stderr
    assert "not a performance measurement" in " ".join(result.stdout.split())
    assert len((result.stdout + result.stderr).splitlines()) <= 45
    assert "crossgemm report runs/" in result.stderr
    (folder,) = (tmp_path / "runs").iterdir()
    assert (folder / "index.html").stat().st_size > 0
    rows = report_rows(folder)
    assert {
        row["workload"] for row in rows if row["provider"] == "triton" and row["status"] == "ok"
    } == set(WORKLOADS) - {"mxfp4", "nvfp4"}  # a CPU has no instruction for them
    assert not any(
        row["median_us"] or row["speedup_vs_torch"] or row["speedup_vs_vendor"] for row in rows
    )


def test_a_saved_command_runs_the_same_case_and_never_overwrites(tmp_path):
    options = [
        "--workload",
        "fp8-row",
        "--variant",
        "accum=fast pad=16",
        "--layout",
        "kn",
        "--batch",
        2,
    ]
    assert (
        crossgemm_here(
            "run", "--shape", "5x16x32", *options, "--out", tmp_path / "first"
        ).returncode
        == 0
    )
    (first,) = read_run(tmp_path / "first/run.jsonl").measurements
    assert first.case.label == "fp8-row 5x16x32 accum=fast pad=16 batch=2 layout=kn"
    again = [*shlex.split(first.command)[1:], "--out", tmp_path / "second"]
    assert crossgemm_here(*again).returncode == 0
    path = tmp_path / "second/run.jsonl"
    assert [one.case for one in read_run(path).measurements] == [first.case]

    saved = path.read_bytes()
    result = crossgemm_here(*again)
    assert (result.returncode, path.read_bytes()) == (2, saved)
    assert "already exists" in result.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--workload", "matmul-fp15"], "unknown workload 'matmul-fp15'"),
        (["--shape", "16x16"], "16x16"),
        (["--shape", "2000000x2000000x2000000"], "GiB of memory is free"),
        (["--provider", "cublas"], "unknown provider 'cublas'"),
        (["--workload", "int8", "--variant", "accum=fast"], "unknown variant 'accum=fast'"),
        (["--suite", "huge"], "unknown suite 'huge'"),
        (["--shard", "3/2"], "malformed --shard"),
        (["--timeout", "0"], "--timeout must be above 0"),
        (["--repeats", "0"], "--repeats must be from 1"),
        (["--repeats", "101"], "--repeats must be from 1 to 100"),
        (["--out", f"{__file__}/below"], "test_run.py is not one"),
        (["--resume"], "--resume needs --out"),
        (["--plugin", "missing.py"], "missing.py is not a file"),
        ([*TINY, "--out", "/proc/nowhere"], "cannot create the folder /proc/nowhere"),
    ],
)
def test_bad_input_gets_one_message(tmp_path, arguments, message):
    result = crossgemm_here("run", *arguments, cwd=tmp_path)
    assert (result.returncode, result.stdout) == (2, "")
    (line,) = result.stderr.splitlines()
    assert message in line
    assert list(tmp_path.iterdir()) == []


def test_a_workers_refusal_gets_one_message(tmp_path):
    result = crossgemm("run", "--require-gpu", "--backend", "rocm", cwd=tmp_path)
    assert (result.returncode, result.stdout, list(tmp_path.iterdir())) == (2, "", [])
    (line,) = result.stderr.splitlines()
    assert "a GPU is required" in line


def test_a_page_in_the_way_is_refused_before_anything_runs(tmp_path):
    (tmp_path / "index.html").write_text("mine")
    result = crossgemm_here("run", *TINY, "--out", tmp_path)
    assert (result.returncode, [one.name for one in tmp_path.iterdir()]) == (2, ["index.html"])
    assert "is not a crossgemm dashboard" in result.stderr


def test_a_row_that_cannot_run_is_reported(tmp_path):
    shapes = "m,n,k,dtype\n16,16,16,fp16\n16,16,16,fp32\n900000,900000,900000,fp16\n"
    options = ["--shapes", "/dev/stdin", "--provider", "torch", "--out", tmp_path]
    assert crossgemm("run", *options, input=shapes).returncode == 0  # a pipe can be read only once
    found = {
        (row["workload"], row["m"]): row["status"] for row in report_rows(tmp_path / "run.jsonl")
    }
    assert found == {
        ("matmul-fp16", "16"): "ok",
        ("matmul-fp32", "16"): "unsupported",
        ("matmul-fp16", "900000"): "unsupported",
    }


def test_check_passes_the_example_and_finds_a_kernel_that_needs_round_sizes(tmp_path):
    plugin = write_plugin(
        tmp_path,
        """
        @crossgemm.provider("round", workloads=["matmul-fp16"])
        def whole_blocks_only(a, b):
            k = a.shape[-1] // 16 * 16
            return (a[..., :k].float() @ b[..., :k, :].float()).half()
        """,
    )
    plugins = ["--plugin", plugin, "--plugin", ROOT / "examples/my_kernel.py"]
    result = crossgemm_here("check", "--workload", "matmul-fp16", *plugins)
    assert result.returncode == 1
    bad = [line for line in result.stdout.splitlines()[:-1] if not line.startswith("unsupported")]
    assert all(line.startswith("incorrect: round") for line in bad)
    assert any("(ragged sizes)" in line for line in bad)


def test_check_gives_each_refusal_once(tmp_path):
    plugin = write_plugin(
        tmp_path,
        """
        @crossgemm.provider("shy", workloads=["int8"])
        def shy(a, b): raise crossgemm.Unsupported("not today")
        """,
    )
    result = crossgemm_here("check", "--plugin", plugin, "--provider", "shy")
    assert result.returncode == 0
    assert result.stdout.count("shy: not today") == 1


def test_list_names_every_workload():
    result = crossgemm_here("list")
    assert result.returncode == 0
    assert all(name in result.stdout for name in [*WORKLOADS, "inductor", "quick@2"])
