import json
import os
import re
import subprocess
import sys

import pytest
import triton

import crossgemm
from crossgemm.backends.startup import start_triton
from crossgemm.specs import Case
from crossgemm.suite.measure.case import measure_case
from crossgemm.suite.measure.in_process import measure_here
from crossgemm.suite.plugins import providers as plugins
from crossgemm.suite.settings import Settings
from tests.commands import ROOT, environment, write_plugin

GOOD = (
    '@crossgemm.provider("mine", workloads=["int8"])\ndef mine(a, b): return torch._int_mm(a, b)\n'
)


@pytest.fixture(autouse=True)
def empty_registry(monkeypatch):
    monkeypatch.setattr(plugins, "_registered", {})


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("", "defines no provider"),
        ("def broken(:", "SyntaxError"),
        ("import no_such_module", "plugin.py, line 2: ModuleNotFoundError"),
        ("raise SystemExit(3)", "SystemExit: 3"),
        (GOOD.replace("int8", "int7"), "unknown workload 'int7'"),
        (GOOD.replace('"mine"', '"vendor"'), "'vendor' is reserved"),
        (GOOD.replace('"mine"', '"a,b"'), "without commas"),
        (GOOD.replace('["int8"]', '"int8"'), "needs a list of workloads"),
        (GOOD.replace("])", '], needs=["square"])'), "needs is a list of 2d, "),
        (GOOD * 2, "defined twice for int8"),
    ],
)
def test_a_bad_plugin_is_named_with_its_cause(tmp_path, source, message):
    with pytest.raises(crossgemm.InputError, match=message):
        plugins.load_providers([write_plugin(tmp_path, source)])


def test_installed_packages_add_providers_and_a_broken_one_is_skipped(tmp_path, monkeypatch):
    write_plugin(tmp_path, GOOD).rename(tmp_path / "installed_gemm.py")
    info = tmp_path / "installed_gemm-1.0.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Name: installed-gemm\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text(
        "[crossgemm.providers]\ngood = installed_gemm\nbad = absent_gemm\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.warns(UserWarning, match="skipping the plugin bad"):
        assert plugins.load_providers([])["mine"].covers("int8")


@pytest.mark.parametrize(("variant", "fast"), [("accum=fast", True), ("accum=precise", False)])
def test_a_function_that_takes_the_variants_keyword_gets_it(variant, fast):
    seen = set()

    def kernel(a, b, scale_a, scale_b, use_fast_accum=None):
        seen.add(use_fast_accum)
        return crossgemm.scaled_matmul(a, b, scale_a, scale_b)

    assert measure_here(kernel, "fp8-row", (8, 16, 32), variant, timed=False).rows[0].status == "ok"
    assert seen == {fast}


@pytest.mark.triton
@pytest.mark.parametrize("flawed", [False, True])
def test_each_config_of_an_autotuned_kernel_is_checked(tmp_path, backend, flawed):
    source = (ROOT / "examples/autotuned_kernel.py").read_text()
    path = tmp_path / "plugin.py"
    path.write_text(source.replace("columns, acc,", f"columns, acc + ({flawed} and ROWS == 64),"))
    provider = plugins.load_providers([path])["autotuned"]
    case = Case("matmul-fp16", 70, 24, 80)
    (row,) = measure_case(case, [provider], backend, Settings(timed=False)).rows
    expected = ("incorrect", "autotuned, config 2 of 2") if flawed else ("ok", "autotuned")
    assert (row.status, row.implementation) == expected, row.reason


def test_a_required_gpu_that_is_absent_is_a_failure(backend):
    if not backend.interpreted:
        pytest.skip("a GPU is in use")
    with pytest.raises(crossgemm.InputError, match="a GPU is required"):
        measure_here("triton", "int8", (16, 16, 16), require_gpu=True)


def test_inductor():
    row = measure_here("inductor", "matmul-bf16", (32, 32, 32), timed=False).rows[0]
    assert (row.status, row.reason) == ("ok", "")


def test_the_python_api_returns_what_load_runs_reads(tmp_path):
    plugin = write_plugin(tmp_path, GOOD)
    frame = crossgemm.run(workloads=["int8"], shapes=[(32, 16, 16)], plugins=[plugin], out=tmp_path)
    assert list(frame["provider"]) == ["crossgemm", "triton", "torch", "vendor", "mine"]
    assert set(frame["status"]) == {"ok"}
    assert frame.equals(crossgemm.load_runs(tmp_path))


