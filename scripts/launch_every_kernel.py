"""Launches each workload's every candidate once on ragged shapes, for a memory checker to watch.

export PYTORCH_NO_CUDA_MEMORY_CACHING=1
compute-sanitizer --report-api-errors no python -m scripts.launch_every_kernel

Each tensor is an allocation of its own, so the checker sees any access outside it.
"""

import itertools
from collections.abc import Iterator
from contextlib import suppress
from functools import partial

import torch
from torch.utils._pytree import tree_map_only

from crossgemm.backends.registry import live_backend
from crossgemm.errors import Unsupported
from crossgemm.ops.selection import candidates_of
from crossgemm.specs import Case
from crossgemm.suite.workloads.base import TIMED, tensors_of
from crossgemm.suite.workloads.registry import WORKLOADS

SHAPES = ((5, 144, 2896), (130, 144, 208), (67, 99, 133))


def cases() -> Iterator[Case]:
    for workload, (m, n, k) in itertools.product(WORKLOADS.values(), SHAPES):
        variants = workload.variants[:1]
        if workload.family == "activation":
            n, k = 2 * k, 0
        if workload.family in ("swiglu", "moe"):
            n *= 2  # gate and up
        if workload.family == "moe":  # gathered rows have loads of their own
            variants += workload.other_variants[:1]
        yield from (Case(workload.name, m, n, k, variant) for variant in variants)


def main() -> None:
    backend, launches = live_backend(), 0
    for case in cases():
        workload = WORKLOADS[case.workload]
        for provider in ("triton", "native"):
            with suppress(Unsupported):
                problem = workload.problem(case, backend)
                configs = candidates_of(backend, problem, provider)
                templates = workload.templates(case, backend)
                allocate = partial(torch.empty_like, device=backend.torch_device)
                operands, out = tree_map_only(torch.Tensor, allocate, templates)
                drawn = workload.draw(case, backend, TIMED)
                for target, values in zip(tensors_of(operands), tensors_of(drawn), strict=True):
                    target.copy_(values)
                for config in configs:
                    workload.launch(operands, out, problem, config, backend.device.cores)()
                    backend.synchronize()
                    launches += 1
    print(f"{launches} launches on {backend.device.name}")


if __name__ == "__main__":
    main()
