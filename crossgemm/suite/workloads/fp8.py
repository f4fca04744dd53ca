"""FP8 e4m3 GEMMs with one scale a tensor, or one a row and column."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import torch

from crossgemm.backends.base import Backend
from crossgemm.errors import Unsupported
from crossgemm.specs import Case
from crossgemm.suite.gate.reference import Expected
from crossgemm.suite.gate.rounding import Summation
from crossgemm.suite.workloads.base import Dataset, Operands
from crossgemm.suite.workloads.gemm import GemmWorkload


class Fp8(GemmWorkload):
    variants = ("accum=precise", "accum=fast")
    expects_native = True

    def keywords(self, case: Case) -> dict[str, Any]:
        return {"use_fast_accum": _is_fast(case)}

    def draw_random(self, case: Case, backend: Backend, dataset: Dataset) -> Operands:
        a, b, *scales = super().draw_random(case, backend, dataset)
        if _is_constant(case, dataset):  # small equal terms, which a coarse accumulator soon drops
            return torch.full_like(a, 1 / 32), torch.full_like(b, 3), *map(torch.ones_like, scales)
        return a, b, *scales

    def formula(self, case: Case, backend: Backend) -> Callable[..., torch.Tensor]:
        if case.batch > 1:
            raise Unsupported("torch._scaled_mm has no batched form")
        return partial(torch._scaled_mm, out_dtype=self.out_dtype, **self.keywords(case))

    def summation(self, case: Case, dataset: Dataset) -> Summation:
        summation = super().summation(case, dataset)
        if _is_fast(case):
            return replace(summation, fp8_chain=case.k)
        return replace(summation, exact=_is_constant(case, dataset))

    def expect(
        self, case: Case, backend: Backend, operands: Operands, dataset: Dataset
    ) -> Expected:
        expected = super().expect(case, backend, operands, dataset)
        if _is_fast(case) and not dataset.is_extreme:
            with suppress(RuntimeError, ValueError, Unsupported):  # then the derived bound stands
                expected.library_error = expected.distance(self.formula(case, backend)(*operands))
        return expected


def _is_fast(case: Case) -> bool:
    return case.options.get("accum") == "fast"


def _is_constant(case: Case, dataset: Dataset) -> bool:
    return dataset.same_sign and case.options.get("data") == "constant"


WORKLOADS = (
    Fp8("fp8-tensor", "e4m3 in, one scale a tensor, fp16 out", torch.float16),
    Fp8("fp8-row", "e4m3 in, row and column scales, bf16 out", torch.bfloat16),
)
