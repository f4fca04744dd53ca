"""What the commands that make a run share: its folder, and how to go on after a stop."""

import shlex
from pathlib import Path
from typing import TYPE_CHECKING

import typer

from crossgemm.errors import InputError
from crossgemm.wording import counted

if TYPE_CHECKING:
    from crossgemm.suite.run.loop import Outcome
    from crossgemm.suite.run.progress import Progress
    from crossgemm.suite.run.request import Request


def run_folder(out: Path | None, resume: bool) -> Path:
    from crossgemm.suite.run.files import new_run_folder

    if resume and out is None:
        raise InputError("--resume needs --out, the folder of the run to finish")
    return out or new_run_folder()


def run_into(
    folder: Path,
    request: "Request",
    progress: "Progress",
    resume: bool,
    devices: str | None = None,
    ray: str | None = None,
) -> "Outcome":
    from crossgemm.results.reader import RUN_FILE
    from crossgemm.suite.run.loop import run_suite

    to_go_on = f"Add --resume --out {shlex.quote(str(folder))} to do the rest."
    try:
        outcome = run_suite(request, folder, progress, devices=devices, ray=ray, resume=resume)
    except KeyboardInterrupt:
        if (folder / RUN_FILE).exists():
            progress.note(f"Interrupted. {to_go_on}")
        raise typer.Exit(130) from None
    if left := outcome.unfinished:
        progress.note(
            f"{counted(left, 'case is', 'cases are')} left, with no worker to run them. {to_go_on}"
        )
    return outcome
