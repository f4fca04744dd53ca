"""Work that is done ahead, or only once, must not change what is measured."""

import fcntl
from pathlib import Path

import pytest
import torch

from crossgemm.specs import Case
from crossgemm.suite.measure import ceilings, inductor_timing
from crossgemm.suite.measure.case import measure_case
from crossgemm.suite.measure.planning import plan_case
from crossgemm.suite.measure.precompile import precompile
from crossgemm.suite.measure.providers import InductorProvider, VendorProvider
from crossgemm.suite.processes import ahead
from crossgemm.suite.processes import supervisor as supervising
from crossgemm.suite.run.progress import Progress
from crossgemm.suite.settings import PlannedCase, Settings
from crossgemm.suite.workloads.base import Implementation
from crossgemm.suite.workloads.gemm import calling


def test_precompiling_calls_as_the_gate_does_and_times_alone(backend, monkeypatch, tmp_path):
    from torch._inductor.runtime.benchmarking import benchmarker

    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path))
    seen = []

    def benchmark(call):
        with next(tmp_path.glob("*.lock")).open() as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                seen.append("alone")

    def autotuning(a, b):
        seen.append((b.stride(), torch.is_grad_enabled()))
        benchmarker.benchmark_gpu(lambda: None)
        raise RuntimeError("costs this implementation only")

    class Rival(VendorProvider):
        def implementations(self, case, backend, settings):
            bind = calling(autotuning)
            return [Implementation("", bind, compiles=one) for one in (True, False, True)]

    monkeypatch.setattr(benchmarker, "benchmark_gpu", benchmark)
    precompile(Case("matmul-bf16", 4, 8, 16, "pad=8"), Rival(), backend, Settings())
    assert seen == [((1, 24), False), "alone"] * 2


@pytest.mark.parametrize("ahead_of_time", [True, False])
def test_inductor_times_its_choices_behind_a_hold(backend, monkeypatch, tmp_path, ahead_of_time):
    from torch._inductor.runtime.benchmarking import benchmarker

    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path))
    queued, times = [], []

    def benchmark(call, *, launches):
        for _ in range(launches):
            call()
        return 1.5

    def autotuning(a, b):
        if not times:
            times.append(benchmarker.benchmark_gpu(lambda: queued.append("."), launches=70))
        return a @ b

    class Rival(VendorProvider):
        def implementations(self, case, backend, settings):
            return [Implementation("", calling(autotuning), compiles=True)]

    monkeypatch.setattr(benchmarker, "benchmark_gpu", benchmark)
    spin = {(1,): lambda *_, **__: queued.append("|")}
    monkeypatch.setattr(inductor_timing, "spin_kernel", spin)
    case, settings = Case("matmul-bf16", 4, 8, 16), Settings(timed=False)
    if ahead_of_time:
        precompile(case, Rival(), backend, settings)
    else:
        assert measure_case(case, [Rival()], backend, settings).rows[0].status == "ok"
    assert [len(run) for run in "".join(queued).split("|")] == [31, 32, 7]
    assert times == [1.5]
    assert benchmarker.benchmark_gpu is benchmark


def test_precompiling_processes_may_die_and_are_gone_before_timing(tmp_path, monkeypatch):
    monkeypatch.setattr(supervising, "DEVICE_SERVICE", "tests.suite.scripted_device:Service")
    monkeypatch.setattr(ahead, "pool_size", lambda: 8)
    monkeypatch.setattr(ahead, "HOST_BYTES_A_PROCESS", 1)
    planned = [PlannedCase(Case("w8a16", m, 1, 1), ("inductor",)) for m in range(12)]
    with supervising.Supervisor(Settings(), Progress(quiet=True), {"JOBS": str(tmp_path)}) as one:
        one.compile_ahead(planned)
        ids = [(tmp_path / str(m)).read_text() for m in range(12)]
        assert len(set(ids)) <= 3  # the device has room for two, and one died
        assert not any(Path("/proc", pid).exists() for pid in ids)


def test_our_kernels_start_compiling_once_the_rivals_have(tmp_path, monkeypatch):
    monkeypatch.setattr(supervising, "DEVICE_SERVICE", "tests.suite.scripted_device:Service")
    monkeypatch.setattr(ahead, "pool_size", lambda: 8)
    monkeypatch.setattr(ahead, "HOST_BYTES_A_PROCESS", 1)
    planned = [PlannedCase(Case("w8a16", m, 1, 1), ("inductor",)) for m in range(4, 10)]
    done = []
    monkeypatch.setattr(ahead.CompileAhead, "start", lambda *_: done.append([*tmp_path.iterdir()]))
    with supervising.Supervisor(Settings(), Progress(quiet=True), {"JOBS": str(tmp_path)}) as one:
        one.compile_ahead(planned)
    assert [len(jobs) for jobs in done] == [6]


@pytest.mark.parametrize(
    ("runs_here", "named", "enters"),
    [(True, (), False), (False, (), True), (True, ("inductor", "vendor"), True)],
)
def test_inductor_stands_in_only_where_no_open_library_runs(backend, runs_here, named, enters):
    class Library(VendorProvider):
        def is_library(self, backend):
            return runs_here

    providers = [InductorProvider(), Library()]
    planned = plan_case(Case("w8a16", 16, 16, 16), providers, backend, Settings(named))
    assert ("inductor" in planned.providers) == enters


@pytest.mark.triton
def test_the_copy_probe_moves_the_bytes_that_it_counts(backend):
    for calls in ceilings._memory_rivals(backend, 1 << 16, copying=True):
        source, target = calls[0].args[:2]
        target.zero_()
        calls[0]()
        assert source.nbytes + target.nbytes == 1 << 16
        assert torch.equal(source, target)
