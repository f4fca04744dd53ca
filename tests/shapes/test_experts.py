"""A model's routed layers run as experts, and count towards its forward pass."""

from dataclasses import replace

import pytest

from crossgemm.results.reports.forward_pass import forward_passes
from crossgemm.results.reports.report import render_report
from crossgemm.results.reports.scoreboard import render_summary
from crossgemm.results.summary import sweeps_to_report
from crossgemm.results.sweep import merge_sweeps
from crossgemm.suite.run.request import Request
from crossgemm.suite.workloads.cases import expand_cases
from crossgemm.suite.workloads.registry import WORKLOADS
from tests.results.synthetic import row, run, trio

BLOCKS = 24  # of gpt-oss-20b, each with five GEMMs


def cases_of(*workloads, variant="", tokens="3"):
    _, shapes = Request(model="gpt-oss-20b", tokens=tokens, workloads=workloads).select_shapes()
    return [case for case, _ in expand_cases(shapes, workloads, variant)]


def totals(measurements):
    (sweep,) = merge_sweeps([run(*measurements)])
    return {(total.workload, total.provider): total for total in forward_passes(sweep)}


@pytest.mark.parametrize(
    ("workload", "variant", "expected", "options"),
    [
        ("matmul-bf16", "routing=skewed", ("moe-bf16", 12, 1, 32, 24), "routing=skewed top_k=4"),
        ("matmul-fp16", "", ("moe-bf16", 12, 1, 32, 24), "dtype=fp16 weights=16bit"),
        ("fp8-block", "", ("moe-fp8", 12, 1, 32, 24), "top_k=4"),
        ("wmxfp4a16", "dtype=fp16", ("moe-bf16", 12, 1, 32, 24), "dtype=fp16 weights=wmxfp4a16"),
        ("int8", "", ("int8", 1, 12, 0, 24), ""),
        ("mxfp8", "", ("mxfp8", 1, 1, 0, 12 * 24), ""),
    ],
)
def test_experts_run_in_the_formats_own_way(workload, variant, expected, options):
    (case,) = (one for one in cases_of(workload, variant=variant) if "experts_down" in one.name)
    assert (case.workload, case.m, case.batch, case.experts, case.count) == expected
    assert set(options.split()) <= set(case.variant.split())


def test_naming_the_grouped_workload_too_counts_no_layer_twice():
    assert [(case, case.count) for case in cases_of("matmul-bf16", "moe-bf16")] == [
        (case, case.count) for case in cases_of("matmul-bf16")
    ]


def test_every_format_runs_every_layer_and_has_a_total(backend):
    cases = cases_of()
    for case in cases:
        WORKLOADS[case.workload].templates(case, backend)  # raises if the case cannot run
    found = totals(trio(case, triton=7 if case.experts else 10) for case in cases)
    for name in (name for name, one in WORKLOADS.items() if one.family == "gemm"):
        assert found[name, "triton"].total_us
    for name in ("matmul-bf16", "fp8-block", "w4a16", "wmxfp4a16"):
        assert found[name, "triton"].total_us == BLOCKS * (3 * 10 + 2 * 7) + 10
        assert not found[name, "triton"].experts
    assert found["int8", "triton"].experts == "experts ran as a batch"


def test_another_formats_experts_are_no_substitute():
    cases = [case for case in cases_of("w4a16", "w8a16") if "weights=w4a16" not in case.variant]
    found = totals(map(trio, cases))
    assert found["w4a16", "triton"].gap == "experts_gate_up missing, experts_down missing"


def test_a_total_says_what_stood_in():
    measurements = []
    for case in cases_of("w4a16"):
        one = trio(case, triton=10, vendor="unsupported" if case.experts else 12)
        more = row("grouped-only", 5.0) if case.experts else row("native", 8.0)
        measurements.append(replace(one, rows=[*one.rows, more]))
    found = {provider: total for (_, provider), total in totals(measurements).items()}
    mixed = BLOCKS * (3 * 12 + 2 * 5) + 12
    assert (found["grouped-only"].total_us, found["vendor"].total_us) == (mixed, mixed)
    assert found["grouped-only"].stood_in == "vendor for qkv, o, router, head"
    assert found["native"].stood_in == "triton for experts_gate_up, experts_down"
    assert "vendor's total has grouped-only for experts_gate_up" in render_report(
        [run(*measurements)]
    )


def test_a_total_keeps_its_experts_when_their_workload_is_not_shown():
    runs = [run(*map(trio, cases_of("matmul-bf16", "w4a16")))]
    (sweep,) = sweeps_to_report(runs, "best", ["matmul-bf16"])
    found = [total.total_us for total in forward_passes(sweep) if total.provider == "triton"]
    assert found == [BLOCKS * 5 * 10 + 10]


@pytest.mark.parametrize(
    ("rivals", "ending"),
    [
        ({"vendor": None, "torch": None}, "matmul-bf16 1.21"),
        ({}, "matmul-bf16 1.21 1.45 vendor"),
        ({"vendor": "incorrect"}, "matmul-bf16 1.21 2.42 16-bit torch"),
    ],
)
def test_the_summary_of_a_models_run_ends_with_its_totals(rivals, ending):
    measurements = [trio(case, **rivals) for case in cases_of("matmul-bf16")]
    words = " ".join(render_summary([run(*measurements, suite="custom")]).split())
    assert words.endswith(ending)
    assert "forward pass" not in render_summary([run(*measurements)])
