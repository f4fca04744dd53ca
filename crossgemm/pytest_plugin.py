"""The gemm_benchmark fixture. pytest loads this in every project, so it imports little."""

from collections.abc import Callable
from typing import Any

import pytest


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption(
        "--gemm-require-gpu", action="store_true", help="Fail gemm_benchmark if there is no GPU."
    )


@pytest.fixture
def gemm_benchmark(benchmark: Any, pytestconfig: pytest.Config) -> Callable[..., None]:
    """Verify a GEMM kernel and record its device time with pytest-benchmark."""

    def run(
        kernel: Callable[..., Any] | str,
        *,
        workload: str,
        shape: tuple[int, int, int],
        variant: str = "",
        prepare: Callable[..., Any] | None = None,
        experts: int | None = None,
    ) -> None:
        __tracebackhide__ = True
        from crossgemm.errors import Unsupported
        from crossgemm.results.statistics import median_estimate, paired_ratios
        from crossgemm.suite.measure.in_process import measure_here

        benchmark._mode = "gemm_benchmark(...)"  # the fixture counts as used, even with no time
        try:
            measurement = measure_here(
                kernel,
                workload,
                shape,
                variant,
                prepare,
                timed=benchmark.enabled,
                experts=experts,
                require_gpu=pytestconfig.getoption("gemm_require_gpu"),
            )
        except Unsupported as reason:
            pytest.skip(str(reason))
        row, *rivals = measurement.rows
        if row.status == "unsupported":
            pytest.skip(row.reason)
        if row.status != "ok":
            pytest.fail(f"{row.status}: {row.reason}", pytrace=False)
        if not row.samples_us:  # the interpreter, or --benchmark-disable
            return
        benchmark.group = benchmark.group or measurement.case.label
        benchmark.extra_info.update(
            measurement.telemetry,
            timer=measurement.timer,
            implementation=row.implementation,
            error=row.error,
        )
        for rival in rivals:
            if rival.samples_us:
                speedup = median_estimate(paired_ratios(rival.samples_us, row.samples_us))
                benchmark.extra_info[f"speedup_vs_{rival.provider}"] = speedup.value
        # pytest-benchmark has no public way to take times that it did not measure itself.
        stats = benchmark._make_stats(measurement.calls_per_sample)
        for sample_us in row.samples_us:
            stats.update(sample_us * 1e-6 * measurement.calls_per_sample)

    return run