def test_a_shape_too_large_for_the_interpreter_is_still_checked(backend):
    if not backend.interpreted:
        pytest.skip("a GPU takes the whole shape")
    found = measure_here(lambda a, b: a @ b * 0, "matmul-bf16", (16, 8200, 8192), timed=False)
    assert (found.case.m, found.case.n, found.case.k) == (16, 264, 256)
    assert found.rows[0].status == "incorrect"


def test_the_fixtures_variant_is_the_string_that_the_docs_show():
    manual = (ROOT / "docs/own-kernels.md").read_text().partition("## pytest-benchmark")[2]
    (variant,) = re.findall(r'`variant`, a string [^"]*"(.+?)"', manual)
    found = measure_here("triton", "fp8-row", (16, 16, 16), variant, timed=False)
    assert found.case.variant == variant


def test_the_public_names_all_resolve():
    assert crossgemm.__all__ == sorted(crossgemm._HOMES)
    assert all(callable(getattr(crossgemm, name)) for name in crossgemm.__all__)


FIXTURE_TESTS = """
import os
from dataclasses import replace
import pytest, torch, triton
import triton.language as tl
from crossgemm.suite.measure import in_process

def test_right(gemm_benchmark, monkeypatch):
    measure = in_process.measure_here

    def with_known_times(*arguments, **options):
        measurement = measure(*arguments, **options)
        times_us = float(os.environ["TIME_US"]), 20.0
        rows = [replace(row, samples_us=[us] * 6) for row, us in zip(measurement.rows, times_us)]
        return replace(measurement, rows=rows, calls_per_sample=50)

    monkeypatch.setattr(in_process, "measure_here", with_known_times)
    gemm_benchmark(torch.matmul, workload="matmul-fp16", shape=(16, 16, 16))

@triton.jit
def product(a, b, c, scale):
    i = tl.arange(0, 16)[:, None] * 16 + tl.arange(0, 16)[None, :]
    sums = tl.dot(tl.load(a + i), tl.load(b + i).T, tl.zeros((16, 16), tl.float32))
    tl.store(c + i, sums * scale)

@pytest.mark.parametrize("scale", [1.0, 0.0])
def test_triton(gemm_benchmark, scale):
    def kernel(a, b):
        product[(1,)](a, b, out := torch.empty_like(a), scale)
        return out

    gemm_benchmark(kernel, workload="matmul-fp16", shape=(16, 16, 16))

def test_ours(gemm_benchmark):
    gemm_benchmark("crossgemm", workload="matmul-bf16", shape=(16, 16, 16))
"""


def test_the_fixture_hands_our_times_to_pytest_benchmark(tmp_path):
    (tmp_path / "test_kernel.py").write_text(FIXTURE_TESTS)

    def pytest_with(time_us, *options):
        command = [
            sys.executable,
            "-m",
            "pytest",
            "-p",
            "crossgemm.pytest_plugin",
            "--benchmark-only",
            *options,
        ]
        variables = {key: value for key, value in environment().items() if "XDIST" not in key}
        return subprocess.run(
            command,
            cwd=tmp_path,
            env=variables | {"TIME_US": time_us},
            capture_output=True,
            text=True,
        )

    first = pytest_with("10", "--benchmark-json=out.json", "--benchmark-save=old")
    assert "1 failed, 3 passed" in first.stdout
    assert "test_triton[0.0]" in first.stdout.split("short test summary")[1]
    assert "incorrect: on same-sign data" in first.stdout
    saved = json.loads((tmp_path / "out.json").read_text())["benchmarks"][0]
    assert saved["stats"]["median"] == pytest.approx(10e-6)
    assert saved["extra_info"]["speedup_vs_vendor"] == pytest.approx(2)
    slower = pytest_with(
        "11", "-k", "right", "--benchmark-compare", "--benchmark-compare-fail=median:5%"
    )
    assert slower.returncode != 0
    assert "Performance has regressed" in slower.stdout + slower.stderr


def test_torch_compile_cannot_move_the_cache_that_was_compiled_into(monkeypatch):
    """It does so wherever the variable is unset."""
    monkeypatch.delenv("TRITON_CACHE_DIR")
    usual = triton.knobs.cache.dir
    start_triton()
    assert os.environ["TRITON_CACHE_DIR"] == usual
