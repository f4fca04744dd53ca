"""What the commands that start workers share. They import it late, to keep --help quick."""

import shlex
from pathlib import Path
from typing import Any

import typer

from crossgemm.cli.options import names, seconds
from crossgemm.errors import InputError
from crossgemm.results.reader import RUN_FILE
from crossgemm.suite.processes.supervisor import Supervisor
from crossgemm.suite.run.files import new_run_folder
from crossgemm.suite.run.loop import Outcome, run_suite
from crossgemm.suite.run.progress import Progress
from crossgemm.suite.run.request import Request
from crossgemm.suite.settings import Settings

# The options that go as they are into the field of the same name.
_SETTINGS = ("tuning", "timer", "cache", "launch", "backend", "tunableop", "require_gpu")
_REQUEST = (
    *("suite", "draw", "variant", "layout", "batch", "experts"),
    *("model", "tokens", "tp", "ep", "repeats", "shard"),
)


def settings_of(context: typer.Context, **fixed: Any) -> Settings:
    """From whichever options the command has, and the fields that it fixes itself."""
    given = context.params
    fields: dict[str, Any] = {
        "providers": names(given.get("provider"), "--provider"),
        "plugins": tuple(map(Path, given.get("plugin") or ())),
        "timeout_s": seconds(given.get("timeout", Settings.timeout_s)),
    }
    fields |= {name: given[name] for name in _SETTINGS if name in given}
    return Settings(**fields | fixed)


def request_of(context: typer.Context, settings: Settings, **fixed: Any) -> Request:
    given = context.params
    fields: dict[str, Any] = {
        "workloads": names(given.get("workload"), "--workload"),
        "shapes": tuple(given.get("shape") or ()),
        "shapes_file": Path(given["shapes"]) if given.get("shapes") is not None else None,
    }
    fields |= {name: given[name] for name in _REQUEST if name in given}
    return Request(settings, **fields | fixed)


def supervisor_of(context: typer.Context, **fixed: Any) -> Supervisor:
    return Supervisor(settings_of(context, **fixed), Progress())


def run_folder(out: Path | None, resume: bool) -> Path:
    if resume and out is None:
        raise InputError("--resume needs --out, the folder of the run to finish")
    return out or new_run_folder()


def run_into(
    folder: Path,
    request: Request,
    progress: Progress,
    resume: bool,
    devices: str | None = None,
    ray: str | None = None,
) -> Outcome:
    to_go_on = f"Add --resume --out {shlex.quote(str(folder))} to do the rest."
    try:
        outcome = run_suite(request, folder, progress, devices=devices, ray=ray, resume=resume)
    except KeyboardInterrupt:
        if (folder / RUN_FILE).exists():
            progress.note(f"Interrupted. {to_go_on}")
        raise typer.Exit(130) from None
    if outcome.unfinished:
        progress.note(f"{outcome.shortfall}. {to_go_on}")
    return outcome
