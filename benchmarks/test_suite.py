"""The suite under pytest-benchmark: pytest --benchmark-only."""

import pytest

from crossgemm.backends.registry import live_backend
from crossgemm.suite.shapes.suites import SUITES
from crossgemm.suite.workloads.cases import expand_cases

SUITE = SUITES["smoke" if live_backend().interpreted else "quick"]


@pytest.mark.parametrize("provider", ["triton", "native", "vendor"])
@pytest.mark.parametrize(
    "case",
    [case for case, _ in expand_cases(SUITE.every_shape, (), "")],
    ids=lambda case: "-".join([case.workload, *case.variant.split(), case.shape]),
)
def test_gemm(gemm_benchmark, case, provider):
    gemm_benchmark(
        provider,
        workload=case.workload,
        shape=(case.m, case.n, case.k),
        variant=case.variant,
        experts=case.experts or None,
    )
