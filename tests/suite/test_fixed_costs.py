"""Work that is done ahead, or only once, must not change what is measured."""

from contextlib import nullcontext
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

from crossgemm.specs import Case
from crossgemm.suite.gate import contender as gate
from crossgemm.suite.measure import case as measure
from crossgemm.suite.measure import ceilings
from crossgemm.suite.measure.precompile import precompile
from crossgemm.suite.measure.providers import TorchProvider, VendorProvider
from crossgemm.suite.processes import supervisor as supervising
from crossgemm.suite.run.progress import Progress
from crossgemm.suite.settings import PlannedCase, Settings
from crossgemm.suite.tuning import tuner
from crossgemm.suite.workloads.base import Implementation
from crossgemm.suite.workloads.gemm import calling


def test_precompiling_stops_each_call_where_it_would_time(backend):
    from torch._inductor.runtime.benchmarking import benchmarker

    seen = []

    def autotuning(a, b):
        seen.append((b.stride(), torch.is_grad_enabled(), bool(a.any())))
        try:
            benchmarker.benchmark(lambda: None, device=backend.torch_device)
        except Exception:  # as inductor treats a candidate that fails
            seen.append("chose another")
        seen.append("chose")

    class Rival(VendorProvider):
        def implementations(self, case, backend, settings):
            bind = calling(autotuning)
            return [Implementation("", bind, compiles=one) for one in (True, False, True)]

    assert not precompile(Case("matmul-bf16", 4, 8, 16, "pad=8"), Rival(), backend, Settings())
    assert seen == [((1, 24), False, False)] * 2
    assert benchmarker.benchmark_cpu(lambda: None, warmup=0, rep=1) >= 0


@pytest.mark.parametrize("descends", [False, True])
def test_only_coordinate_descent_may_time_and_it_saves_nothing(backend, monkeypatch, descends):
    from torch._inductor.runtime.benchmarking import benchmarker
    from torch._inductor.runtime.triton_heuristics import CachingAutotuner

    events = []

    def run(kernel, *arguments):
        benchmarker.benchmark_cpu(lambda: None, warmup=0, rep=1)
        events.append("timed")
        if kernel.save_cache_hook:
            kernel.save_cache_hook("saved")

    class Rival(VendorProvider):
        def implementations(self, case, backend, settings):
            meta = {"coordinate_descent_tuning": descends}
            kernel = SimpleNamespace(inductor_meta=meta, save_cache_hook=events.append)
            return [
                Implementation("", calling(partial(CachingAutotuner.run, kernel)), compiles=True)
            ]

    monkeypatch.setattr(CachingAutotuner, "run", run)
    assert precompile(Case("matmul-bf16", 4, 8, 16), Rival(), backend, Settings()) == descends
    assert events == (["timed"] if descends else [])


def test_precompiling_processes_may_die_and_are_gone_before_timing(tmp_path, monkeypatch):
    monkeypatch.setattr(supervising, "DEVICE_SERVICE", "tests.suite.scripted_device:Service")
    monkeypatch.setattr(supervising, "pool_size", lambda: 8)
    monkeypatch.setattr(supervising, "HOST_BYTES_A_PROCESS", 1)
    planned = [PlannedCase(Case("w8a16", m, 1, 1), ("inductor",)) for m in range(12)]
    with supervising.Supervisor(Settings(), Progress(quiet=True), {"JOBS": str(tmp_path)}) as one:
        one.compile_ahead(None, planned)
        ids = [(tmp_path / str(m)).read_text() for m in range(12)]
        assert len(set(ids)) <= 4  # the device has room for two; one died, and one was spent
        assert ids[5] not in ids[6:]
        assert not any(Path("/proc", pid).exists() for pid in ids)
        assert not one.losses


def test_a_shared_baseline_is_ranked_once(backend, monkeypatch):
    ranked = []

    def rank(contenders):
        ranked.append(contenders[0].bench.case.workload)
        return tuner.Ranking(contenders[-1:], {})

    modes = {"": nullcontext, ", other": nullcontext}
    monkeypatch.setattr(type(backend), "matmul_modes", lambda self: modes)
    monkeypatch.setattr(measure._CaseRun, "is_timed", True)
    monkeypatch.setattr(measure, "race", lambda backend, recordings, *_, **__: [[1.0]])
    monkeypatch.setattr(tuner, "rank", rank)
    monkeypatch.setattr(gate, "calls_per_sample", lambda *_: 1)
    winners = {}
    for workload, variant in [
        ("matmul-bf16", ""),
        ("int8-scaled", ""),
        ("w8a16", "dtype=fp16"),
        ("fp8-row", "accum=fast pad=8"),
    ]:
        case = Case(workload, 4, 8, 16, variant)
        (row,) = measure.measure_case(
            case, [TorchProvider()], backend, Settings(), winners=winners
        ).rows
        assert (row.status, row.implementation) == ("ok", "torch.matmul, other")
    assert ranked == ["matmul-bf16", "w8a16", "fp8-row"]  # another type, or other strides


@pytest.mark.triton
def test_the_copy_probe_moves_the_bytes_that_it_counts(backend):
    for calls in ceilings._memory_rivals(backend, 1 << 16, copying=True):
        source, target = calls[0].args[:2]
        target.zero_()
        calls[0]()
        assert source.nbytes + target.nbytes == 1 << 16
        assert torch.equal(source, target)
