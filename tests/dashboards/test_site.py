import csv
import io
import json
from dataclasses import replace

import pytest

from crossgemm.dashboards.site import write_dashboard
from crossgemm.results.grouping import REGIMES
from crossgemm.results.reports import figures
from crossgemm.results.reports.report import render_report
from crossgemm.results.schema import Row
from tests.results.synthetic import (
    CASE,
    CONFIG,
    activation_run,
    compilation,
    interpreted_run,
    measurement,
    row,
    run,
    trio,
)

VIEWS = ("overview", "workload", "portability", "history", "rows")
expect = pytest.importorskip("playwright.sync_api").expect
expect.set_options(timeout=30_000)


def cases(slowdown=1.0):
    native = measurement(
        row("triton", 8, config=CONFIG, quantization_loss=0.03, notes=["a candidate crashed"]),
        row("native", 5),
        row("vendor", 6, implementation="cuBLASLt"),
        row("torch", 16),
        case=replace(CASE, workload="fp8-row", name="tiny/qkv tokens=128", count=100),
        telemetry={"clock_mhz": 1755},
        command="crossgemm run --workload fp8-row",
    )
    return [
        trio(replace(CASE, m=1), vendor="unsupported"),
        trio(triton=11 * slowdown),
        trio(replace(CASE, m=512), triton="incorrect"),
        trio(replace(CASE, m=1024), triton="failed"),
        trio(replace(CASE, m=2048), triton=15, vendor=14, torch=33),
        native,
    ]


RUNS = [
    run(*cases(), device="A", day=1),
    run(*cases(1.2), device="A", day=2, software={"torch": "2.11.0", "triton": "3.9.0"}),
    run(*cases()[:2], device="B", day=3),
]
REPORT = json.loads(render_report(RUNS, "json"))


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    return write_dashboard(RUNS, tmp_path_factory.mktemp("site"), [compilation()])


def drawn(page):
    expect(page.locator(".plot:empty")).to_have_count(0)


def show(page, view):
    page.click(f"#view-{view}")
    expect(page.locator("#view")).to_have_attribute("data-view", view)
    drawn(page)
    return page.inner_text("#view")


def plotted(page, title):
    """Each provider's values in a figure."""
    drawn(page)
    traces = page.get_by_role("img", name=title).evaluate("plot => plot.data")
    return {t["name"]: [y for y in t["y"] if y is not None] for t in traces if "yaxis" not in t}


def first_point(page):
    """Moves the mouse onto it, through the layer that Plotly lays over its points."""
    drawn(page)
    point = page.locator(".plot .xy .point").first
    point.scroll_into_view_if_needed()
    box = point.bounding_box()
    page.mouse.move(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2)
    expect(page.locator(".hovertext")).to_be_visible()


def downloaded(page):
    with page.expect_download() as download:
        page.click("#download")
    return list(csv.reader(io.StringIO(download.value.path().read_text("utf-8"))))


def reported(runs):
    return list(csv.reader(io.StringIO(render_report(runs, "csv"))))


def by_value(lines):
    """Python writes 1.0 where JavaScript writes 1."""

    def value(cell):
        try:
            return float(cell)
        except ValueError:
            return cell

    return [[value(cell) for cell in line] for line in lines]


def test_the_numbers_equal_the_reports(visit, site):
    page = visit(site, "device=A")
    geomeans = [g for g in REPORT["runs"][1]["geomeans"] if g["provider"] != "triton/native"]
    geomeans = [g for g in geomeans if g["rival"] != "triton"]
    expect(page.locator("[data-regime]")).to_have_text(
        [figures.ratio(g["by_regime"].get(name)) or "–" for g in geomeans for name in REGIMES]
    )
    expect(page.locator(".score strong")).to_have_text(
        [figures.ratio(g["overall"]) for g in geomeans]
    )
    expect(page.locator(".extremes b")).to_have_text(
        [figures.ratio(g[end]["speedup"]) for g in geomeans for end in ("worst", "best")]
    )
    expect(page.locator("td[data-label=triton]")).to_have_text("0.800")

    assert "1.600×" in show(page, "portability")
    scores = [s[by] for s in REPORT["portability"] for by in ("by_roofline", "by_best_provider")]
    expect(page.locator(".meter b")).to_have_text([figures.share(score) for score in scores])

    page = visit(site, "view=rows&run=all")
    assert by_value(downloaded(page)) == by_value(reported(RUNS))


