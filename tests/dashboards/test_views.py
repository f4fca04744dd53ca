"""Each view of the fleet's page, at both widths, against the report's figures."""

import json

import pytest

from crossgemm.results.grouping import BANDS
from crossgemm.results.reports import figures
from crossgemm.results.reports.report import render_report
from tests.dashboards.fleet import MODELS, NIGHTS, OTHER_DEVICE, RUNS, A, B, C
from tests.dashboards.reader import csv_values


def reported(run, baseline="best"):
    return json.loads(render_report([run], "json", baseline=baseline))


def test_the_first_screen_has_every_chip_with_its_evidence_and_the_verdict(reader):
    reader.open(view="overview").page.evaluate("scrollTo(0, 0)")
    assert dict(
        zip(reader.texts(".card .title b"), reader.texts(".title .badge"), strict=True)
    ) == {
        **dict.fromkeys((A, B, C), "measured"),
        **dict.fromkeys(("NVIDIA H100", "AMD MI300X", "NVIDIA A100"), "compiled"),
    }
    assert all(reader.on_screen(".card"))
    card = reader.text(f".card:has-text('{A}')")
    for words in ("2 ahead 0 level 1 behind", "fp8-row, 0.75× vendor", "1 with only a weak"):
        assert words in card
    assert "1 crossgemm incorrect" in card and "1 deepgemm failed" in card


@pytest.mark.parametrize("baseline", ["best", "deepgemm"])
def test_the_scoreboard_is_the_reports(reader, baseline):
    reader.open(device=A).choose("baseline", baseline)
    scores = reported(NIGHTS[-1], baseline)["runs"][0]["scoreboard"]
    shown = [score["over"][baseline] for score in scores if score["over"][baseline]["cases"]]
    brief = figures.brief_ratio
    assert reader.texts(".score .name a") == [score["label"] for score in scores]
    assert reader.texts(".overall strong") == [brief(over["overall"]) + "×" for over in shown]
    assert reader.texts(".band:has(b)") == [
        f"{brief(speedup)} {over['rival_by_band'][band]}"
        for over in shown
        for band, speedup in over["by_band"].items()
    ]
    assert reader.texts(".worst b") == [brief(over["worst"]["speedup"]) for over in shown]
    vendor = (score["over"]["vendor"] for score in scores)
    assert reader.texts(".vendor b") == [brief(over["overall"]) for over in vendor if over["cases"]]


def test_a_weak_baseline_is_marked_and_each_kind_of_gap_looks_different(reader):
    reader.open(device=A)
    assert reader.texts(".score.weak .name") == ["w4a16"]
    assert "it unpacks first" in reader.text(".score.weak")
    reader.open(view="rows", device=A)
    style = "badge => ['color', 'background', 'border'].map(p => getComputedStyle(badge)[p]).join()"
    statuses = ("ok", "incorrect", "failed", "unsupported")
    badges = (reader.page.locator(f"td [data-status={status}]").first for status in statuses)
    assert len({badge.evaluate(style) for badge in badges}) == 4


def test_no_overview_mixes_methods_or_takes_a_later_odd_run(reader):
    reader.open(view="overview")
    assert reader.texts("section h2") == [A, B]
    about = reader.texts(".about .note")
    assert all("spaced launches, cold cache" in line for line in about)
    assert [line.split()[1] for line in about] == ["2026-01-06", "2026-01-02"]
    assert reader.text(f".card:has-text('{C}')").endswith("Shown apart: chained launches")
    reader.click(f".card:has-text('{C}')")
    assert reader.texts(".card.ran .title b") == [C]
    assert "chained launches" in reader.text(".about")


def test_newer_runs_are_offered(reader):
    reader.open(view="overview")
    assert "4 newer runs" in reader.text(".offer")
    assert f"{A} · quick@1 · spaced launches, warm cache" in reader.text(".offer")
    reader.click(".offer a:has-text('custom')")
    assert MODELS[-1].header.id in reader.page.url
    assert reader.texts(".overall strong") == ["1.20×"]


def test_a_model_that_ran_twice_has_the_newer_total(reader):
    (total, _) = reported(MODELS[-1])["runs"][0]["forward_passes"]
    shown = reader.open(device=B).column("crossgemm", ".passes")
    assert shown == [figures.amount(total["total_us"] / 1000)] == ["2.50"]


def test_a_start_with_an_offset_is_shown_in_utc(reader):
    assert "2026-01-06 05:30 UTC" in reader.open(device=A).text(".about")


def test_a_workload_has_the_reports_geomeans_and_speedups(reader):
    reader.open(view="workload", device=A, workload="matmul-bf16")
    report = reported(NIGHTS[-1], "deepgemm")
    over = report["runs"][0]["scoreboard"][0]["over"]
    listed = [over[name] for name in ("best", "deepgemm", "vendor", "torch")]
    assert reader.column("All") == [figures.ratio(one["overall"]) for one in listed]
    for band in BANDS:
        cells = reader.column(band.replace("-", "–"))
        assert cells == [figures.ratio(one["by_band"].get(band)) for one in listed]
    rows = [row for row in report["rows"] if row["workload"] == "matmul-bf16"]
    speedups = [row["speedup_vs_best"] for row in rows if row["provider"] == "crossgemm"]
    assert reader.plotted("over the best rival") == {"crossgemm": list(filter(None, speedups))}
    assert reader.column("µs") == [figures.amount(row["median_us"]) for row in rows]


