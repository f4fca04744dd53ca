"""compare passes only what it has compared."""

import json
from dataclasses import replace

import pytest

from crossgemm.errors import InputError
from crossgemm.results.compare import compare
from crossgemm.results.compiled.compare import compare_compiled
from crossgemm.results.reports.comparison import beyond_rows, render_comparison
from crossgemm.results.sweep import merge_sweeps
from tests.results.synthetic import CASE, compilation, measurement, noisy_run, row, run, trio

OTHER = replace(CASE, workload="int8")
EVERYONE = ("triton", "vendor", "torch")
SHARED = {"telemetry": {"other_processes": 1}}


def compared(old, new, fail_on=0.05, **scope):
    return compare(*merge_sweeps([old]), *merge_sweeps([new]), fail_on, **scope)


def text_of(comparison):
    return " ".join(render_comparison(comparison).split())


def whole(**other):
    return run(trio(), trio(OTHER, **other), plan={"cases": 2})


KILLED = run(trio(), plan={"cases": 2})
ABSENT = {
    "killed": (whole(), KILLED),
    "killed last time": (KILLED, whole()),
    "killed both times": (KILLED, KILLED),
    "a lost shard": (whole(), run(trio(), plan={"cases": 2, "shard": "1/2"})),
    "a lost repeat": (whole(), run(trio(), trio(OTHER), plan={"cases": 2, "repeats": 3})),
    "a provider gone": (whole(), whole(triton=None)),
    "a baseline gone": (whole(), whole(vendor=None)),
}


@pytest.mark.parametrize("kind", ABSENT)
def test_absent_rows_fail_unless_allowed(kind):
    comparison = compared(*ABSENT[kind])
    assert not comparison.passed and not comparison.refusal
    assert "No regression" not in text_of(comparison)
    assert json.loads(render_comparison(comparison, "json"))["regressions"]
    assert comparison.regressions or list(beyond_rows(comparison))
    assert compared(*ABSENT[kind], allow_missing=True).passed


def test_a_run_killed_before_its_first_case_never_passes():
    empty = run(plan={"cases": 2})
    assert compared(whole(), empty).unfinished == ["new"]
    assert compared(whole(), empty, allow_missing=True).refusal


def test_a_finished_run_of_fewer_cases_passes_and_says_so():
    comparison = compared(whole(), run(trio(), plan={"cases": 1}))
    assert comparison.passed
    assert "finished, but has fewer cases: 1 of the old" in text_of(comparison)


@pytest.mark.parametrize(
    "new",
    [
        whole(timer="events"),
        whole(cache="warm"),
        whole(launch="spaced"),
        run(trio(), measurement(row("triton", samples_us=[]), row("vendor"), case=OTHER)),
    ],
)
def test_times_that_cannot_be_compared_fail(new):
    comparison = compared(whole(), new, allow_missing=True)
    assert {change.verdict for change in comparison.regressions} == {"not compared"}
    assert not comparison.refusal
    assert compared(whole(), new, workloads=["matmul-bf16"]).passed


@pytest.mark.parametrize(
    ("was", "now", "passes"),
    [
        (None, "incorrect", False),
        (None, "timeout", False),
        ("unsupported", "failed", False),
        ("failed", "incorrect", False),
        (None, "unsupported", True),
        (None, 10, True),
        ("unsupported", None, True),
        ("failed", "timeout", True),
    ],
)
def test_a_failure_that_is_new_fails(was, now, passes):
    assert compared(whole(triton=was), whole(triton=now)).passed == passes


def test_a_new_case_that_is_incorrect_fails():
    assert not compared(run(trio()), whole(triton="incorrect")).passed


@pytest.mark.parametrize(("workloads", "cases"), [(1, 1), (1, 4), (20, 1), (20, 10)])
def test_everything_six_percent_slower_fails(workloads, cases):
    def suite(factor):
        every = (
            replace(CASE, workload=f"w{w}", m=m) for w in range(workloads) for m in range(cases)
        )
        return run(*(trio(case, 10 * factor, 12 * factor, 20 * factor) for case in every))

    assert not compared(suite(1), suite(1.06)).passed
    assert compared(suite(1), suite(1.04)).passed
    assert compared(suite(1.06), suite(1)).passed


def test_one_slower_workload_is_named_though_no_row_shows_it():
    def suite(factor):
        cases = [replace(case, m=m) for case in (CASE, OTHER) for m in range(40)]
        slowed = (trio(case, 10 * factor, 12 * factor, 20 * factor) for case in cases[40:])
        return run(*map(trio, cases[:40]), *slowed)

    comparison = compared(suite(1), suite(1.06))
    assert not comparison.regressions
    assert [(s.workload, s.provider) for s in comparison.slowdowns] == [
        ("int8", name) for name in EVERYONE
    ]
    assert "int8 triton 40 +6.0%" in text_of(comparison)


@pytest.mark.parametrize(("cases", "repeats"), [(1, 1), (8, 1), (4, 3)])
def test_unchanged_code_passes_even_with_no_threshold_to_hide_behind(cases, repeats):
    pairs = (
        (noisy_run(s, cases, repeats), noisy_run(s + 1, cases, repeats)) for s in range(0, 80, 2)
    )
    assert not any(compared(old, new, 0.0).slowdowns for old, new in pairs)


@pytest.mark.parametrize("factor", [1, 2])
def test_times_from_a_shared_gpu_are_inconclusive(factor):
    quiet, shared = run(trio()), run(trio(triton=10 * factor, **SHARED))
    for comparison in (compared(quiet, shared), compared(shared, quiet)):
        assert {change.verdict for change in comparison.changes} == {"inconclusive"}
        assert comparison.passed and "Inconclusive: another process" in text_of(comparison)
    assert not compared(quiet, run(trio(triton="incorrect", **SHARED))).passed


def test_providers_and_workloads_narrow_what_is_judged():
    new = whole(vendor=24)
    assert not compared(whole(), new).passed
    assert not compared(whole(), new, providers=["vendor"], workloads=["int8"]).passed
    assert compared(whole(), new, workloads=["matmul-bf16"]).passed
    ours = compared(whole(), new, providers=["triton"])
    assert ours.passed and ours.changes[0].judgement.basis != "time"
    assert compared(whole(), KILLED, workloads=["matmul-bf16"]).passed
    assert not compared(whole(), KILLED, workloads=["int8"]).passed
    assert compared(whole(), whole(triton=None), providers=["vendor"]).passed
    with pytest.raises(InputError, match="no provider 'tritn'"):
        compared(whole(), new, providers=["tritn"])


def test_compile_results_fail_on_a_provider_that_is_gone_or_new_and_failing():
    plain = compilation()
    mine = replace(plain.rows[0], provider="mine")
    passing, failing = (
        replace(plain, rows=[*plain.rows, one]) for one in (mine, replace(mine, status="failed"))
    )
    assert compare_compiled(passing, plain).regressions
    assert compare_compiled(plain, failing).regressions
    assert not compare_compiled(passing, plain, allow_missing=True).regressions
    assert not compare_compiled(plain, failing, providers=["triton"]).regressions
    assert not compare_compiled(plain, replace(plain, rows=plain.rows[:2])).regressions
