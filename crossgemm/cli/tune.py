"""crossgemm tune"""

from collections import Counter
from collections.abc import Collection, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Annotated

import typer

from crossgemm.cli import options
from crossgemm.cli.report import Format
from crossgemm.errors import InputError
from crossgemm.wording import counted

if TYPE_CHECKING:
    from crossgemm.tuned.files import Located

command = typer.Typer()

Files = Annotated[
    list[Path] | None,
    typer.Argument(metavar="[FILE]...", help="[default: the saved and the shipped records]"),
]


@command.callback(invoke_without_command=True)
def make(
    context: typer.Context,
    suite: options.Suite = None,
    draw: options.Draw = None,
    workload: options.Workloads = None,
    variant: options.Variant = "",
    shape: options.Shapes = None,
    layout: options.Layout = "kk",
    batch: options.Batch = 1,
    experts: options.Experts = None,
    shapes: options.ShapesFile = None,
    model: options.Model = None,
    tokens: options.Tokens = None,
    tp: options.TensorParallel = 1,
    ep: options.ExpertParallel = 1,
    provider: options.Providers = None,
    plugin: options.Plugins = None,
    again: Annotated[bool, typer.Option("--again", help="Also tune what has a record.")] = False,
    timeout: options.Timeout = 300,
    shard: options.Shard = None,
    devices: options.Devices = None,
    ray: options.Ray = None,
) -> None:
    """Find each case's fastest config and save it; export, import or validate the records."""
    if context.invoked_subcommand:
        _refuse(context, context.params, f"cannot come before {context.invoked_subcommand}")
        return
    from crossgemm.suite.run.loop import has_failures, run_suite
    from crossgemm.suite.run.progress import Progress
    from crossgemm.suite.run.request import Request
    from crossgemm.suite.settings import Settings
    from crossgemm.suite.tuning.report import render_winners
    from crossgemm.tuned.store import cache_folder, check_writable

    request = Request(
        Settings(
            options.names(provider, "--provider"),
            tuple(plugin or ()),
            tuning="all" if again else "missing",
            timeout_s=options.seconds(timeout),
        ),
        suite=suite,
        draw=draw,
        workloads=options.names(workload, "--workload"),
        variant=variant,
        shapes=tuple(shape or ()),
        layout=layout,
        batch=batch,
        experts=experts,
        shapes_file=shapes,
        model=model,
        tokens=tokens,
        tp=tp,
        ep=ep,
        shard=shard,
        only_tune=True,
    )
    check_writable()
    progress = Progress()
    with TemporaryDirectory() as scratch:
        runs, unfinished = run_suite(request, Path(scratch), progress, devices=devices, ray=ray)
    print(render_winners(runs), flush=True)
    progress.note(f"The records are in {cache_folder()}")
    if unfinished:
        progress.note(
            f"{counted(unfinished, 'case is', 'cases are')} left, with no worker to run them; "
            "tune again"
        )
    if unfinished or has_failures(runs):
        raise typer.Exit(1)


@command.command()
def export(
    context: typer.Context,
    file: Annotated[Path, typer.Argument(metavar="FILE|DIR")],
    format: Annotated[
        str, options.option("records; or vllm, to tune vLLM's kernels and write its files in DIR.")
    ] = "records",
    every: Annotated[
        bool, typer.Option("--all", help="Those of every device and version; needs no GPU.")
    ] = False,
    force: Annotated[bool, typer.Option("--force", help="Overwrite what is there.")] = False,
    plugin: options.Plugins = None,
    model: options.Model = None,
    tokens: options.Tokens = None,
    tp: options.TensorParallel = 1,
    ep: options.ExpertParallel = 1,
    workload: options.Workloads = None,
    timeout: options.Timeout = 300,
) -> None:
    """Write the records that this device uses to one file, or a model's config files for vLLM."""
    if format == "records":
        only_vllm = "model", "tokens", "tp", "ep", "workload", "timeout"
        _refuse(context, only_vllm, "applies to --format vllm")
        _export_records(file, every, force, plugin)
        return
    if format != "vllm":
        raise InputError(f"unknown --format {format!r}; choose from records, vllm")
    _refuse(context, ("every", "plugin"), "applies to --format records")
    from crossgemm.suite.run.progress import Progress
    from crossgemm.suite.run.request import Request
    from crossgemm.suite.settings import Settings
    from crossgemm.suite.tuning.vllm.export import export_vllm

    settings = Settings(timeout_s=options.seconds(timeout))
    workloads = options.names(workload, "--workload")
    request = Request(settings, workloads=workloads, model=model, tokens=tokens, tp=tp, ep=ep)
    text, is_whole = export_vllm(request, file, force, Progress())
    print(text, flush=True)
    if not is_whole:
        raise typer.Exit(1)


