"""crossgemm dashboard"""

from pathlib import Path
from typing import Annotated

import typer

from crossgemm.cli.report import Reference, RunPaths


def command(
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder to write index.html in.")],
    runs: RunPaths = None,
    reference: Reference = False,
) -> None:
    """Merge runs, and results of compile --save, into one page that works offline."""
    from crossgemm.dashboards.site import write_dashboard
    from crossgemm.results.reader import find_results
    from crossgemm.results.reference import with_reference

    found, compilations = find_results(with_reference(runs or [], reference))
    print(write_dashboard(found, out, compilations))
