import random
from dataclasses import replace

import pytest

from crossgemm.results import history as module
from crossgemm.results.compare import compare
from crossgemm.results.history import history
from crossgemm.results.sweep import merge_sweeps
from tests.results.synthetic import CASE, noisy_run, run, trio


def nights_of(*runs):
    dated = (
        replace(one, header=replace(one.header, started=f"2026-02-01T{hour:02}:00:00+00:00"))
        for hour, one in enumerate(runs)
    )
    return list(history(merge_sweeps(dated)))


def marks(*runs):
    """Triton's, from the second night on."""
    return [
        ",".join(f.mark for f in night.findings if f.change.latest.row.provider == "triton")
        for night in nights_of(*runs)[1:]
    ]


@pytest.mark.parametrize(
    ("times", "expected"),
    [
        ((10, 12, 12, 10), ["slower", "still slower", "recovered"]),
        ((10, "incorrect", 12), ["broken", "slower"]),
        ((10, "failed", "failed", 10), ["broken", "still broken", "recovered"]),
        ((10, 12, 15, 15), ["slower", "slower", "still slower"]),
        ((10, 8, 8, 10), ["faster", "", "slower"]),
        ((10, None, None, 12), ["missing", "", "slower"]),
        ((10, "unsupported", "unsupported", 12), ["broken", "", "slower"]),
        (("unsupported", "unsupported", 10, 10), ["", "", ""]),
    ],
)
def test_a_row_is_judged_against_the_last_night_that_it_passed(times, expected):
    assert marks(*(run(trio(triton=time)) for time in times)) == expected


def test_a_doubtful_night_excuses_no_later_one():
    shared = run(trio(triton=12), trio(replace(CASE, m=1)))
    shared.measurements[0].telemetry["other_processes"] = 1
    assert marks(run(trio()), shared, run(trio(triton=12)))[-1] == "slower"
    killed = run(trio(triton=10.4), plan={"cases": 2})
    assert marks(run(trio()), killed, run(trio(triton=10.8))) == ["", "slower"]


def test_only_the_same_device_method_and_sizes_compare():
    nights = nights_of(
        run(trio(replace(CASE, name="qkv"))),
        run(trio(triton=99), device="Other GPU"),
        run(trio(triton=99, cache="warm")),
        run(trio(triton=99, launch="spaced")),
        run(trio(replace(CASE, m=1))),
        run(trio(triton=12)),
    )
    assert not any(finding.against for night in nights[:-1] for finding in night.findings)
    assert [finding.change.verdict for finding in nights[-1].findings] == ["slower", "same", "same"]
    assert all(finding.against is nights[0].sweep for finding in nights[-1].findings)


def test_a_case_whose_timer_changed_is_marked_once_and_then_followed():
    steady = [trio(replace(CASE, m=m)) for m in (1, 2)]
    timings = ("graph", 10), ("events", 20), ("events", 20), ("events", 30)
    runs = (run(trio(triton=time, timer=timer), *steady) for timer, time in timings)
    assert marks(*runs) == ["not compared,,", ",,", "slower,,"]


def test_a_night_of_some_of_the_cases_is_incomplete():
    cases = [trio(replace(CASE, m=m)) for m in (1, 2, 3)]
    nights = nights_of(
        run(*cases),
        run(cases[0], plan={"cases": 3}),
        run(cases[0], suite="custom"),
        run(*cases[:2], suite="quick@2"),
    )
    assert [night.shortfall for night in nights] == [
        "",
        "Incomplete: 1 of 3 cases finished.",
        "Incomplete: 1 of the usual 3 cases ran.",
        "",
    ]


def test_a_slowdown_that_only_the_geomean_shows_is_marked():
    everyone = dict.fromkeys(("triton", "vendor", "torch"), 1.06)
    old, new = (run(*(trio(replace(CASE, m=m)) for m in range(1, 31))) for _ in range(2))
    for one in new.measurements:
        for row in one.rows:
            row.samples_us[:] = [sample * everyone[row.provider] for sample in row.samples_us]
    first, second = nights_of(old, new)
    assert not compare(first.sweep, second.sweep).regressions
    assert {finding.mark for finding in second.findings} == {"slower"}


def test_after_a_night_that_passed_the_verdicts_are_compares():
    first, second = nights_of(noisy_run(1), noisy_run(2, slowdowns={("triton", 3): 1.2}))
    assert [f.change for f in second.findings] == compare(first.sweep, second.sweep).changes
    assert [finding.mark for finding in second.findings if finding.mark] == ["slower"]


def test_the_work_of_a_night_does_not_grow_with_the_nights_before(monkeypatch):
    """One more row slows for good every night, so they all last passed on different nights."""
    calls = []
    monkeypatch.setattr(module, "compare", lambda *pair: calls.append(pair) or compare(*pair))
    order = random.Random(0).sample(range(1, 13), 12)
    nights = nights_of(
        *(
            run(*(trio(replace(CASE, m=m), triton=15 if m in order[:n] else 10) for m in order))
            for n in range(13)
        )
    )
    assert len({finding.against.header.id for finding in nights[-1].findings}) == 12
    assert len(calls) <= 3 * len(nights)


def test_a_run_with_default_configs_is_no_slowdown_of_the_tuned_ones():
    def untuned(time):
        one = run(trio(triton=time))
        return replace(one, header=replace(one.header, plan={"tuning": "defaults"}))

    assert marks(run(trio(triton=10)), untuned(12), untuned(14)) == ["", "slower"]
