"""Links, evidence and the browser's history."""

import pytest

from crossgemm.results.frame import to_frame
from tests.dashboards.fleet import RUNS, A, B
from tests.dashboards.reader import VIEWS


def wait_until_closed(reader):
    reader.page.wait_for_url(lambda url: "row=" not in url, wait_until="commit")
    return reader.settle()


def test_a_link_to_what_the_page_lacks_gets_a_message(reader):
    for view in VIEWS:
        assert "no device “MI300X”" in reader.open(view=view, device="MI300X").text("h2")
        assert "×" not in reader.text()
    assert "no run “x”" in reader.open(run="x").text("h2")
    names = ("workload", "baseline", "sort", "method", "theme")
    reader.open(view="rows", row="x", **dict.fromkeys(names, "x"))
    assert len(reader.texts("[role=status]")) == len(names) + 1
    assert not reader.open(view="rows").texts("[role=status]")


def test_back_after_evidence_returns_to_the_earlier_view_where_it_was(reader):
    page = reader.open(view="overview").page
    page.evaluate("scrollTo(0, 300)")
    reader.open(view="rows", device=A)
    page.locator("tbody a").nth(-2).click()
    top = page.evaluate("scrollY")
    assert top > 0
    reader.settle().click("dialog dd a").click("dialog button")
    assert not wait_until_closed(reader).page.is_visible("dialog")
    assert page.evaluate("scrollY") == top
    page.go_back()
    assert reader.settle().text("nav [aria-current]") == "Overview"
    assert page.evaluate("scrollY") == 300 and not page.is_visible("dialog")


def test_evidence_from_a_link_keeps_close_in_reach_and_closes_onto_its_view(reader):
    page = reader.open(view="rows", device=A, workload="fp8-row").page
    address = page.locator("tbody a").first.get_attribute("href")
    reader.open(view="history").page.evaluate("hash => { location.hash = hash; }", address)
    reader.settle().page.locator("dialog pre").scroll_into_view_if_needed()
    assert reader.on_screen("dialog button") == reader.on_screen("dialog pre") == [True]
    assert page.evaluate("document.querySelector('.sheet').scrollTop") > 0
    page.click("dialog button")
    assert wait_until_closed(reader).text("nav [aria-current]") == "Table"


def test_a_point_opens_its_evidence(desktop):
    desktop.open(view="workload", device=A, workload="fp8-row", hide=["triton", "native"])
    assert desktop.plotted("over the best rival") == {"crossgemm": [pytest.approx(0.75)]}
    desktop.hover_first_point()
    desktop.page.mouse.down()
    desktop.page.mouse.up()
    desktop.page.wait_for_selector("dialog[open]")
    facts = "128x128x64", "cuBLASLt", "1755", "3.9.0", "crashed", "in 16 bits", "--shape 128x"
    assert all(fact in desktop.text("dialog") for fact in facts)
    assert desktop.plotted("Samples")["vendor"] == pytest.approx([6] * 11, rel=2e-3)


def test_the_keyboard_sorts_and_opens_rows(desktop):
    page = desktop.open(view="rows", device=B, workload="w4a16").page
    page.focus("#sort-median_us")
    for times in (["9.00", "16.0", "18.0"], ["18.0", "16.0", "9.00"]):
        page.keyboard.press("Enter")
        assert desktop.settle().column("µs") == times
    page.locator("tbody a").first.press("Enter")
    assert "it unpacks first" in desktop.settle().text("dialog")
    page.keyboard.press("Escape")
    assert wait_until_closed(desktop).text(":focus") == "128x1024x1024"


def test_a_long_table_grows_on_request(desktop):
    assert len(desktop.open(view="rows", run="all", sort="m").texts("tbody tr")) == 100
    assert len(desktop.click("button.more").texts("tbody tr")) == len(to_frame(RUNS))


def test_filters_and_the_theme_live_in_the_url(desktop):
    desktop.open(view="rows").choose("workload", "w4a16").click(".toggle:has-text('torch')")
    desktop.click("#theme").click("#view-devices").click("#view-rows").page.reload()
    assert desktop.settle().texts("tbody .provider") == ["crossgemm", "vendor"] * 2
    assert desktop.page.get_attribute("html", "data-theme") == "dark"
