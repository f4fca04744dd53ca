"""crossgemm advise"""

import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from crossgemm.cli import options
from crossgemm.cli.options import Format, names, option, refuse_given
from crossgemm.errors import InputError

if TYPE_CHECKING:
    from crossgemm.results.schema import Run

MOST_MEMORY_GIB = 100_000
FOR_SAVED_RUNS = ("runs", "memory", "format")


def command(
    context: typer.Context,
    runs: Annotated[
        list[Path] | None,
        typer.Argument(metavar="RUN", help="Earlier advice to show again, with no --model."),
    ] = None,
    model: options.Model = None,
    tokens: options.Tokens = None,
    tp: options.TensorParallel = 1,
    ep: options.ExpertParallel = 1,
    workload: Annotated[
        list[str] | None,
        option("The formats.  [default: all, of which the usual are timed]", metavar="A,B"),
    ] = None,
    variant: options.Variant = "",
    provider: Annotated[
        list[str] | None,
        option("[default: crossgemm, vendor and the installed rivals]", metavar="A,B"),
    ] = None,
    tuning: Annotated[str, option("never uses saved records; missing tunes the rest.")] = "never",
    memory: Annotated[
        float | None, option("What the weights must fit in.  [default: the GPU's]", metavar="GIB")
    ] = None,
    format: Format = "table",
    devices: options.Devices = None,
    require_gpu: options.RequireGpu = False,
    timeout: options.Timeout = 300,
    resume: options.Resume = False,
    out: options.Out = None,
) -> None:
    """Compare the formats to serve a model in: GEMM time, memory and quantization loss."""
    from crossgemm.cli.running import request_of, run_folder, run_into, settings_of
    from crossgemm.dashboards.site import check_destination, write_dashboard
    from crossgemm.results.reader import find_runs
    from crossgemm.suite.rivals import catalogue
    from crossgemm.suite.run.loop import has_failures
    from crossgemm.suite.run.progress import Progress
    from crossgemm.suite.shapes.models.builtin import find_built_in

    if memory is not None and not 0 < memory <= MOST_MEMORY_GIB:
        raise InputError(f"--memory is in GiB, above 0 and at most {MOST_MEMORY_GIB}")
    if runs:
        if not runs[0].exists() and find_built_in(str(runs[0])):
            raise InputError(f"{runs[0]} is no saved run; to advise on it, put --model before it")
        why = "is for new advice, and RUN shows a saved one; leave one of them out"
        refuse_given(context, context.params.keys() - FOR_SAVED_RUNS, why)
        print(_render(find_runs(runs), memory, format))
        return
    if model is None:
        raise InputError("give --model, or the folder of earlier advice; crossgemm list has models")
    usual = ("crossgemm", "vendor", *filter(catalogue.find, catalogue.RIVALS))
    settings = settings_of(
        context, providers=names(provider, "--provider") or usual, leaders_apart=True
    )
    request = request_of(context, settings, advises=True)
    folder, progress = run_folder(out, resume), Progress()
    check_destination(folder)
    made, unfinished = run_into(folder, request, progress, resume, devices)
    if unfinished:
        raise typer.Exit(1)
    print(_render(made, memory, format), flush=True)
    page, quoted = write_dashboard(made, folder), shlex.quote(str(folder))
    progress.note(f"Saved {page}. To show this again anywhere: crossgemm advise {quoted}")
    if has_failures(made):
        progress.note(f"Something failed. For every row and its reason: crossgemm report {quoted}")
        raise typer.Exit(1)


def _render(runs: "list[Run]", memory_gib: float | None, format: str) -> str:
    from crossgemm.results.advice import advice_of
    from crossgemm.results.reports.advice import GIB, render_advice
    from crossgemm.results.sweep import merge_sweeps

    memory_bytes = None if memory_gib is None else max(1, round(memory_gib * GIB))
    advices = [one for sweep in merge_sweeps(runs) if (one := advice_of(sweep, memory_bytes))]
    if advices:
        return render_advice(advices, format)
    if begun := [run for run in runs if "formats" in run.header.plan]:
        raise InputError(
            f"{begun[0].path} was stopped early; to finish it, run: {begun[0].header.command} "
            f"--resume --out {shlex.quote(str(begun[0].path.parent))}"
        )
    raise InputError(
        "crossgemm advise made none of these runs, so they lack memory and quantizing times; "
        "crossgemm report shows what they have"
    )
