"""Writes the dashboard: one HTML file that needs no server or network."""

from collections.abc import Iterable, Iterator
from functools import cache
from itertools import chain
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from crossgemm import __version__
from crossgemm.dashboards.packing import Part, packed_text
from crossgemm.dashboards.payload import page_parts
from crossgemm.drafts import drafting
from crossgemm.errors import InputError, trying_to
from crossgemm.results.compiled.schema import Compilation
from crossgemm.results.schema import Run
from crossgemm.results.sweep import merge_sweeps

_GENERATOR = '<meta name="generator" content="crossgemm'


def write_dashboard(
    runs: Iterable[Run], out_dir: str | Path, compilations: Iterable[Compilation] = ()
) -> Path:
    """Returns the page's path. It replaces an earlier dashboard there, but no other page."""
    page = Path(out_dir) / "index.html"
    with trying_to(f"write {page}"), drafting(page) as draft:
        check_destination(page.parent)
        with draft.open("w", encoding="utf-8") as file:
            file.writelines(_render(runs, compilations))
    return page


def check_destination(folder: Path) -> None:
    page = folder / "index.html"
    if page.exists():
        with page.open(encoding="utf-8", errors="replace") as file:
            if _GENERATOR not in file.read(1000):
                raise InputError(f"{page} is not a crossgemm dashboard; choose another --out")


def _render(runs: Iterable[Run], compilations: Iterable[Compilation]) -> Iterator[str]:
    loader = PackageLoader(__package__, "assets")
    environment = Environment(loader=loader, autoescape=True, undefined=StrictUndefined)
    return environment.get_template("index.html").generate(
        version=__version__,
        source=lambda name: loader.get_source(environment, name)[0],
        parts=chain(page_parts(merge_sweeps(runs), compilations), [_plotly()]),
    )


@cache
def _plotly() -> Part:
    from plotly.offline import get_plotlyjs  # slow to import, and needed nowhere else

    return packed_text("plotly", get_plotlyjs())
