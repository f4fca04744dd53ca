"""A whole measurement on a backend that has no graphs, as Intel's has none."""

from collections import defaultdict
from contextlib import nullcontext
from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch

from crossgemm.backends.chips import CHIPS
from crossgemm.backends.intel.xpu import XpuBackend
from crossgemm.specs import Case
from crossgemm.suite.measure import case as measure
from crossgemm.suite.measure import timer
from crossgemm.suite.measure.providers import BUILT_IN
from crossgemm.suite.settings import Settings

PROVIDERS = [one for one in BUILT_IN if one.name in ("triton", "torch", "vendor")]
SETTINGS = Settings(tuning="defaults")


@pytest.mark.gpu
def test_on_the_gpu(backend):
    class Graphless(type(backend)):
        has_graphs = False

        def capture(self, work):
            raise AssertionError("captured a graph")

    case = Case("matmul-fp16", 128, 4096, 4096)
    measurement = measure.measure_case(case, PROVIDERS, Graphless(backend.device), SETTINGS)
    assert measurement.timer == "events"
    assert [row.status for row in measurement.rows] == ["ok"] * 3
    assert all(len(row.samples_us) >= timer.MIN_ROUNDS for row in measurement.rows)
    assert all(min(row.samples_us) > 0 for row in measurement.rows)


def test_on_a_made_up_xpu_that_has_no_torch_cuda(backend, monkeypatch):
    if not backend.interpreted:
        pytest.skip("a GPU is in use")
    log = []

    class Event:
        def __init__(self, enable_timing):
            assert enable_timing

        def record(self):
            log.append("event")

        def elapsed_time(self, end):
            return 0.25

    class InterpretedXpu(XpuBackend):
        torch_device = "cpu"
        runtime = SimpleNamespace(
            Event=Event,
            Stream=object,
            stream=nullcontext,
            synchronize=lambda: None,
            empty_cache=lambda: None,
            memory_reserved=lambda: 0,
        )

    for name in ("Event", "Stream", "CUDAGraph", "synchronize", "current_stream", "mem_get_info"):
        monkeypatch.delattr(torch.cuda, name)
    monkeypatch.setattr(torch.compiler, "reset", lambda: None)  # its import reads those names
    spin = defaultdict(lambda: lambda *arguments, **options: log.append("hold"))
    monkeypatch.setattr(timer, "spin_kernel", spin)
    monkeypatch.setattr(measure, "SUSTAINED", timer.Pace(0, rounds=2, budget_s=9))
    monkeypatch.setattr(timer, "SAMPLE_US", 1e-9)
    monkeypatch.setattr(timer, "SPACERS_A_SAMPLE", 10)
    arc = InterpretedXpu(replace(CHIPS["xe2"], cache_bytes=0))
    measurement = measure.measure_case(Case("matmul-fp16", 16, 64, 64), PROVIDERS, arc, SETTINGS)

    assert measurement.timer == "events"
    assert [(row.status, row.samples_us) for row in measurement.rows] == [("ok", [225.0] * 2)] * 3
    assert measurement.rows[2].implementation == "oneDNN"
    assert "hold event event " * 8 in " ".join(log)  # each sample waits behind a hold
