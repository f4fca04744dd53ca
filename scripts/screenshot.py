"""Retakes docs/images/dashboard.png from results/, with the chromium on PATH."""

import shutil
from pathlib import Path
from tempfile import TemporaryDirectory

from playwright.sync_api import sync_playwright

from crossgemm.dashboards.site import write_dashboard
from crossgemm.results.reader import find_results

ROOT = Path(__file__).resolve().parents[1]
WIDTH, LINES = 1280, 14  # of the first scoreboard


def main() -> None:
    runs, compilations = find_results([ROOT / "results" / one for one in ("h100", "compiled")])
    with TemporaryDirectory() as folder, sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": WIDTH, "height": 2400}, offline=True)
        page.goto(f"{write_dashboard(runs, folder, compilations).as_uri()}#theme=light")
        last = page.locator(".score:not(.headings)").nth(LINES - 1).bounding_box()
        assert last
        clip = {"x": 0, "y": 0, "width": WIDTH, "height": last["y"] + last["height"]}
        page.screenshot(path=ROOT / "docs/images/dashboard.png", clip=clip)


if __name__ == "__main__":
    main()
