"""The op, the tuner, the suite and the offline compiler make the same launch."""

from contextlib import suppress
from dataclasses import replace

import pytest
import torch

import crossgemm
from crossgemm.backends.chips import CHIPS
from crossgemm.backends.registry import backend_for
from crossgemm.errors import Unsupported
from crossgemm.kernels import probes
from crossgemm.kernels.launch import Launcher, Tensors
from crossgemm.kernels.registry import KERNELS
from crossgemm.kernels.sm90.wgmma_launch import WgmmaLauncher
from crossgemm.kernels.triton_launch import TritonLauncher
from crossgemm.ops import calling
from crossgemm.ops.selection import candidates_of
from crossgemm.specs import Case, KernelConfig
from crossgemm.suite.gate.bench import GuardedCopies
from crossgemm.suite.workloads.registry import WORKLOADS


def declared(launcher):
    if isinstance(launcher, WgmmaLauncher):
        return launcher.problem, launcher.config, launcher.numbers, launcher.boxes
    return launcher.kernel, launcher.programs, launcher.arguments, launcher.options


@pytest.mark.parametrize("workload", WORKLOADS.values(), ids=WORKLOADS)
def test_every_route_declares_the_same_launch(workload, backend, monkeypatch):
    seen, hopper = [], backend_for(replace(CHIPS["sm_90"], cores=backend.device.cores))
    monkeypatch.setattr(calling, "_plans", {})

    def note(self, tensors, addresses, stream):
        own = addresses[: len(addresses) - len(self.workspace)]
        seen.append((declared(self), self.workspace, own))

    for kind in (TritonLauncher, WgmmaLauncher):
        monkeypatch.setattr(kind, "launch", note)
    for m in (8, 256):
        k = 0 if workload.family == "activation" else 1024
        case = Case(workload.name, m, 512, k, workload.variants[0])
        problem, templates = workload.problem(case, hopper), workload.templates(case, hopper)
        ((operands, out),) = GuardedCopies(templates, 1, backend.torch_device).copies
        configs = candidates_of(hopper, problem, "triton")[:2]
        with suppress(Unsupported):
            configs += candidates_of(hopper, problem, "native")[:1]
        for config in configs:
            seen.clear()
            workload.launch(operands, out, problem, config, hopper.device.cores)()
            with calling.forced(config):
                for _ in ("checked", "by its plan"):
                    workload.op(*operands, out=out, **workload.keywords(case))
            assert seen == [seen[0]] * 3, config.label
            offline = workload.launch(*templates, problem, config, hopper.device.cores)
            assert declared(offline.launcher) == seen[0][0], config.label


class ToyLauncher(Launcher):
    """No Triton in it."""

    def __init__(self, views, problem, config, cores):
        super().__init__(views, problem, config, cores)
        self.sums = self.scratch(problem.m * problem.n, torch.float32).slot
        self.arrivals = self.counters(3).slot

    def compile(self):
        raise NotImplementedError

    def launch(self, tensors, addresses, stream):
        assert addresses == [0 if one is None else one.data_ptr() for one in tensors]
        assert tensors[self.arrivals][:3].tolist() == [0, 0, 0]
        given = Tensors(*tensors[: self.sums])
        sums = tensors[self.sums].view(given.out.shape)
        given.out.copy_(torch.mm(given.a.float(), given.b.float(), out=sums))


def test_a_new_kernel_is_a_class_and_a_line(backend, monkeypatch):
    monkeypatch.setattr(probes, "ToyLauncher", ToyLauncher, raising=False)
    monkeypatch.setitem(KERNELS, "toy", ("probes", "ToyLauncher"))
    with calling.forced(KernelConfig(24, 40, 64, kernel="toy")):
        for _ in ("checked", "by its plan"):
            a, b = (torch.randint(-3, 4, (8, 8), device=backend.torch_device) for _ in "ab")
            assert torch.equal(crossgemm.matmul(a.half(), b.half()), a.half() @ b.half())
        one = torch.ones((), device=a.device)
        with pytest.raises(Unsupported, match="the toy kernel has no tensor scale"):
            crossgemm.scaled_matmul(a.to(torch.int8), b.to(torch.int8), one, one)
