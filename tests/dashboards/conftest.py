import os
import shutil

import pytest

from crossgemm.dashboards.site import write_dashboard
from tests.dashboards.fleet import COMPILATIONS, RUNS
from tests.dashboards.reader import Reader

OFFLINE = ["--disable-gpu", "--disable-quic", "--disable-background-networking"]
SCREENS = {"desktop": {"width": 1280, "height": 800}, "phone": {"width": 360, "height": 740}}


@pytest.fixture(scope="package")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if not chromium:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("chromium is not on PATH")
    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=chromium, args=OFFLINE)
        yield browser.new_context(viewport=SCREENS["desktop"], offline=True)
        browser.close()


@pytest.fixture(scope="package")
def fleet_tab(browser, tmp_path_factory):
    """Loading a page and Plotly is most of a test's cost, so most tests share this one."""
    reader = Reader(browser.new_page())
    return reader.load(write_dashboard(RUNS, tmp_path_factory.mktemp("site"), COMPILATIONS))


@pytest.fixture
def desktop(fleet_tab):
    fleet_tab.page.set_viewport_size(SCREENS["desktop"])
    yield fleet_tab
    fleet_tab.raise_faults()


@pytest.fixture(params=SCREENS)
def reader(desktop, request):
    """The fleet's page, once at each width."""
    desktop.page.set_viewport_size(SCREENS[request.param])
    return desktop


@pytest.fixture
def publish(browser, tmp_path):
    """Builds a page of its own for a test, and opens it."""
    reader = Reader(browser.new_page())
    yield lambda runs, compilations=(): reader.load(write_dashboard(runs, tmp_path, compilations))
    reader.page.close()
    reader.raise_faults()
