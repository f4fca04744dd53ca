"""A Hopper on the CPU, whose clock moves only by what each call says that it costs."""

from contextlib import nullcontext
from dataclasses import replace
from itertools import count
from types import SimpleNamespace

import torch

from crossgemm.backends.base import Library
from crossgemm.backends.chips import CHIPS
from crossgemm.backends.nvidia.cuda import CudaBackend
from crossgemm.ops.calling import config_for
from crossgemm.suite.measure import timer
from crossgemm.suite.workloads.registry import WORKLOADS

SPACER_US = 1.5


class Simulated(CudaBackend):
    torch_device = "cpu"

    def __init__(self, monkeypatch, **device):
        super().__init__(replace(CHIPS["sm_90"], **{"cache_bytes": 0} | device))
        self.now_us, self.log, self._is_timing = 0.0, [], False
        self._monkeypatch = monkeypatch
        monkeypatch.setattr(timer, "MAX_CALLS", 2)
        monkeypatch.setattr(timer, "_spacer", lambda _: lambda: self.spend("spacer", SPACER_US))
        wall_clock = SimpleNamespace(perf_counter=count(step=0.04).__next__)
        monkeypatch.setattr(timer, "time", wall_clock)  # so that a warm-up takes few rounds
        monkeypatch.setattr(torch.compiler, "reset", lambda: None)

    def spend(self, what, cost_us):
        self.log.append(what)
        self.now_us += cost_us

    def kernel(self, cost_us, function=torch.matmul):
        def call(*operands, **keywords):
            self.spend("call", cost_us)
            return function(*operands, **keywords)

        return call

    def replace_op(self, case, cost_us, is_wrong=lambda config: False):
        """With one that chooses its config as the real op does, and costs what that config does."""
        workload = WORKLOADS[case.workload]
        problem = workload.problem(case, self)

        def op(a, b, out=None):
            config = config_for(self, problem)
            self.spend((config, out is not None), cost_us(config))
            return torch.matmul(a, b, out=out).mul_(2 if is_wrong(config) else 1)

        self._monkeypatch.setattr(type(workload), "op", staticmethod(op))

    @property
    def runtime(self):
        def event(enable_timing):
            def record():
                mark.at_us, self._is_timing = self.now_us, not self._is_timing

            mark = SimpleNamespace(record=record)
            mark.elapsed_time = lambda end: (end.at_us - mark.at_us) / 1e3
            return mark

        return SimpleNamespace(Event=event, Stream=object, stream=nullcontext, synchronize=int)

    def capture(self, work):
        before = self.now_us
        work()
        cost_us = self.now_us - before
        return lambda: self.spend("sample", cost_us) if self._is_timing else work()

    def libraries(self, problem, by_torch, *like):
        return [Library("torch on the CPU", self.kernel(100, by_torch), weakness="it is a CPU")]

    def telemetry(self):
        return {}
