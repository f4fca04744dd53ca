"""crossgemm preset"""

from pathlib import Path
from typing import Annotated

import typer

from crossgemm.cli.options import Timeout, TunableOp, option, seconds
from crossgemm.errors import InputError


def command(
    name: Annotated[str, typer.Argument(help="mi300x-int8: fp16 and int8 against torch.matmul.")],
    tunableop: TunableOp = False,
    timeout: Timeout = 300,
    resume: Annotated[bool, option("Finish the runs in --out.", "--resume")] = False,
    out: Annotated[
        Path | None, option("[default: a new folder under runs/]", metavar="DIR")
    ] = None,
) -> None:
    """Measure a published comparison again, beside its figures and the roofline's limit."""
    from crossgemm.results.schema import FAILURES
    from crossgemm.suite.processes.supervisor import Supervisor
    from crossgemm.suite.run.presets import find_preset, render_preset
    from crossgemm.suite.run.progress import Progress
    from crossgemm.suite.run.runner import RUN_FILE, new_run_folder, run_suite
    from crossgemm.suite.settings import Settings

    preset = find_preset(name)
    if resume and out is None:
        raise InputError("--resume needs --out, the folder of the runs to finish")
    settings = Settings(
        ("triton", "torch", "vendor"), timeout_s=seconds(timeout), tunableop=tunableop
    )
    folder, progress = out or new_run_folder(), Progress()
    with Supervisor(settings, progress) as supervisor:
        if supervisor.ask("environment").timer == "none":
            raise InputError(f"{name} measures speed, so it needs a GPU; see crossgemm doctor")
    runs = [
        run_suite(request, folder / part / RUN_FILE, progress, resume=resume)
        for part, request in preset.requests(settings).items()
    ]
    print(render_preset(preset, runs), flush=True)
    progress.note(f"Saved the runs in {folder}")
    if any(row.status in FAILURES for run in runs for one in run.measurements for row in one.rows):
        raise typer.Exit(1)
