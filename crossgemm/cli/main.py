"""The entry point: the list of commands, and how a failure reaches the terminal."""

import importlib
import io
import os
import sys
import warnings
from importlib.util import find_spec
from typing import Annotated

import typer

from crossgemm import __version__
from crossgemm.errors import InputError

# Each command is the function, or the group of commands, `command` in the module of its name.
COMMANDS = (
    "run",
    "check",
    "report",
    "compare",
    "dashboard",
    "compile",
    "shapes",
    "tune",
    "preset",
    "list",
    "doctor",
)

app = typer.Typer(
    help="Verify and time Triton GEMM kernels against torch and the vendor's BLAS.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for _name in COMMANDS:
    if find_spec(f"crossgemm.cli.{_name}"):
        _command = importlib.import_module(f"crossgemm.cli.{_name}").command
        if isinstance(_command, typer.Typer):
            app.add_typer(_command, name=_name)
        else:
            app.command(_name)(_command)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"crossgemm {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    warnings.formatwarning = lambda message, *_, **__: f"warning: {message}\n"


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # names may not fit the locale
    try:
        app(prog_name="crossgemm")
    except InputError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)
    except BrokenPipeError:
        # The reader left, as `head` does. Python would complain again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
