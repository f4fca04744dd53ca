"""crossgemm preset"""

from typing import Annotated

import typer

from crossgemm.cli.options import Out, Timeout, TunableOp, option
from crossgemm.errors import InputError


def command(
    context: typer.Context,
    name: Annotated[str, typer.Argument(help="mi300x-int8: fp16 and int8 against torch.matmul.")],
    tunableop: TunableOp = None,
    timeout: Timeout = 300,
    resume: Annotated[bool, option("Finish the runs in --out.", "--resume")] = False,
    out: Out = None,
) -> None:
    """Measure a published comparison again, beside its figures and the roofline's limit."""
    from crossgemm.cli.running import run_folder, settings_of
    from crossgemm.suite.run import mi300x_int8
    from crossgemm.suite.run.files import check_folder
    from crossgemm.suite.run.loop import has_failures, run_suite
    from crossgemm.suite.run.progress import Progress

    if name != "mi300x-int8":
        raise InputError(f"unknown preset {name!r}; the only one is mi300x-int8")
    folder, progress = run_folder(out, resume), Progress()
    settings = settings_of(context, providers=("triton", "torch", "vendor"), require_gpu=True)
    requests, runs = mi300x_int8.requests(settings), []
    for part in requests:
        check_folder(folder / part, resume)
    for part, request in requests.items():
        runs += run_suite(request, folder / part, progress, resume=resume).finished()
    print(mi300x_int8.render(runs), flush=True)
    progress.note(f"Saved the runs in {folder}")
    if has_failures(runs):
        raise typer.Exit(1)
