"""crossgemm report"""

from pathlib import Path
from typing import Annotated

import typer

RunPaths = Annotated[
    list[Path] | None,
    typer.Argument(metavar="RUN...", help="Run files, or folders to search for them."),
]
Reference = Annotated[
    bool, typer.Option("--reference", help="Include the reference runs that ship with crossgemm.")
]
Format = Annotated[str, typer.Option(help="table, markdown, latex, csv or json.")]


def command(runs: RunPaths = None, reference: Reference = False, format: Format = "table") -> None:
    """Print the speed-up tables of saved runs."""
    from crossgemm.results.reader import find_runs
    from crossgemm.results.reference import with_reference
    from crossgemm.results.render import check_format
    from crossgemm.results.report import render_report

    check_format(format)
    print(render_report(find_runs(with_reference(runs or [], reference)), format))
