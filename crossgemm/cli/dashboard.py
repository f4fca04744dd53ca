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
    """Merge saved runs into one page that needs no server or network."""
    from crossgemm.dashboards.site import write_dashboard
    from crossgemm.results.reader import find_runs
    from crossgemm.results.reference import with_reference

    print(write_dashboard(find_runs(with_reference(runs or [], reference)), out))
