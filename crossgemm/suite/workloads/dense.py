"""16-bit GEMMs."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

import torch

from crossgemm.backends.base import Backend, Setting
from crossgemm.specs import Case
from crossgemm.suite.workloads.base import Implementation
from crossgemm.suite.workloads.gemm import GemmWorkload


class Dense(GemmWorkload):
    def formula(self, case: Case, backend: Backend) -> Callable[..., torch.Tensor]:
        return torch.matmul

    def vendor(self, case: Case, backend: Backend) -> list[Implementation]:
        return [
            replace(
                library, name=library.name + suffix, setting=partial(_both, library.setting, mode)
            )
            for library in super().vendor(case, backend)
            for suffix, mode in backend.matmul_modes().items()
        ]


@contextmanager
def _both(first: Setting, second: Setting) -> Iterator[None]:
    with first(), second():
        yield


WORKLOADS = (
    Dense("matmul-fp16", "fp16 in and out, summed in fp32", torch.float16),
    Dense("matmul-bf16", "bf16 in and out, summed in fp32", torch.bfloat16),
)
