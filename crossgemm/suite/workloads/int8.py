"""int8 GEMMs, summed exactly in int32."""

from collections.abc import Callable
from dataclasses import replace

import torch

from crossgemm.backends.base import Backend
from crossgemm.errors import Unsupported
from crossgemm.specs import Case
from crossgemm.suite.workloads.base import Dataset, Implementation, Operands
from crossgemm.suite.workloads.gemm import GemmWorkload, followed_by

LONGEST_K = 2**17 - 1  # K × 128² must fit in int32


class Int8Operands(GemmWorkload):
    def templates(self, case: Case, backend: Backend) -> tuple[Operands, torch.Tensor]:
        if case.k > LONGEST_K:
            raise Unsupported(f"int8 sums can overflow int32 when K is over {LONGEST_K}")
        return super().templates(case, backend)


class Int8(Int8Operands):
    def draw_random(self, case: Case, backend: Backend, dataset: Dataset) -> Operands:
        generator = torch.Generator(backend.torch_device).manual_seed(dataset.seed)
        high = 0 if dataset.same_sign else 128  # either way −128 occurs
        return tuple(
            torch.randint(
                -128,
                high,
                like.shape,
                generator=generator,
                dtype=torch.int8,
                device=generator.device,
            )
            for like in self.templates(case, backend)[0]
        )

    def formula(self, case: Case, backend: Backend) -> Callable[..., torch.Tensor]:
        _refuse_batches(case)
        return torch._int_mm


class Int8Scaled(Int8Operands):
    def formula(self, case: Case, backend: Backend) -> Callable[..., torch.Tensor]:
        _refuse_batches(case)
        return lambda a, b, scale_a, scale_b: _rescale(torch._int_mm(a, b), scale_a, scale_b)

    def vendor(self, case: Case, backend: Backend) -> list[Implementation]:
        # No library call scales an int8 product, and eager scaling would be a straw man.
        compiles = not backend.interpreted
        rescale = torch.compile(_rescale, dynamic=False) if compiles else _rescale
        return [
            replace(
                followed_by(gemm, rescale, " + compiled scaling" * compiles, operands=2),
                compiles=compiles,
                weakness=gemm.weakness or "it scales in a second kernel, from int32 sums in memory",
            )
            for gemm in UNSCALED.vendor(case, backend)
        ]


def _rescale(sums: torch.Tensor, scale_a: torch.Tensor, scale_b: torch.Tensor) -> torch.Tensor:
    return (sums * scale_a * scale_b).to(torch.bfloat16)


def _refuse_batches(case: Case) -> None:
    if case.batch > 1:
        raise Unsupported("torch._int_mm has no batched form")


UNSCALED = Int8("int8", "int8 in, exact int32 out", torch.int32)
WORKLOADS = (
    UNSCALED,
    Int8Scaled("int8-scaled", "int8 in, row and column scales, bf16 out", torch.bfloat16),
)
