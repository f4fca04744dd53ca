"""crossgemm tune"""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Annotated

import typer

from crossgemm.cli import options
from crossgemm.cli.options import Format, refuse_given
from crossgemm.errors import InputError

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
        refuse_given(context, context.params, f"cannot come before {context.invoked_subcommand}")
        return
    from crossgemm.cli.running import request_of, settings_of
    from crossgemm.suite.run.loop import has_failures, run_suite
    from crossgemm.suite.run.progress import Progress
    from crossgemm.suite.tuning.report import render_winners
    from crossgemm.tuned.store import cache_folder, check_writable

    settings = settings_of(context, tuning="all" if again else "missing")
    request = request_of(context, settings, only_tune=True)
    check_writable()
    progress = Progress()
    with TemporaryDirectory() as scratch:
        outcome = run_suite(request, Path(scratch), progress, devices=devices, ray=ray)
    print(render_winners(outcome.runs), flush=True)
    progress.note(f"The records are in {cache_folder()}")
    if outcome.unfinished:
        progress.note(f"{outcome.shortfall}; tune again")
    if outcome.unfinished or has_failures(outcome.runs):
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
        refuse_given(context, only_vllm, "applies to --format vllm")
        _export_records(context, file, every, force)
        return
    if format != "vllm":
        raise InputError(f"unknown --format {format!r}; choose from records, vllm")
    refuse_given(context, ("every", "plugin"), "applies to --format records")
    from crossgemm.cli.running import request_of, settings_of
    from crossgemm.suite.run.progress import Progress
    from crossgemm.suite.tuning.vllm.export import export_vllm

    text, is_whole = export_vllm(request_of(context, settings_of(context)), file, force, Progress())
    print(text, flush=True)
    if not is_whole:
        raise typer.Exit(1)


def _export_records(context: typer.Context, file: Path, every: bool, force: bool) -> None:
    from crossgemm.cli.running import supervisor_of
    from crossgemm.suite.tuning.validation import staleness
    from crossgemm.tuned.files import export_records

    if file.exists() and not force:
        raise InputError(f"{file} already exists; pass --force to overwrite it")
    found = wanted = _load(None)
    if not every:
        with supervisor_of(context) as supervisor:
            causes = staleness(found, supervisor)
        wanted = [one for one, cause in zip(found, causes, strict=True) if not cause]
    export_records([one.record for one in wanted], file)
    others = len(found) - len(wanted)
    print(f"{len(wanted)} exported" + (f", {others} stale and left out" if others else ""))


@command.command("import")
def import_(
    context: typer.Context,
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
    passed, failed = (found, False) if unchecked else _replay(context, found)
    counts = import_records([one.record for one in passed], replace=replace)
    print(", ".join(f"{count} {outcome}" for outcome, count in counts.items()))
    if failed:
        raise typer.Exit(1)


@command.command()
def validate(
    context: typer.Context,
    files: Files = None,
    plugin: options.Plugins = None,
    timeout: options.Timeout = 300,
) -> None:
    """Replay records through the accuracy gate on this device."""
    _, failed = _replay(context, _load(files))
    if failed:
        raise typer.Exit(1)


@command.command()
def report(files: Files = None, format: Format = "table") -> None:
    """Show the configs that never win, and row against column tile order."""
    from crossgemm.suite.tuning.report import render_tuning_report

    records = {one.record.slot: one.record for one in _load(files)}
    print(render_tuning_report(records.values(), format))


def _load(files: Sequence[Path] | None) -> list["Located"]:
    from crossgemm.tuned.files import read_records
    from crossgemm.tuned.store import all_records, cache_folder

    found = [one for file in files for one in read_records(file)] if files else all_records()
    if not found:
        raise InputError(f"{cache_folder()} holds no tuning records; run crossgemm tune on a GPU")
    return found


def _replay(context: typer.Context, found: list["Located"]) -> tuple[list["Located"], bool]:
    """Prints each verdict but ok. Returns the records that passed, and whether any failed."""
    from crossgemm.cli.running import supervisor_of
    from crossgemm.results.reports.labels import brief
    from crossgemm.results.reports.render import escape
    from crossgemm.results.schema import FAILURES
    from crossgemm.suite.tuning import validation

    passed = []
    counts: Counter[str] = Counter()
    stale: Counter[str] = Counter()
    with supervisor_of(context) as supervisor:
        for located, status, reason in validation.validate(found, supervisor):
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