def test_each_kind_of_gap_looks_different(visit, site):
    page = visit(site)
    style = "badge => ['color', 'background', 'border'].map(p => getComputedStyle(badge)[p]).join()"
    statuses = ("incorrect", "failed", "unsupported", "not measured")
    looks = {page.locator(f".score [data-status='{s}']").first.evaluate(style) for s in statuses}
    assert len(looks) == 4


def test_the_overview_says_what_each_baseline_was_worth(visit, tmp_path):
    weak = row("triton"), row("vendor", 200, implementation="tinygemm"), row("torch", 20)
    alone = row("triton"), Row("native", "unsupported"), Row("vendor", "unsupported", "no kernel")
    only = run(
        measurement(*weak, case=replace(CASE, workload="w4a16")),
        measurement(*alone, row("torch"), case=replace(CASE, workload="w8a16")),
    )
    page = visit(write_dashboard([only], tmp_path))
    first, second = page.get_by_role("rowgroup").all_inner_texts()
    assert "vendor: tinygemm" in first
    assert "Weak baseline" in first
    expect(page.locator(".weak .beyond")).to_have_count(1)
    assert (second.count("no kernel"), second.count("1 left to triton")) == (1, 1)
    assert "unsupported" not in second


def test_a_crowded_plot_keeps_every_row_in_its_line_and_marks_the_outlier(visit, tmp_path):
    crowd = (trio(replace(CASE, m=m), triton=40 if m == 600 else 10) for m in range(500, 700))
    page = visit(write_dashboard([run(*crowd)], tmp_path), "view=workload&hide=vendor&hide=torch")
    drawn(page)
    line, marks = page.get_by_role("img", name="over torch").evaluate("plot => plot.data")
    assert len(set(line["x"]) - {None}) == 200
    assert len(marks["y"]) < 200
    assert min(marks["y"]) == pytest.approx(0.5)


def test_filters_change_the_plots_and_live_in_the_url(visit, site):
    page = visit(site, "view=workload")
    latest = [r for r in REPORT["rows"] if r["run"] == RUNS[1].header.id][:15]
    speedups = [r["speedup_vs_torch"] for r in latest if r["provider"] == "triton"]
    assert plotted(page, "Speed-up over torch") == {"triton": [s for s in speedups if s]}

    page.select_option("#filter-workload", "fp8-row")
    page.get_by_role("button", name="triton").click()
    expect(page.get_by_role("button", name="triton")).to_have_attribute("aria-pressed", "false")
    assert plotted(page, "Speed-up over torch") == {"native": [pytest.approx(3.2)]}

    page.click("#theme")
    page.reload()
    assert plotted(page, "Speed-up over torch").keys() == {"native"}
    expect(page.locator("html")).to_have_attribute("data-theme", "dark")


def test_a_point_opens_its_evidence(visit, site):
    page = visit(site, "view=workload&workload=fp8-row&hide=native")
    first_point(page)
    page.mouse.down()
    page.mouse.up()
    for fact in (
        "128x128x64",
        "cuBLASLt",
        "1755",
        "3.9.0",
        "candidate crashed",
        "--workload fp8-row",
    ):
        expect(page.locator("dialog")).to_contain_text(fact)
    assert plotted(page, "Samples")["triton"] == pytest.approx(row("triton", 8).samples_us)


def test_the_keyboard_sorts_and_opens_rows(visit, site):
    page = visit(site, "view=rows&device=B")
    page.focus("#sort-median_us")
    for order in ("ascending", "descending"):
        page.keyboard.press("Enter")
        expect(page.locator(f"th[aria-sort={order}]")).to_have_text("µs")
    expect(page.locator("td[data-label=µs]")).to_have_text(
        ["20.0", "20.0", "12.0", "11.0", "10.0", ""]
    )
    link = page.locator("tbody a").last
    link.press("Enter")
    expect(page.locator("dialog")).to_contain_text("vendor says no")
    page.keyboard.press("Escape")
    page.wait_for_url(lambda url: "row=" not in url)
    expect(link).to_be_focused()


def test_history_marks_verdicts_and_library_changes(visit, site):
    page = visit(site, "view=history&shape=128x1024x1024")
    assert plotted(page, "Time on")["triton"] == pytest.approx([11, 13.2])
    expect(page.locator(".annotation-text")).to_have_text("triton 3.9.0")
    expect(page.locator("td a + .badge")).to_have_text(["▲ +20.0% slower"])


