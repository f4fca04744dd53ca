"""The suite under pytest-benchmark: pytest --benchmark-only."""

import pytest

from crossgemm.backends.registry import live_backend
from crossgemm.suite.shapes.suites import SUITES
from crossgemm.suite.workloads.registry import WORKLOADS

SHAPES = SUITES["smoke" if live_backend().interpreted else "quick"].shapes


@pytest.mark.parametrize("provider", ["triton", "native", "vendor"])
@pytest.mark.parametrize("shape", SHAPES, ids=lambda shape: f"{shape.m}x{shape.n}x{shape.k}")
@pytest.mark.parametrize(
    ("workload", "variant"),
    [
        pytest.param(workload.name, variant, id="-".join([workload.name, *variant.split()]))
        for workload in WORKLOADS.values()
        for variant in workload.variants
    ],
)
def test_gemm(gemm_benchmark, workload, variant, shape, provider):
    gemm_benchmark(provider, workload=workload, shape=(shape.m, shape.n, shape.k), variant=variant)
