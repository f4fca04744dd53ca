"""crossgemm contribute"""

from pathlib import Path
from typing import Annotated

import typer

from crossgemm.cli import options
from crossgemm.cli.options import option


def command(
    context: typer.Context,
    draw: options.Draw = None,
    all_configs: options.AllConfigs = False,
    repeats: options.Repeats = 1,
    timeout: options.Timeout = 300,
    resume: options.Resume = False,
    out: Annotated[Path | None, option("[default: results/DEVICE]", metavar="DIR")] = None,
) -> None:
    """Check and measure this GPU, and leave a folder for a pull request. It sends nothing."""
    from crossgemm.cli.running import request_of, run_into, settings_of
    from crossgemm.results.reports.scoreboard import render_summary
    from crossgemm.suite.run.contribution import SUMMARY_FILE, check_chip, finish, passed_check
    from crossgemm.suite.run.loop import has_failures
    from crossgemm.suite.run.progress import Progress

    request = request_of(context, settings_of(context, require_gpu=True), suite="models")
    progress = Progress()
    request.select_shapes()  # so that a bad --draw does not wait for the check
    folder = check_chip(request, out, resume, all_configs, progress)
    runs, unfinished = run_into(folder, request, progress, resume)
    if unfinished:
        raise typer.Exit(1)
    print(render_summary(runs), flush=True)
    finish(folder, runs[0], request, progress)
    progress.note(f"Add {folder} to a pull request, with its {SUMMARY_FILE} as the description.")
    if has_failures(runs) or not passed_check(folder):
        progress.note("Something failed. Please send it as it is: that is the most useful result.")
        raise typer.Exit(1)
