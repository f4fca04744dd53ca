"""Options that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

from crossgemm.errors import InputError

LONGEST_TIMEOUT_S = 1e6

Workloads = Annotated[
    list[str] | None,
    typer.Option("--workload", metavar="A,B", help="Workloads to run.  [default: all]"),
]
Providers = Annotated[
    list[str] | None, typer.Option("--provider", metavar="A,B", help="Providers to run.")
]
Plugins = Annotated[
    list[Path] | None,
    typer.Option("--plugin", metavar="FILE", help="A Python file with your own providers."),
]
Timeout = Annotated[
    float, typer.Option(metavar="SECONDS", help="The limit for one compilation, check or race.")
]


def names(values: list[str] | None, option: str) -> tuple[str, ...]:
    """A repeatable option whose values are also comma-separated."""
    found = tuple(
        name.strip() for value in values or () for name in value.split(",") if name.strip()
    )
    if values and not found:
        raise InputError(f"{option} is empty")
    return found


def seconds(timeout: float) -> float:
    if not 0 < timeout <= LONGEST_TIMEOUT_S:
        raise InputError(f"--timeout must be above 0 and at most {LONGEST_TIMEOUT_S:.0f} seconds")
    return timeout
