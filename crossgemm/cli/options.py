"""Options that several commands share."""

from collections.abc import Collection
from pathlib import Path
from typing import Annotated, Any

import typer

from crossgemm.backends.chips import FLAGSHIPS
from crossgemm.errors import InputError
from crossgemm.specs import LAYOUTS
from crossgemm.suite.shapes.suites import SUITES

LONGEST_TIMEOUT_S = 1e6
SUITE_NAMES = " or ".join(", ".join(SUITES).rsplit(", ", 1))


def option(help: str, *flags: str, metavar: str | None = None) -> Any:
    return typer.Option(*flags, help=help, metavar=metavar)


def _known_format(format: str) -> str:
    from crossgemm.results.reports.render import check_format

    check_format(format)
    return format


Format = Annotated[
    str, typer.Option(help="table, markdown, latex, csv or json.", callback=_known_format)
]
Suite = Annotated[str | None, option(f"{SUITE_NAMES}.  [default: quick on a GPU, else smoke]")]
Draw = Annotated[int | None, option("Seeds the models suite.  [default: 0]", metavar="N")]
Variant = Annotated[str, option("Such as accum=fast or pad=128.", metavar="KEY=VALUE")]
Shapes = Annotated[
    list[str] | None, option("A shape or a sweep; may be repeated.", metavar="MxNxK")
]
Layout = Annotated[str, option(f"The contiguous dimension of A and B: {', '.join(LAYOUTS)}.")]
Batch = Annotated[int, option("Makes each --shape a batched GEMM.")]
Experts = Annotated[
    int | None, option("Experts that share the rows of your own shapes in moe.  [default: 8]")
]
ShapesFile = Annotated[Path | None, option("A table or log of shapes.", metavar="FILE")]
Model = Annotated[str | None, option("A built-in model, config.json or YAML spec.")]
Tokens = Annotated[
    str | None, option("A model's token counts.  [default: 1,128,4096]", metavar="1,16")
]
TensorParallel = Annotated[int, option("A model's tensor parallelism.")]
ExpertParallel = Annotated[int, option("A model's expert parallelism.")]
Shard = Annotated[str | None, option("Run one of N parts.", metavar="I/N")]
Devices = Annotated[
    str | None, option("Divide the cases among these local GPUs.", metavar="all|0,1")
]
Ray = Annotated[str | None, option("Run on every GPU of a Ray cluster.", metavar="ADDRESS")]
Backend = Annotated[
    str,
    option(
        f"Interpret the configs of {', '.join(FLAGSHIPS)} or a chip like sm_100.", metavar="NAME"
    ),
]
TunableOp = Annotated[
    bool | None,
    option("On AMD, search the vendor's kernels. On by default.", "--tunableop/--no-tunableop"),
]
RequireGpu = Annotated[bool, option("Fail if there is no GPU.", "--require-gpu")]
AllConfigs = Annotated[bool, option("Check every tuning candidate of our kernel.", "--all-configs")]
Repeats = Annotated[int, option("Measure everything in this many fresh processes.")]
Resume = Annotated[bool, option("Finish the run in --out.", "--resume")]
Out = Annotated[Path | None, option("[default: a new folder under runs/]", metavar="DIR")]
Workloads = Annotated[
    list[str] | None, option("See crossgemm list.  [default: all]", metavar="A,B")
]
Providers = Annotated[
    list[str] | None, option("Who runs each case; see crossgemm list.", metavar="A,B")
]
Plugins = Annotated[
    list[Path] | None, option("A Python file with your own providers.", metavar="FILE")
]
Timeout = Annotated[
    float, option("The limit for one compilation, check or race.", metavar="SECONDS")
]


def names(values: list[str] | None, option: str) -> tuple[str, ...]:
    """A repeatable option whose values are also comma-separated."""
    found = tuple(
        name.strip() for value in values or () for name in value.split(",") if name.strip()
    )
    if values and not found:
        raise InputError(f"{option} is empty")
    return found


def seconds(timeout: float) -> float:
    if not 0 < timeout <= LONGEST_TIMEOUT_S:
        raise InputError(f"--timeout must be above 0 and at most {LONGEST_TIMEOUT_S:.0f} seconds")
    return timeout


def refuse_given(context: typer.Context, names: Collection[str], why: str) -> None:
    """Raises InputError if the command line gives any of these parameters."""
    for one in context.command.params:
        source = context.get_parameter_source(one.name or "")
        if one.name in names and source and source.name == "COMMANDLINE":
            raise InputError(f"{one.opts[0]} {why}")
