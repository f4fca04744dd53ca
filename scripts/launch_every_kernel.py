"""Launches each workload's every candidate once on ragged shapes, for a memory checker to watch.

PYTORCH_NO_CUDA_MEMORY_CACHING=1 compute-sanitizer python -m scripts.launch_every_kernel

Each tensor is an allocation of its own, so the checker sees any access outside it.
"""

import itertools
from contextlib import suppress

import torch
from torch.utils._pytree import tree_map

from crossgemm.backends.registry import live_backend
from crossgemm.errors import Unsupported
from crossgemm.ops.selection import candidates_of
from crossgemm.specs import Case
from crossgemm.suite.workloads.base import TIMED
from crossgemm.suite.workloads.registry import WORKLOADS

SHAPES = ((5, 144, 2896), (130, 144, 208), (67, 99, 133))


def main() -> None:
    backend, launches = live_backend(), 0
    for workload, shape in itertools.product(WORKLOADS.values(), SHAPES):
        if workload.family == "activation":
            shape = shape[0], 2 * shape[2], 0
        case = Case(workload.name, *shape, workload.variants[0])
        for provider in ("triton", "native"):
            with suppress(Unsupported):
                problem = workload.problem(case, backend)
                configs = candidates_of(backend, problem, provider)
                templates = workload.templates(case, backend)
                operands, out = tree_map(
                    lambda like: torch.empty_like(like, device=backend.torch_device), templates
                )
                tree_map(torch.Tensor.copy_, operands, workload.draw(case, backend, TIMED))
                for config in configs:
                    workload.launch(operands, out, problem, config, backend.device.cores)()
                    backend.synchronize()
                    launches += 1
    print(f"{launches} launches on {backend.device.name}")


if __name__ == "__main__":
    main()
