"""Writes the dashboard: one HTML file that needs no server or network."""

import html
from collections.abc import Iterable
from pathlib import Path

from crossgemm.errors import InputError
from crossgemm.results.report import render_report
from crossgemm.results.schema import Run


def write_dashboard(runs: Iterable[Run], out_dir: str | Path) -> Path:
    page = Path(out_dir) / "index.html"
    report = html.escape(render_report(runs))
    try:
        page.parent.mkdir(parents=True, exist_ok=True)
        page.write_text(f'<!doctype html><meta charset="utf-8"><pre>{report}</pre>', "utf-8")
    except OSError as error:
        raise InputError(f"cannot write {page}: {error.strerror}") from error
    return page
