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
    from crossgemm.results.compiled import find_compiled
    from crossgemm.results.reader import find_runs
    from crossgemm.results.reference import with_reference

    paths = with_reference(runs or [], reference)
    with_compilations = [path for path in paths if find_compiled([path])]
    found = find_runs(paths, optional=with_compilations)
    print(write_dashboard(found, out, find_compiled(with_compilations)))
