import os
import shutil

import pytest

OFFLINE = ["--disable-gpu", "--disable-quic", "--disable-background-networking"]


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if not chromium:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("chromium is not on PATH")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=OFFLINE)
        yield browser
        browser.close()


@pytest.fixture
def visit(browser):
    """Opens a dashboard's file. The test fails on any request, console error or alert."""
    context = browser.new_context(viewport={"width": 1280, "height": 900}, offline=True)
    faults = []

    def open_page(path, state=""):
        page, address = context.new_page(), path.as_uri()
        own = (address, "blob:")  # a blob is in the page's memory
        page.on("request", lambda sent: sent.url.startswith(own) or faults.append(sent.url))
        page.on("console", lambda line: line.type == "error" and faults.append(line.text))
        page.on("pageerror", faults.append)
        page.on("dialog", lambda alert: (faults.append(alert.message), alert.dismiss()))
        page.goto(f"{address}#{state}")
        return page

    yield open_page
    context.close()
    assert not faults
