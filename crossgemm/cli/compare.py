"""crossgemm compare"""

import re
from pathlib import Path
from typing import Annotated

import typer

from crossgemm.cli.report import Format
from crossgemm.errors import InputError


def command(
    old: Annotated[Path, typer.Argument(help="The earlier run, or result of compile --save.")],
    new: Annotated[Path, typer.Argument(help="The later one.")],
    fail_on: Annotated[
        str, typer.Option(metavar="PERCENT", help="The slowdown past which to exit with 1.")
    ] = "5%",
    format: Format = "table",
) -> None:
    """Say what got faster, slower or stopped passing, and exit with 1 on a regression."""
    from crossgemm.results.compare import compare, read_sweep
    from crossgemm.results.reports.comparison import render_comparison
    from crossgemm.results.reports.render import check_format

    check_format(format)
    threshold = _parse_percentage(fail_on)
    if _is_compiled_only(old) or _is_compiled_only(new):
        _compare_compiled(old, new, format)
        return
    comparison = compare(read_sweep(old), read_sweep(new), threshold)
    if comparison.refusal and not comparison.regressions:
        raise InputError(f"cannot compare {old} with {new}: {comparison.refusal}")
    _conclude(render_comparison(comparison, format), bool(comparison.regressions))


def _is_compiled_only(path: Path) -> bool:
    """In a folder that holds both kinds, the runs are what is compared."""
    from crossgemm.results.compiled.schema import compiled_files

    holds_runs = path.is_dir() and any(path.rglob("*.jsonl"))
    return not holds_runs and bool(compiled_files(path))


def _compare_compiled(old: Path, new: Path, format: str) -> None:
    from crossgemm.results.compiled.compare import compare_compiled, render_compiled_comparison
    from crossgemm.results.compiled.schema import one_compiled

    comparison = compare_compiled(one_compiled(old), one_compiled(new))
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
