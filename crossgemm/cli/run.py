"""crossgemm run"""

from pathlib import Path
from typing import Annotated, Any

import typer

from crossgemm.cli.options import Plugins, Providers, Timeout, Workloads, names, seconds
from crossgemm.errors import InputError


def _option(help: str, *flags: str, metavar: str | None = None) -> Any:
    return typer.Option(*flags, help=help, metavar=metavar)


def command(
    suite: Annotated[
        str | None, _option("smoke, quick or full.  [default: quick on a GPU, else smoke]")
    ] = None,
    workload: Workloads = None,
    variant: Annotated[str, _option("Such as accum=fast or pad=128.", metavar="KEY=VALUE")] = "",
    provider: Providers = None,
    shape: Annotated[
        list[str] | None, _option("A shape or a sweep; may be repeated.", metavar="MxNxK")
    ] = None,
    layout: Annotated[str, _option("The contiguous dimension of A and B: kk, kn, mk, mn.")] = "kk",
    batch: Annotated[int, _option("Makes each --shape a batched GEMM.")] = 1,
    shapes: Annotated[Path | None, _option("A table or log of shapes.", metavar="FILE")] = None,
    model: Annotated[str | None, _option("A built-in model, config.json or YAML spec.")] = None,
    tokens: Annotated[str | None, _option("Token counts for --model.", metavar="1,16")] = None,
    tp: Annotated[int, _option("Tensor parallelism for --model.")] = 1,
    ep: Annotated[int, _option("Expert parallelism for --model.")] = 1,
    plugin: Plugins = None,
    tuning: Annotated[
        str, _option("Tune what is missing, all, or never; defaults also ignores saved records.")
    ] = "missing",
    timer: Annotated[str, _option("auto (graph replay where it works) or events.")] = "auto",
    cache: Annotated[str, _option("cold rotates operands out of cache; warm does not.")] = "cold",
    timeout: Timeout = 300,
    repeats: Annotated[int, _option("Measure everything in this many fresh processes.")] = 1,
    shard: Annotated[str | None, _option("Run one of N parts.", metavar="I/N")] = None,
    resume: Annotated[bool, _option("Finish the run in --out.", "--resume")] = False,
    out: Annotated[
        Path | None, _option("[default: a new folder under runs/]", metavar="DIR")
    ] = None,
) -> None:
    """Verify and time the kernels, print the speed-ups and write a dashboard."""
    from crossgemm.suite.progress import Progress
    from crossgemm.suite.request import Request
    from crossgemm.suite.runner import RUN_FILE, new_run_folder, run_suite
    from crossgemm.suite.settings import Settings

    if resume and out is None:
        raise InputError("--resume needs --out, the folder of the run to finish")
    choices: dict[str, Any] = {"tuning": tuning, "timer": timer, "cache": cache}
    request = Request(
        Settings(
            names(provider, "--provider"),
            tuple(plugin or ()),
            timeout_s=seconds(timeout),
            **choices,
        ),
        suite=suite,
        workloads=names(workload, "--workload"),
        variant=variant,
        shapes=tuple(shape or ()),
        layout=layout,
        batch=batch,
        shapes_file=shapes,
        model=model,
        tokens=tokens,
        tp=tp,
        ep=ep,
        repeats=repeats,
        shard=shard,
    )
    folder, progress = out or new_run_folder(), Progress()
    try:
        run = run_suite(request, folder / RUN_FILE, progress, resume=resume)
    except KeyboardInterrupt:
        if (folder / RUN_FILE).exists():
            progress.note(f"Interrupted. Add --resume --out {folder} to do the rest.")
        raise typer.Exit(130) from None
    _present([run], folder, progress)


def _present(runs: list[Any], folder: Path, progress: Any) -> None:
    from crossgemm.results.report import render_report
    from crossgemm.results.schema import FAILURES

    print(render_report(runs), flush=True)
    from crossgemm.dashboards.site import write_dashboard

    progress.note(
        f"Saved {', '.join(str(run.path) for run in runs)} and {write_dashboard(runs, folder)}"
    )
    rows = (row for run in runs for measurement in run.measurements for row in measurement.rows)
    if any(row.status in FAILURES for row in rows):
        raise typer.Exit(1)
