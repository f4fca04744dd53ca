"""crossgemm run"""

import shlex
from typing import Annotated

import typer

from crossgemm.cli import options
from crossgemm.cli.options import option
from crossgemm.errors import InputError


def command(
    context: typer.Context,
    suite: options.Suite = None,
    draw: options.Draw = None,
    workload: options.Workloads = None,
    variant: options.Variant = "",
    provider: options.Providers = None,
    shape: options.Shapes = None,
    layout: options.Layout = "kk",
    batch: options.Batch = 1,
    experts: options.Experts = None,
    shapes: options.ShapesFile = None,
    model: options.Model = None,
    tokens: options.Tokens = None,
    tp: options.TensorParallel = 1,
    ep: options.ExpertParallel = 1,
    plugin: options.Plugins = None,
    tuning: Annotated[
        str, option("Tune what is missing, all, or never; defaults also ignores saved records.")
    ] = "missing",
    timer: Annotated[str, option("auto (graph replay where it works) or events.")] = "auto",
    cache: Annotated[str, option("cold rotates operands out of cache; warm does not.")] = "cold",
    launch: Annotated[
        str, option("spaced puts an ordinary kernel before each call; chained does not.")
    ] = "spaced",
    backend: options.Backend = "",
    tunableop: options.TunableOp = None,
    require_gpu: options.RequireGpu = False,
    timeout: options.Timeout = 300,
    repeats: options.Repeats = 1,
    shard: options.Shard = None,
    devices: options.Devices = None,
    ray: options.Ray = None,
    dry_run: Annotated[bool, option("List the cases and estimate the time.", "--dry-run")] = False,
    resume: options.Resume = False,
    out: options.Out = None,
) -> None:
    """Verify and time the kernels, print the speed-ups and write a dashboard."""
    from crossgemm.cli.running import request_of, run_folder, run_into, settings_of
    from crossgemm.dashboards.site import check_destination, write_dashboard
    from crossgemm.results.reports.scoreboard import render_summary
    from crossgemm.suite.run.loop import has_failures
    from crossgemm.suite.run.progress import Progress

    folder, progress = run_folder(out, resume), Progress()
    request = request_of(context, settings_of(context))
    if dry_run:
        from crossgemm.suite.run.dry_run import describe_run

        if resume or ray is not None:
            raise InputError(
                "--dry-run is of a whole run on this machine; leave out --resume and --ray"
            )
        print(describe_run(request, progress, devices))
        return
    quoted = shlex.quote(str(folder))
    check_destination(folder)
    runs, unfinished = run_into(folder, request, progress, resume, devices, ray)
    print(render_summary(runs), flush=True)
    page = write_dashboard(runs, folder)
    progress.note(f"Saved {', '.join(str(run.path) for run in runs)} and {page}")
    progress.note(f"For every row and its reason: crossgemm report {quoted}")
    if unfinished or has_failures(runs):
        raise typer.Exit(1)
