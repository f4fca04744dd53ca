"""The entry point: the list of commands, and how a failure reaches the terminal."""

import importlib
import sys
import warnings
from typing import Annotated, NoReturn

import typer

from crossgemm import __version__
from crossgemm.cli.streams import guarded
from crossgemm.errors import InputError

# Each command is the function, or the group of commands, `command` in the module of its name.
COMMANDS = (
    "run",
    "check",
    "advise",
    "report",
    "compare",
    "explain",
    "dashboard",
    "compile",
    "shapes",
    "tune",
    "preset",
    "list",
    "doctor",
    "contribute",
)

app = typer.Typer(
    help="Verify and time GEMM kernels against the vendor's BLAS and open libraries.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for _name in COMMANDS:
    _command = importlib.import_module(f"crossgemm.cli.{_name}").command
    if isinstance(_command, typer.Typer):
        app.add_typer(_command, name=_name)
    else:
        # Left to itself, the list of commands would cut each sentence short.
        app.command(_name, short_help=_command.__doc__.partition("\n")[0])(_command)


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
    output = None
    if sys.__stdout__ and sys.stdout is sys.__stdout__:
        sys.stdout, output = guarded(sys.__stdout__)
    if sys.__stderr__ and sys.stderr is sys.__stderr__:
        sys.stderr, _ = guarded(sys.__stderr__)
    try:
        app(prog_name="crossgemm")
    except InputError as error:
        _refuse(str(error))
    except OSError as error:  # such as a name too long, or no room for a temporary file
        cause = error.strerror or str(error)
        _refuse(f"{error.filename}: {cause}" if error.filename else cause)
    except SystemExit:
        if output:
            sys.stdout.flush()
            # A reader that leaves early, as `head` does, is no failure.
            if output.failure and not isinstance(output.failure, BrokenPipeError):
                _refuse(f"cannot write the output: {output.failure.strerror}")
        raise


def _refuse(message: str) -> NoReturn:
    print(f"error: {message}", file=sys.stderr)
    sys.exit(2)
