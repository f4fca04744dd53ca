import csv
import io
import json
import random
from dataclasses import replace
from statistics import geometric_mean

import pandas as pd
import pytest

from crossgemm.errors import InputError
from crossgemm.results.frame import to_frame
from crossgemm.results.grouping import band
from crossgemm.results.headline import current_sweeps, headline_sweeps
from crossgemm.results.portability import portability_scores
from crossgemm.results.reports.render import FORMATS
from crossgemm.results.reports.report import render_report
from crossgemm.results.reports.scoreboard import render_summary
from crossgemm.results.schema import OPEN_RIVALS, OURS, Row
from crossgemm.results.scoreboard import scoreboard
from crossgemm.results.sweep import merge_sweeps
from crossgemm.specs import Case
from tests.results.synthetic import CASE, interpreted_run, measurement, row, run, trio


def race(case=CASE, how=None, **given):
    """Each provider is given as its time, its status, or its row."""
    rows = [
        one if isinstance(one, Row) else Row(name, one) if isinstance(one, str) else row(name, one)
        for name, one in given.items()
    ]
    return measurement(*rows, case=case, **how or {})


def at(m, **given):
    return race(replace(CASE, m=m), **given)


def board(*measurements, baseline="best"):
    (sweep,) = merge_sweeps([run(*measurements)])
    return scoreboard(sweep, baseline)


def rows_of(*measurements, baseline="best"):
    return to_frame([run(*measurements)], baseline).set_index("provider")


def test_the_best_is_the_fastest_other_that_passed_and_is_not_ours():
    rows = rows_of(race(crossgemm=10, native=1, vendor=12, marlin=8, machete="incorrect"))
    assert rows.best.to_dict() == {
        **dict.fromkeys(["crossgemm", "native", "vendor"], "marlin"),
        **{"marlin": "vendor", "machete": ""},
    }
    assert rows.speedup_vs_best["crossgemm"] == pytest.approx(0.8)


@pytest.mark.parametrize(
    ("ours", "best"),
    [
        ({}, "torch"),
        ({"operand_dtype": "int8"}, ""),
        ({"bytes_moved": 5}, ""),
        ({"quantization_loss": 0.1}, ""),
    ],
)
def test_torch_is_a_rival_only_on_the_same_operands(ours, best):
    rows = rows_of(race(crossgemm=row("crossgemm", **ours), torch=5))
    assert rows.best["crossgemm"] == best
    assert pd.isna(rows.speedup_vs_best["crossgemm"]) == (not best)


def test_torch_is_no_rival_where_it_gets_a_fused_layers_weights_unpacked():
    case = Case("moe-bf16", 64, 64, 64, "weights=wmxfp4a16", experts=4)
    rows = rows_of(measurement(row("crossgemm"), row("torch", 5), row("marlin", 20), case=case))
    assert rows.best["crossgemm"] == "marlin"


def test_any_provider_can_be_the_baseline():
    one = race(crossgemm=10, vendor=12, mine=30)
    assert rows_of(one, baseline="mine").speedup_vs_mine["vendor"] == pytest.approx(2.5)
    assert rows_of(one, baseline="vendor").columns.is_unique
    assert "Geomean speed-up over mine" in render_report([run(one)], baseline="mine")
    assert board(one, baseline="mine")[0].over["mine"].overall == pytest.approx(3)
    with pytest.raises(InputError, match="no provider 'mime'; they have crossgemm, vendor, mine"):
        render_report([run(one)], baseline="mime")


def test_a_run_is_chained_unless_it_says_otherwise():
    assert set(rows_of(trio()).launch) == {"chained"}
    assert set(rows_of(trio(launch="spaced", vendor="failed")).launch) == {"spaced"}


def test_a_weak_baseline_is_marked_wherever_a_speedup_over_it_is_shown():
    weak = run(race(crossgemm=10, vendor=row("vendor", 12, weakness="it has no workspace")))
    text = render_report([weak])
    assert "† 1.200×" in text and "matmul-bf16 †" in text
    assert "vendor is a weak baseline: it has no workspace" in text
    assert "vendor†" in render_summary([weak])
    assert "†" not in render_report([run(race(crossgemm=10, vendor=12))])


