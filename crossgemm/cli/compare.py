"""crossgemm compare"""

import re
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

from crossgemm.cli.report import Format
from crossgemm.errors import InputError


def command(
    old: Annotated[Path, typer.Argument(help="The earlier run: its file or folder.")],
    new: Annotated[Path, typer.Argument(help="The later run.")],
    fail_on: Annotated[
        str, typer.Option(metavar="PERCENT", help="The slowdown past which to exit with 1.")
    ] = "5%",
    format: Format = "table",
) -> None:
    """Say what got faster, slower or stopped passing, and exit with 1 on a regression."""
    from crossgemm.results.compare import compare, read_sweep
    from crossgemm.results.compare_report import render_comparison
    from crossgemm.results.render import check_format

    check_format(format)
    threshold = _parse_percentage(fail_on)
    comparison = compare(read_sweep(old), read_sweep(new), threshold)
    if comparison.refusal and not comparison.regressions:
        raise InputError(f"cannot compare {old} with {new}: {comparison.refusal}")
    # A reader that leaves early, as `head` does, must not turn a regression into a pass.
    with suppress(BrokenPipeError):
        print(render_comparison(comparison, format), flush=True)
    if comparison.regressions:
        raise typer.Exit(1)


def _parse_percentage(text: str) -> float:
    match = re.fullmatch(r"([0-9]*\.?[0-9]+) ?(%?)", text.strip())
    # A bare 0.05 could mean 5% or 0.05%.
    if not match or (not match[2] and 0 < float(match[1]) < 1):
        raise InputError(f"--fail-on takes a percentage, such as 5% or 0.5%, not {text!r}")
    return float(match[1]) / 100
