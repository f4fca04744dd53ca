"""crossgemm compare"""

import re
import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from crossgemm.cli.options import Format, names, option
from crossgemm.errors import InputError


def command(
    old: Annotated[Path, typer.Argument(help="The earlier run, or result of compile --save.")],
    new: Annotated[Path, typer.Argument(help="The later one.")],
    fail_on: Annotated[
        str, typer.Option(metavar="PERCENT", help="The slowdown past which to exit with 1.")
    ] = "5%",
    provider: Annotated[list[str] | None, option("Judge only these.", metavar="A,B")] = None,
    workload: Annotated[list[str] | None, option("Judge only these.", metavar="A,B")] = None,
    allow_missing: Annotated[
        bool, option("Accept an unfinished run, and rows that are gone.", "--allow-missing")
    ] = False,
    format: Format = "table",
) -> None:
    """Say what got faster, slower or stopped passing, and exit with 1 on a regression."""
    from crossgemm.results.compare import compare, read_sweep
    from crossgemm.results.reports.comparison import beyond_rows, render_comparison

    threshold = _parse_percentage(fail_on)
    scope: dict[str, Any] = {
        "providers": names(provider, "--provider"),
        "workloads": names(workload, "--workload"),
        "allow_missing": allow_missing,
    }
    if _is_compiled_only(old) or _is_compiled_only(new):
        _compare_compiled(old, new, format, scope)
        return
    comparison = compare(read_sweep(old), read_sweep(new), threshold, **scope)
    if comparison.refusal:
        raise InputError(f"cannot compare {old} with {new}: {comparison.refusal}")
    if format == "csv":  # which holds rows alone
        for line in beyond_rows(comparison):
            print(line, file=sys.stderr)
    _conclude(render_comparison(comparison, format), not comparison.passed)


def _is_compiled_only(path: Path) -> bool:
    """In a folder that holds both kinds, the runs are what is compared."""
    from crossgemm.results.compiled.schema import compiled_files
    from crossgemm.results.files import files_under

    holds_runs = path.is_dir() and bool(files_under(path, ".jsonl"))
    return not holds_runs and bool(compiled_files(path))


def _compare_compiled(old: Path, new: Path, format: str, scope: dict[str, Any]) -> None:
    from crossgemm.results.compiled.compare import compare_compiled, render_compiled_comparison
    from crossgemm.results.compiled.schema import one_compiled

    comparison = compare_compiled(one_compiled(old), one_compiled(new), **scope)
    _conclude(render_compiled_comparison(comparison, format), bool(comparison.regressions))


def _conclude(text: str, regressed: bool) -> None:
    print(text)
    if regressed:
        raise typer.Exit(1)


def _parse_percentage(text: str) -> float:
    match = re.fullmatch(r"([0-9]*\.?[0-9]+) ?(%?)", text.strip())
    # A bare 0.05 could mean 5% or 0.05%.
    if not match or (not match[2] and 0 < float(match[1]) < 1):
        raise InputError(f"--fail-on takes a percentage, such as 5% or 0.5%, not {text!r}")
    return float(match[1]) / 100
