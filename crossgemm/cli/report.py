"""crossgemm report"""

from pathlib import Path
from typing import Annotated

import typer

from crossgemm.errors import InputError

RunPaths = Annotated[
    list[Path] | None,
    typer.Argument(metavar="RUN...", help="Run files, or folders to search for them."),
]
Reference = Annotated[
    bool, typer.Option("--reference", help="Include the reference runs that ship with crossgemm.")
]
Format = Annotated[str, typer.Option(help="table, markdown, latex, csv or json.")]


def command(runs: RunPaths = None, reference: Reference = False, format: Format = "table") -> None:
    """Print the speed-up tables of saved runs, or one result of compile --save."""
    from crossgemm.results.compiled.report import render_compilation
    from crossgemm.results.reader import find_results
    from crossgemm.results.reference import with_reference
    from crossgemm.results.reports.render import check_format
    from crossgemm.results.reports.report import render_report

    check_format(format)
    found, compilations = find_results(with_reference(runs or [], reference))
    if found:
        print(render_report(found, format))
    elif len(compilations) == 1:
        print(render_compilation(compilations[0], format))
    else:
        raise InputError(f"found no run, and {len(compilations)} compile results; name one file")
