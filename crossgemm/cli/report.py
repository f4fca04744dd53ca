"""crossgemm report"""

from pathlib import Path
from typing import Annotated

import typer

from crossgemm.cli.options import Format, names, option
from crossgemm.errors import InputError

RunPaths = Annotated[
    list[Path] | None,
    typer.Argument(metavar="RUN...", help="Run files, or folders to search for them."),
]
Reference = Annotated[
    bool, typer.Option("--reference", help="Include the reference runs that ship with crossgemm.")
]


def command(
    runs: RunPaths = None,
    reference: Reference = False,
    summary: Annotated[bool, option("A line for each workload and device.", "--summary")] = False,
    workload: Annotated[list[str] | None, option("Only these workloads.", metavar="A,B")] = None,
    baseline: Annotated[
        str, option("The provider to take speed-ups over.", metavar="NAME")
    ] = "best",
    format: Format = "table",
) -> None:
    """Print the speed-up tables of saved runs, or one result of compile --save."""
    from crossgemm.results.compiled.report import render_compilation
    from crossgemm.results.reader import find_results
    from crossgemm.results.reference import with_reference
    from crossgemm.results.reports.report import render_report
    from crossgemm.results.reports.scoreboard import render_summary

    workloads = names(workload, "--workload")
    found, compilations = find_results(with_reference(runs or [], reference))
    if found:
        render = render_summary if summary else render_report
        print(render(found, format, baseline=baseline, workloads=workloads))
    elif summary or workloads or baseline != "best":
        raise InputError("--summary, --workload and --baseline need a run, and none was found")
    elif len(compilations) == 1:
        print(render_compilation(compilations[0], format))
    else:
        raise InputError(f"found no run, and {len(compilations)} compile results; name one file")