@pytest.mark.parametrize(
    ("given", "headline"),
    [
        ({"native": 1, "triton": 2, "crossgemm": 3}, {"crossgemm": 2}),
        ({"native": 1, "triton": 2}, {"triton": 3}),
        ({"crossgemm": 3, "marlin": 9, "mine": 12}, {"crossgemm": 2, "mine": 0.5}),
    ],
)
def test_the_headline_row_is_chosen_by_name_and_never_by_speed(given, headline):
    scores = board(race(**given, vendor=6))
    assert {s.provider: s.over["best"].overall for s in scores} == pytest.approx(headline)


def test_a_score_has_its_bands_rivals_worst_case_and_faults():
    (score,) = board(
        at(16, crossgemm=10, vendor=40, marlin=20),
        at(17, crossgemm=10, vendor=40, marlin=5),
        at(1024, crossgemm=10, vendor=10, marlin="failed"),
        at(1025, crossgemm="incorrect", vendor=10, marlin="unsupported"),
    )
    best = score.over["best"]
    assert best.by_band == pytest.approx({"1-16": 2, "17-128": 0.5, "129-1024": 1})
    assert best.rival_by_band == {"1-16": "marlin", "17-128": "marlin", "129-1024": "vendor"}
    assert list(best.rivals.items()) == [("marlin", 2), ("vendor", 1)]
    assert (best.worst.case, best.worst.rival) == ("17x1024x1024", "marlin")
    assert score.over["vendor"].overall == pytest.approx(16 ** (1 / 3))
    assert (score.passed, score.cases) == (3, 4)
    assert score.not_passed == {"marlin failed": 1, "crossgemm incorrect": 1}


def test_the_summary_tells_a_declined_case_from_a_fault():
    declined = at(16, crossgemm="unsupported", vendor=40)
    wrong = at(32, crossgemm=10, vendor=40, marlin="incorrect")
    text = " ".join(render_summary([run(declined, wrong)]).split())
    assert "Did not pass: marlin incorrect on 1 of matmul-bf16." in text
    assert "Did not run: crossgemm unsupported on 1 of matmul-bf16." in text


def test_experts_are_banded_by_tokens_and_scored_together_whatever_their_top_k():
    cases = [Case("moe-fp8", 128, 64, 64, f"top_k={k}", experts=32) for k in (4, 8)]
    assert list(map(band, cases)) == ["17-128", "1-16"]
    (score,) = board(*(race(case, crossgemm=10, vendor=20) for case in cases))
    assert (score.label, score.cases) == ("moe-fp8", 2)
    assert "top_k=" in score.over["best"].worst.case


def test_the_scoreboard_equals_what_the_csv_gives():
    rng = random.Random(0)
    names = (*OURS, "vendor", *OPEN_RIVALS[:3])

    def outcome():
        return "failed" if rng.random() < 0.15 else rng.uniform(5, 50)

    cases = [at(m, **{name: outcome() for name in names}) for m in rng.sample(range(1, 2000), 60)]
    rows = to_frame([run(*cases)])
    best_us = rows[~rows.provider.isin(OURS)].groupby("m").median_us.min()
    ours = rows.query("provider == 'crossgemm'").set_index("m")
    expected = (best_us / ours.median_us).dropna()
    assert ours.speedup_vs_best.dropna().to_dict() == pytest.approx(expected.to_dict())
    assert board(*cases)[0].over["best"].overall == pytest.approx(geometric_mean(expected))


def test_the_summary_of_two_whole_suites_fits_a_screen():
    def suite(device):
        given = {"crossgemm": 10, "vendor": row("vendor", 200, weakness="slow"), "marlin": "failed"}
        cases = [
            race(
                Case("w4a16", m, 28672, 16384, f"dtype=bf16 group={100 + line} zeros=no"),
                **given | {"triton-kernels": 9 - (m > 1000) if m > 1 else 300},
            )
            for line in range(22)
            for m in (1, 100, 1000, 80000)
        ]
        return run(*cases, device=device)

    lines = render_summary([suite("A"), suite("B")]).splitlines()
    assert len(lines) <= 60 and max(map(len, lines)) <= 110
    assert "marlin failed on 88 cases of 22 workloads" in " ".join(lines)


def test_the_summary_says_what_it_falls_back_on():
    older = run(race(triton=row("triton", bytes_moved=1), vendor="unsupported", torch=30))
    words = " ".join(render_summary([older]).split())
    assert "matmul-bf16 torch* 3.00 3.00 3.00 128x1024x1024" in words
    assert "ours is triton" in words and "* 16-bit torch" in words


