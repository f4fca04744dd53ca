"""16-bit GEMMs."""

from collections.abc import Callable

import torch

from crossgemm.backends.base import Backend
from crossgemm.specs import Case
from crossgemm.suite.workloads.gemm import GemmWorkload


class Dense(GemmWorkload):
    def formula(self, case: Case, backend: Backend) -> Callable[..., torch.Tensor]:
        return torch.matmul


WORKLOADS = (
    Dense("matmul-fp16", "fp16 in and out, summed in fp32", torch.float16),
    Dense("matmul-bf16", "bf16 in and out, summed in fp32", torch.bfloat16),
)
