"""Launches that may run at once never share counters, and a graph zeroes none."""

from contextlib import nullcontext
from types import SimpleNamespace

import pytest
import torch

import crossgemm
from crossgemm.ops import calling
from crossgemm.ops.counters import ARENA_COUNTERS, Counters, counters_of
from crossgemm.specs import KernelConfig


class Driver:
    interpreted = False
    runtime = SimpleNamespace(current_stream=lambda _: SimpleNamespace(synchronize=lambda: None))
    capture = None

    def capture_id(self, stream):
        return self.capture


def test_each_stream_and_graph_has_its_own_and_capturing_zeroes_nothing(monkeypatch):
    driver = Driver()
    counters = Counters(driver, torch.device("cpu"))
    taken = [counters.zeroed(100, stream) for stream in (1, 2)]
    monkeypatch.setattr(torch, "zeros", None)
    for driver.capture in (1, 2):
        for stream in (1, 2):
            taken.append(counters.zeroed(100, stream))
            assert counters.zeroed(7, stream) is taken[-1]
    taken.append(counters.zeroed(1000, 2))
    assert len(taken[-1]) >= 1000
    for one in taken:
        assert not one.any()
        one.fill_(1)


def test_a_capture_that_outgrows_the_arena_still_gets_zeros():
    driver = Driver()
    counters = Counters(driver, torch.device("cpu"))
    counters.zeroed(1, 0)
    for driver.capture in range(6):
        taken = counters.zeroed(ARENA_COUNTERS // 4, 0)
        assert len(taken) == ARENA_COUNTERS // 4 and not taken.any()
        taken.fill_(1)


@pytest.mark.gpu
def test_graphs_that_split_k_replay_side_by_side(backend):
    if not backend.has_graphs:
        pytest.skip("the backend has no graphs")
    a = torch.randn(2, 16, 8192, device=backend.torch_device, dtype=torch.bfloat16)
    b = torch.randn(512, 8192, device=backend.torch_device, dtype=torch.bfloat16).T
    outs = torch.empty(2, 16, 512, device=a.device, dtype=a.dtype)
    config = KernelConfig(16, 64, 64, schedule="split_k", split_k=4)
    with calling.forced(config), backend.private_stream():
        backend.synchronize()
        expected = torch.stack([crossgemm.matmul(one, b) for one in a])
        replays = [
            backend.capture(lambda i=i: [crossgemm.matmul(a[i], b, out=outs[i]) for _ in range(20)])
            for i in range(2)
        ]
    backend.synchronize()
    streams = [backend.runtime.Stream() for _ in replays]
    for _ in range(20):
        for stream, replay in zip(streams, replays, strict=True):
            with backend.runtime.stream(stream):
                replay()
    backend.synchronize()
    assert torch.equal(outs, expected)


@pytest.mark.gpu
@pytest.mark.parametrize("splits", [False, True], ids=["as chosen", "portable split-K"])
def test_torch_compile_can_make_graphs_of_its_own(backend, splits):
    a = torch.randn(1, 4096, device=backend.torch_device, dtype=torch.bfloat16)
    b = torch.randn(4096, 4096, device=a.device, dtype=a.dtype).T
    config = KernelConfig(16, 64, 64, schedule="split_k", split_k=2)
    torch.compiler.reset()
    counters_of.cache_clear()  # so that the first are made while a graph is warmed up
    calling.forget_choices()
    compiled = torch.compile(crossgemm.matmul, mode="reduce-overhead", fullgraph=True)
    with calling.forced(config) if splits else nullcontext():
        results = [compiled(a, b).clone() for _ in range(4)]
        assert all(torch.equal(one, crossgemm.matmul(a, b)) for one in results)