@pytest.mark.parametrize("format", FORMATS)
def test_the_summary_of_runs_with_little_in_them(format):
    runs = [run(device="Empty"), run(trio(triton="timeout"), device="Slow"), interpreted_run()]
    assert "timeout" in render_summary(runs, format)
    assert render_summary(runs[:1], format) is not None


def test_the_summary_as_data():
    runs = [run(race(crossgemm=10, vendor=12))]
    (line,) = csv.DictReader(io.StringIO(render_summary(runs, "csv")))
    assert float(line["tokens_17-128"]) == float(line["speedup_vs_best"]) == pytest.approx(1.2)
    assert json.loads(render_summary(runs, "json"))[0]["rivals"] == "vendor"


@pytest.mark.parametrize("render", [render_report, render_summary])
def test_workloads_narrow_a_report_and_leave_it_complete(render):
    runs = [run(trio(), trio(replace(CASE, workload="int8")), plan={"cases": 2})]
    text = render(runs, workloads=["int8"])
    assert "int8" in text and "matmul" not in text and "Incomplete" not in text
    with pytest.raises(InputError, match="no workload 'int4'"):
        render(runs, workloads=["int4"])


def later(*measurements, **fields):
    return run(*measurements or [trio(triton=1, launch="spaced")], day=9, **fields)


@pytest.mark.parametrize(
    "newer",
    [
        later(trio(triton=1, launch="spaced", cache="warm")),
        later(trio(triton=1, launch="spaced", timer="events")),
        later(trio(triton=1)),
        later(trio(triton=None, vendor=None, launch="spaced")),
        later(trio(triton=1, vendor=None, launch="spaced")),
        later(command="crossgemm run --provider triton,vendor"),
        later(command="crossgemm run --tuning defaults"),
        later(suite="custom"),
        later(suite="smoke@1"),
        later(plan={"cases": 2}),
        later(plan={"cases": 1, "repeats": 3}),
    ],
)
def test_a_later_run_of_another_kind_is_offered_but_is_not_the_headline(newer):
    usual = run(trio(launch="spaced"))
    other = run(trio(launch="spaced"), device="Other GPU")
    sweeps = merge_sweeps([usual, newer, other])
    assert headline_sweeps(sweeps)["Test GPU"].header is usual.header
    assert portability_scores(sweeps) == portability_scores(merge_sweeps([usual, other]))
    assert "Other runs: 1. The newest is run.jsonl" in " ".join(
        render_summary([usual, newer]).split()
    )


def test_a_later_run_of_one_workload_updates_it_only_if_timed_alike():
    int8, fp8 = replace(CASE, workload="int8"), replace(CASE, workload="fp8-row")
    whole = run(trio(), trio(int8))
    again = later(trio(int8), command="crossgemm run --workload int8")
    sweeps = merge_sweeps([whole, again, later(trio(fp8, cache="warm"))])
    current = {key[1]: sweep.header for key, sweep in current_sweeps(sweeps).items()}
    assert current == {"matmul-bf16": whole.header, "int8": again.header}


@pytest.mark.parametrize("how", [{"launch": "spaced"}, {"cache": "warm"}, {"timer": "events"}])
def test_no_figure_mixes_methods(how):
    usual = [at(m, crossgemm=10, vendor=20) for m in (1, 2)]
    odd = at(3, how=how, crossgemm=1, vendor=20)
    over = board(*usual, odd)[0].over["best"]
    assert (over.overall, sum(over.left_out.values())) == (pytest.approx(2), 1)

    repeats = [trio(repeat=0), trio(repeat=1), trio(triton=99, repeat=2, **how)]
    assert rows_of(*repeats).median_us["triton"] == pytest.approx(10)

    assert not portability_scores(merge_sweeps([run(trio()), run(trio(**how), device="B")]))
    plain = run(*usual, at(3, crossgemm=10, vendor=20), device="B")
    assert {s.cases for s in portability_scores(merge_sweeps([run(*usual, odd), plain]))} == {2}


def test_with_no_baseline_the_summary_gives_times():
    words = " ".join(render_summary([run(at(1, crossgemm=4), at(100, crossgemm=9))]).split())
    assert "crossgemm geomean µs 1-16 ≤128 matmul-bf16 6.00 4.00 9.00 Rows: 2 ok. With no" in words