def test_format_loss_and_kernel_error_are_two_things(reader):
    reader.open(view="workload", device=A, workload="w4a16")
    assert reader.texts(".beside-table tbody a") == ["fp8-row", "matmul-bf16", "w4a16"]
    assert reader.column("Format loss") == ["3.0e-02", "none", "1.2e-01"]
    assert reader.column("Kernel error", ".beside-table") == ["2.0e-04", "1.0e-03", "3.0e-03"]
    assert not reader.column("Error")


def test_without_a_product_the_strongest_baseline_is_first_and_eager_torch_is_marked(reader):
    reader.open(view="workload", device=A, workload="mxfp8-swiglu-fwd")
    assert reader.column("Geomean over") == ["best rival inductor", "torch weak baseline"]
    assert reader.column("All") == ["1.250×", "10.000×"]
    assert reader.column("vs torch")[0] == "†10.000×"
    assert reader.texts("figure h3") == ["Speed-up over the best rival", "Memory rate", "Roofline"]
    assert "a measured copy" in reader.text() and "TFLOP/s" not in reader.text()


def test_devices_stand_side_by_side_on_the_same_cases(reader):
    assert len(reader.open(view="devices").column(A)) == 7
    assert f"timed this way: {C}" in reader.text() and not reader.column(C)
    reader.choose("workload", "matmul-bf16")
    assert reader.column(A) == ["5.00 2.00×", "10.8 fastest", "✕ incorrect", "100 level"]
    assert reader.column(B) == ["2.50 fastest", "21.6 2.00×", "✕ incorrect", "100 level"]
    assert reader.plotted("Speed-up over") == {B: pytest.approx([2, 0.5, 1])}
    assert reader.choose("provider", "deepgemm").column(B) == ["11.0 level", "! failed"]
    assert "two devices or more" in reader.click(f".toggle:has-text('{B}')").text()


def test_portability_has_the_reports_scores_of_one_method(reader):
    assert "1.600×" in reader.open(view="portability").text("section:has-text('The price of')")
    scores = json.loads(render_report(RUNS, "json"))["portability"]
    assert {device for score in scores for device in score["devices"]} == {A, B}
    shares = (score[by] for score in scores for by in ("by_roofline", "by_best_provider"))
    assert reader.texts(".meter b") == [figures.share(one) for one in shares if one is not None]
    assert not reader.column(C)


def test_a_compiled_chip_leads_to_its_latest_code(reader):
    reader.open(view="overview").click(".card:has-text('MI300X')")
    assert "compiled, not measured" in reader.text("h2")
    assert reader.texts("td[data-label]") == ["v_mfma emulated spills"]
    assert "128, with 3 spilled" in reader.click("td[data-label] a").text("dialog")
    reader.open(view="portability", chip="sm_90")
    assert reader.texts("td[data-label]") == ["wgmma"]


def test_history_opens_on_the_newest_night_and_marks_each_step(reader):
    reader.open(view="history", device=A)
    squares = reader.page.locator(".nights [role=row]:has-text('fp8-row') .square")
    marks = "all => all.map((square) => square.dataset.mark)"
    assert squares.evaluate_all(marks) == ["same", "incomplete", "same", "same", "added"]
    assert reader.texts(".night")[0] == "01-06" and reader.on_screen(".night")[0]
    assert "1 row still slower" in reader.text(".night-verdict")
    assert reader.column("Against", ".marked")[-1] == "2026-01-01 12:00"

    reader.click("[aria-label^='matmul-bf16, 2026-01-03']")
    assert "+8.0% slower" in reader.text(".marked") and "triton 3.6.0 → 3.9.0" in reader.text()
    reader.choose("shape", "128x1024x1024")
    assert reader.plotted("Time on")["crossgemm"] == pytest.approx([10, 10.8, 10.8])


def test_a_night_of_few_cases_reads_as_incomplete(reader):
    reader.open(view="history", device=A, night=NIGHTS[3].header.id)
    assert "Incomplete: 1 of 7 cases" in reader.text(".night-verdict")
    assert "same" not in reader.text() and "no regression" not in reader.text()


def test_the_table_downloads_as_the_reports_csv(reader):
    reader.open(view="rows", run="all")
    assert reader.download() == csv_values(render_report(RUNS, "csv"))
    assert "spaced launches, cold cache, graph timer" in reader.column("Method")
    reader.open(view="rows", run=OTHER_DEVICE.header.id, baseline="deepgemm")
    assert reader.download() == csv_values(
        render_report([OTHER_DEVICE], "csv", baseline="deepgemm")
    )
