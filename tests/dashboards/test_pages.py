"""Pages of unusual runs."""

import json
import random
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from importlib.resources import files

import pytest

from crossgemm.dashboards import payload
from crossgemm.dashboards.packing import shortened
from crossgemm.results.reports import figures
from crossgemm.results.reports.report import render_report
from crossgemm.results.schema import Row
from crossgemm.results.sweep import merge_sweeps
from tests.dashboards.reader import VIEWS, csv_values
from tests.results.synthetic import (
    CASE,
    compilation,
    interpreted_run,
    measurement,
    noisy_run,
    row,
    run,
    trio,
)

WRITERS = {
    "amount": figures.amount,
    "ratio": figures.ratio,
    "briefRatio": figures.brief_ratio,
    "share": figures.share,
    "scientific": figures.error,
}


def awkward_numbers():
    """Any size, exact ties, and the near side of a tie."""
    rng = random.Random(0)
    ties = [eighth / 8 for eighth in range(1, 900)] + [1 / 16, 1 / 32, 1250.0, 999.5, 1.25e6]
    near = [(rng.randrange(1, 9999) + 0.5) / 10 ** rng.randrange(5) for _ in range(500)]
    nudged = [value * (1 + rng.choice((-1e-9, 0, 1e-9))) for value in near]
    return [*ties, *nudged, *(10 ** rng.uniform(-3.9, 7) for _ in range(1000))]


def test_the_page_writes_every_figure_as_the_report_does_even_when_shortened(desktop):
    source = files("crossgemm.dashboards").joinpath("assets/figures.js").read_text("utf-8")
    numbers = awkward_numbers()
    script = f"""text => {{ {source}
        return JSON.stringify([{", ".join(WRITERS)}].map((write) => JSON.parse(text).map(write)));
    }}"""
    expected = [list(map(write, numbers)) for write in WRITERS.values()]
    for given in (numbers, shortened(numbers)):
        assert json.loads(desktop.page.evaluate(script, json.dumps(given))) == expected


def test_an_old_night_is_small_and_still_shows_the_reports_figures(publish, monkeypatch):
    monkeypatch.setattr(payload, "WHOLE_ROWS", 0)
    runs = [noisy_run(day, day=day) for day in (1, 2, 3)]
    sizes = {part.name: len(part.text) for part in payload.page_parts(merge_sweeps(runs), [])}
    assert sizes["run-1"] < 130 * 90 < sizes["run-2"] / 2  # bytes for each of its 90 rows
    reader = publish(runs).open(view="rows", run=runs[0].header.id)
    rows = json.loads(render_report(runs[:1], "json"))["rows"]
    assert reader.column("vs best") == [figures.ratio(one["speedup_vs_best"]) for one in rows]
    assert "samples of recent runs only" in reader.click("tbody a").text("dialog")


def test_a_long_history_shows_the_chosen_night_and_pages_back_to_the_first(publish):
    starts = (datetime(2026, 1, 1, tzinfo=UTC) + timedelta(days=day) for day in range(125))
    runs = [run(trio(), started=start.isoformat()) for start in starts]
    reader = publish(runs).open(view="history", night=runs[10].header.id)
    assert reader.on_screen(".night[aria-current]") == [True]
    reader.click("a:text-is('Earlier nights')")
    assert reader.texts(".night") == [f"01-0{day}" for day in (5, 4, 3, 2, 1)]


def test_a_crowded_plot_keeps_every_row_in_its_line_and_marks_the_outlier(publish):
    times = ((m, 40 if m == 600 else 10) for m in range(500, 660))
    crowd = (trio(replace(CASE, m=m), triton=time, vendor=None) for m, time in times)
    reader = publish([run(*crowd)]).open(view="workload", hide="torch").settle(plots=True)
    line, marks = reader.page.get_by_role("img", name="best rival").evaluate("plot => plot.data")
    assert len(set(line["x"]) - {None}) == 160 > len(marks["y"])
    assert min(marks["y"]) == pytest.approx(0.5)


def test_names_stay_text(publish):
    device, provider = "</script><img src=x onerror=alert(1)>", "=1+1<b>bold</b>"
    case = replace(CASE, name='@SUM(1),"<!--<script>', variant="x=<i>&amp;")
    rows = row(provider), row("vendor", implementation=device), Row("__proto__", "failed", device)
    runs = [
        run(measurement(*rows, case=case), device=name, day=day, software={device: str(day)})
        for day, name in enumerate((device, device, "<b>bold</b>"), start=1)
    ]
    reader = publish(runs)
    assert device in reader.texts("h2")
    for view in VIEWS:
        reader.open(view=view, device=device, workload="matmul-bf16 x=<i>&amp;").settle(plots=True)
        assert provider in reader.text()
        assert not reader.texts("img, b:text-is('bold'), tspan[style*=bold]")
    lines = reader.download()
    assert lines == csv_values(render_report(runs[1:2], "csv"))
    assert {f"'{provider}", f"'{case.name}"} <= set(lines[1])
    assert f"{provider} · {case.name}" in reader.open(view="workload").hover_first_point()


@pytest.mark.parametrize(
    ("runs", "compilations", "says"),
    [
        ([run(measurement(row("triton")), ceilings=None)], [], "1 with no rival"),
        ([interpreted_run(), interpreted_run()], [], "not a performance measurement"),
        ([run(trio(triton="failed", vendor="failed", torch="failed"))], [], "1 triton failed"),
        ([run(trio(triton=None)), run(day=2, device="Idle")], [], "vendor"),
        ([run()], [], "no results"),
        ([], [compilation()], "AMD MI300X"),
    ],
    ids=["one row", "interpreted", "all failed", "libraries alone", "empty", "compiled alone"],
)
def test_runs_with_little_to_show_give_a_sensible_page(publish, runs, compilations, says):
    reader = publish(runs, compilations)
    assert says in reader.text()
    for view in sorted(VIEWS, key="workload".__eq__):  # its plots need not be waited for
        text = reader.open(view=view).text()
        assert text
        assert not any(word in text for word in ("NaN", "undefined", "null", "false", "[object"))