def test_history_follows_a_case_whatever_its_name(visit, tmp_path):
    shared = trio(replace(CASE, name="qkv"), triton=20, telemetry={"other_processes": 1})
    runs = [run(trio(replace(CASE, m=1)), shared), run(trio(), started="2026-01-01T12:00:30+00:00")]
    page = visit(write_dashboard(runs, tmp_path), "view=history")
    assert plotted(page, "Time on 128x")["triton"] == pytest.approx([20, 10])
    expect(page.locator("td[data-label$='12:00:00']").first).to_contain_text("shared-gpu")


def test_the_compile_matrix_is_the_latest_defaults_and_says_that_nothing_ran(visit, tmp_path):
    page = visit(write_dashboard([], tmp_path, [compilation(1, "mma.sync"), compilation(2)]))
    expect(page.locator("h2")).to_contain_text("compiled, not measured")
    cells = page.locator("td[data-label]")
    expect(cells).to_have_text(["wgmma", "v_mfmaemulatedspills", "∅ unsupported"])
    cells.locator("a").nth(1).click()
    expect(page.locator("dialog")).to_contain_text("128, with 3 spilled")


def test_every_view_fits_a_phone_whatever_the_url_says(visit, site):
    page = visit(site, "view=x&run=x&device=x&workload=x&shape=x&sort=x&row=x&theme=x&rival=x")
    page.set_viewport_size({"width": 360, "height": 740})
    for view in VIEWS:
        assert "triton" in show(page, view)
        assert page.evaluate("document.documentElement.scrollWidth") == 360


def test_names_stay_text(visit, tmp_path):
    device, provider = "</script><img src=x onerror=alert(1)>", "=1+1<b>bold</b>"
    case = replace(CASE, name='@SUM(1),"<!--<script>', variant="x=<i>&amp;")
    rows = row(provider), row("vendor", implementation=device), Row("__proto__", "failed", device)
    runs = [
        run(measurement(*rows, case=case), device=device, day=day, software={device: str(day)})
        for day in (1, 2)
    ]
    page = visit(write_dashboard(runs, tmp_path))
    expect(page.locator("h2")).to_have_text(device)
    for view in VIEWS:
        assert provider in show(page, view)
        assert page.locator("img, b:text('bold'), tspan[style*=bold]").count() == 0
    lines = downloaded(page)
    assert by_value(lines) == by_value(reported(runs[1:]))
    assert {f"'{provider}", f"'{case.name}"} <= set(lines[1])
    show(page, "workload")
    first_point(page)
    expect(page.locator(".hovertext")).to_contain_text(f"{provider} · {case.name}")


@pytest.mark.parametrize(
    ("only", "says"),
    [
        (run(measurement(row("triton")), ceilings=None), "not measured"),
        (interpreted_run(), "not a performance measurement"),
        (run(trio(triton="failed", vendor="failed", torch="failed")), "1 triton failed"),
        (run(), "no results"),
    ],
    ids=["one row", "interpreted", "all failed", "empty"],
)
def test_a_run_with_no_speedups_gives_a_sensible_page(visit, tmp_path, only, says):
    page = visit(write_dashboard([only], tmp_path))
    expect(page.locator("#view")).to_contain_text(says)
    for view in VIEWS:
        text = show(page, view)
        assert text
        assert not any(word in text for word in ("NaN", "undefined", "null", "false", "0×"))


def test_a_workload_without_k_faces_inductor_and_a_copy(tmp_path, visit):
    page = visit(write_dashboard([activation_run()], tmp_path))
    assert page.inner_text('.score[role="cell"][data-rival="inductor"] strong') == "1.250×"
    assert "not measured" not in page.inner_text("#view")
    text = show(page, "workload")
    assert "Speed-up over inductor" in text and "a measured copy" in text
    assert "vs inductor" in text and "TFLOP/s" not in text


def test_a_fused_workload_has_a_short_label_and_is_ranked_among_its_kind(tmp_path, visit):
    options = "dtype=bf16 interleave=8 weights=16bit"
    cases = [
        replace(CASE, workload=name, variant=variant, name="tiny/gate_up")
        for name, variant in (("swiglu-bf16", options), ("swiglu-fp8", ""), ("matmul-bf16", ""))
    ]
    page = visit(write_dashboard([run(*map(trio, cases))], tmp_path))
    assert "interleave" not in page.inner_text("#view")
    page.evaluate("location.hash = 'view=workload'")  # with no wait for the plots
    expect(page.locator(".beside-table tbody a")).to_have_text(["swiglu-bf16", "swiglu-fp8"])
    assert page.inner_text("#view").count(options) == 1
