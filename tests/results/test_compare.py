import json
from collections import Counter
from dataclasses import replace

import pytest

from crossgemm.results.compare import compare
from crossgemm.results.reports.comparison import render_comparison
from crossgemm.results.reports.render import FORMATS
from crossgemm.results.sweep import merge_sweeps
from tests.results.synthetic import (
    CASE,
    CONFIG,
    interpreted_run,
    measurement,
    noisy_run,
    row,
    run,
    trio,
)

SEEDS = range(0, 20, 2)


def compared(old, new, fail_on=0.03):
    return compare(*merge_sweeps([old]), *merge_sweeps([new]), fail_on)


def noisy(seed, slowdowns=None, repeats=1):
    old = noisy_run(seed, repeats=repeats)
    return compared(old, noisy_run(seed + 1, repeats=repeats, slowdowns=slowdowns))


def blamed(comparison):
    return Counter((c.latest.row.provider, c.judgement.cause) for c in comparison.regressions)


def verdicts(comparison):
    return {change.latest.row.provider: change.verdict for change in comparison.changes}


@pytest.mark.parametrize("repeats", [1, 3])
def test_unchanged_code_gives_no_regression(repeats):
    for seed in SEEDS:
        counts = Counter(change.verdict for change in noisy(seed, repeats=repeats).changes)
        assert counts.keys() <= {"same", "inconclusive"}
        assert counts["same"] > counts["inconclusive"]


@pytest.mark.parametrize(
    ("provider", "cause"), [("triton", "compiler or kernel"), ("vendor", "library")]
)
def test_five_percent_in_one_provider_is_caught_and_blamed_on_it(provider, cause):
    for seed in SEEDS:
        assert blamed(noisy(seed, {provider: 1.05})).keys() == {(provider, cause)}


def test_repeats_catch_five_percent_in_a_single_case():
    for seed in SEEDS:
        (regression,) = noisy(seed, {("triton", 7): 1.05}, repeats=3).regressions
        assert (regression.latest.case.m, regression.latest.row.provider) == (8, "triton")


@pytest.mark.parametrize("speedups", [{"triton": 0.95}, {"vendor": 0.95, "torch": 0.95}])
def test_a_rival_getting_faster_is_no_regression(speedups):
    for seed in SEEDS:
        assert not noisy(seed, speedups).regressions


def test_everything_slowing_down_is_blamed_on_the_machine():
    slowdowns = dict.fromkeys(["triton", "vendor", "torch"], 1.15)
    assert blamed(noisy(0, slowdowns)) == {(provider, "machine"): 30 for provider in slowdowns}


def test_a_new_config_is_blamed_on_the_tuner():
    old, new = (
        run(measurement(row("triton", time_us, config=CONFIG | {"block_m": block}), row("vendor")))
        for time_us, block in ((10, 128), (11, 64))
    )
    assert blamed(compared(old, new)) == {("triton", "tuner"): 1}


def test_without_a_baseline_only_a_large_change_shows():
    old, near, far = (run(measurement(row("triton", time_us))) for time_us in (10, 10.3, 12))
    assert verdicts(compared(old, near)) == {"triton": "inconclusive"}
    assert blamed(compared(old, far)) == {("triton", "unknown: no baseline"): 1}


def test_slower_is_a_regression_only_past_the_threshold():
    old, new = run(trio()), run(trio(triton=10.8))
    assert verdicts(compared(old, new, 0.1))["triton"] == "slower"
    assert not compared(old, new, 0.1).regressions
    assert compared(old, new, 0.07).regressions[0].judgement.change == pytest.approx(0.08)
    assert verdicts(compared(new, old)) == {"triton": "faster", "vendor": "same", "torch": "same"}


def test_more_cases_demand_more_evidence():
    def first_verdict(count):
        others = [trio(replace(CASE, m=m)) for m in range(1000, 1000 + count)]
        return compared(run(trio(), *others), run(trio(triton=10.23), *others)).changes[0].verdict

    assert (first_verdict(0), first_verdict(200)) == ("slower", "inconclusive")


def test_processes_that_disagree_or_few_samples_are_inconclusive():
    steady = run(*(trio(repeat=r) for r in range(3)))
    erratic = run(*(trio(triton=t, repeat=r) for r, t in enumerate((9, 11, 14))))
    assert verdicts(compared(steady, erratic))["triton"] == "inconclusive"
    few = run(measurement(row("triton", samples_us=[11.0, 12.0])))
    assert verdicts(compared(steady, few))["triton"] == "inconclusive"


@pytest.mark.parametrize("status", ["incorrect", "unsupported", "failed", "timeout"])
def test_a_case_that_stopped_passing_is_a_regression(status):
    passing, failing = run(trio()), run(trio(triton=status))
    assert [change.verdict for change in compared(passing, failing).regressions] == ["broken"]
    assert verdicts(compared(failing, passing))["triton"] == "fixed"
    assert not compared(failing, failing).regressions


@pytest.mark.parametrize(
    ("new", "why"),
    [
        (run(trio(triton=99, timer="events")), "the timers differ: graph, then events"),
        (run(trio(triton=99, cache="warm")), "the caches differ: cold, then warm"),
        (run(trio(triton=99, launch="spaced")), "the launches differ: chained, then spaced"),
        (run(trio(timer="none"), evidence="interpreted"), "interpreted rows have no times"),
        (run(trio(replace(CASE, m=1))), "they have no case and provider in common"),
    ],
)
def test_unlike_times_are_refused(new, why):
    comparison = compared(run(trio()), new)
    assert comparison.refusal == why
    assert not comparison.passed


def test_interpreted_runs_compare_by_status():
    comparison = compared(interpreted_run(), interpreted_run())
    assert not comparison.refusal
    assert "Times of 2 rows were not compared" in render_comparison(comparison)


def test_a_name_does_not_make_another_case():
    assert set(verdicts(compared(run(trio()), run(trio(replace(CASE, name="o"))))).values()) == {
        "same"
    }


@pytest.mark.parametrize("format", FORMATS)
def test_every_format_lists_what_changed(format):
    old = run(trio(), trio(replace(CASE, m=7)))
    new = run(trio(triton=12), trio(replace(CASE, m=9)), software={"triton": "3.9.0"})
    text = render_comparison(compared(old, new), format).lower()
    assert all(word in text for word in ("added", "missing", "compiler or kernel"))
    assert format == "csv" or "3.9.0" in text
    if format == "json":
        assert json.loads(text)["environment"]["torch"] == {"old": "2.11.0", "new": "none"}


def test_markdown_fits_a_pull_request():
    cases = [replace(CASE, m=m) for m in range(400)]
    failure = replace(row("vendor"), status="failed", reason="trace " * 2000)
    new = run(
        *(measurement(row("triton", 20), failure, row("torch", 20), case=case) for case in cases)
    )
    text = render_comparison(compared(run(*map(trio, cases)), new), "markdown")
    assert text.startswith("## 800 regressions at --fail-on 3%")
    assert "375 more" in text
    assert len(text) < 20_000