def _export_records(file: Path, every: bool, force: bool, plugin: list[Path] | None) -> None:
    from crossgemm.suite.processes.supervisor import Supervisor
    from crossgemm.suite.run.progress import Progress
    from crossgemm.suite.settings import Settings
    from crossgemm.suite.tuning.validation import split_stale
    from crossgemm.tuned.files import export_records

    if file.exists() and not force:
        raise InputError(f"{file} already exists; pass --force to overwrite it")
    found = wanted = _load(None)
    if not every:
        with Supervisor(Settings(plugins=tuple(plugin or ())), Progress()) as supervisor:
            wanted, _ = split_stale(found, supervisor)
    export_records([one.record for one in wanted], file)
    others = len(found) - len(wanted)
    print(f"{len(wanted)} exported" + (f", {others} stale and left out" if others else ""))


@command.command("import")
def import_(
    files: Annotated[list[Path], typer.Argument(metavar="FILE...")],
    replace: Annotated[
        bool, typer.Option("--replace", help="Overwrite your own records for the same problems.")
    ] = False,
    unchecked: Annotated[
        bool, typer.Option("--unchecked", help="Take all of them, unreplayed; needs no GPU.")
    ] = False,
    plugin: options.Plugins = None,
    timeout: options.Timeout = 300,
) -> None:
    """Replay these records through the accuracy gate, and save those that pass."""
    from crossgemm.tuned.store import check_writable, import_records

    found = _load(files)
    check_writable()
    passed, failed = (found, False) if unchecked else _replay(found, plugin, timeout)
    counts = import_records([one.record for one in passed], replace=replace)
    print(", ".join(f"{count} {outcome}" for outcome, count in counts.items()))
    if failed:
        raise typer.Exit(1)


@command.command()
def validate(
    files: Files = None, plugin: options.Plugins = None, timeout: options.Timeout = 300
) -> None:
    """Replay records through the accuracy gate on this device."""
    _, failed = _replay(_load(files), plugin, timeout)
    if failed:
        raise typer.Exit(1)


@command.command()
def report(files: Files = None, format: Format = "table") -> None:
    """Show the configs that never win, and row against column tile order."""
    from crossgemm.results.reports.render import check_format
    from crossgemm.suite.tuning.report import render_tuning_report

    check_format(format)
    records = {one.record.slot: one.record for one in _load(files)}
    print(render_tuning_report(records.values(), format))


def _refuse(context: typer.Context, names: Collection[str], why: str) -> None:
    for option in context.command.params:
        source = context.get_parameter_source(option.name or "")
        if option.name in names and source and source.name == "COMMANDLINE":
            raise InputError(f"{option.opts[0]} {why}")


def _load(files: Sequence[Path] | None) -> list["Located"]:
    from crossgemm.tuned.files import read_records
    from crossgemm.tuned.store import all_records, cache_folder

    found = [one for file in files for one in read_records(file)] if files else all_records()
    if not found:
        raise InputError(f"{cache_folder()} holds no tuning records; run crossgemm tune on a GPU")
    return found


def _replay(
    found: list["Located"], plugins: list[Path] | None, timeout: float
) -> tuple[list["Located"], bool]:
    """Prints each verdict but ok. Returns the records that passed, and whether any failed."""
    from crossgemm.results.reports.labels import brief
    from crossgemm.results.reports.render import escape
    from crossgemm.results.schema import FAILURES
    from crossgemm.suite.processes.supervisor import Supervisor
    from crossgemm.suite.run.progress import Progress
    from crossgemm.suite.settings import Settings
    from crossgemm.suite.tuning import validation

    progress, passed = Progress(), []
    counts: Counter[str] = Counter()
    stale: Counter[str] = Counter()
    settings = Settings(plugins=tuple(plugins or ()), timeout_s=options.seconds(timeout))
    with Supervisor(settings, progress) as supervisor:
        for located, status, reason in validation.validate(found, supervisor, progress):
            counts[status] += 1
            if status == "ok":
                passed.append(located)
            elif status == "stale":
                stale[reason] += 1
            else:
                record = located.record
                what = f"{record.provider} ({record.config.label}) on {brief(record.case.label)}"
                print(escape(f"{status}: {located.where}: {what}: {reason}", "table"), flush=True)
    for reason, count in stale.items():
        print(escape(f"stale: {count} {reason}", "table"))
    print(", ".join(f"{count} {status}" for status, count in sorted(counts.items())))
    return passed, not passed or any(counts[status] for status in FAILURES)
