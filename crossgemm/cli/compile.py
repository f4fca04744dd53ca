"""crossgemm compile"""

from pathlib import Path
from typing import Annotated

import typer

from crossgemm.backends.chips import COMPILE_TARGETS
from crossgemm.cli import options
from crossgemm.cli.options import Format, Plugins, Providers, Timeout, Workloads, names, seconds


def command(
    target: Annotated[
        list[str] | None,
        typer.Option(metavar="A,B", help=f"{', '.join(COMPILE_TARGETS)}.  [default: all]"),
    ] = None,
    workload: Workloads = None,
    variant: options.Variant = "",
    shape: Annotated[
        list[str] | None,
        typer.Option(metavar="MxNxK", help="May be repeated.  [default: a decode and a prefill]"),
    ] = None,
    layout: options.Layout = "kk",
    batch: options.Batch = 1,
    experts: options.Experts = None,
    suite: Annotated[str | None, typer.Option(help=f"The shapes of {options.SUITE_NAMES}.")] = None,
    provider: Providers = None,
    plugin: Plugins = None,
    all_configs: Annotated[
        bool, typer.Option("--all-configs", help="Every tuning candidate, not only the default.")
    ] = False,
    dump: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Write each kernel's IR and assembly here.")
    ] = None,
    save: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Save as JSON, for compare and dashboard.")
    ] = None,
    timeout: Timeout = 300,
    format: Format = "table",
) -> None:
    """Compile for chips that are not here, and say what their machine code uses."""
    from crossgemm.results.compiled.report import render_compilation
    from crossgemm.results.compiled.schema import check_destination, write_compiled
    from crossgemm.results.schema import FAILURES
    from crossgemm.suite.compiling.cross_compile import cross_compile
    from crossgemm.suite.compiling.request import CompileRequest, choose_shapes
    from crossgemm.suite.run.progress import Progress

    request = CompileRequest(
        targets=tuple(dict.fromkeys(names(target, "--target"))) or COMPILE_TARGETS,
        workloads=names(workload, "--workload"),
        variant=variant,
        shapes=choose_shapes(suite, tuple(shape or ()), layout, batch, experts),
        providers=names(provider, "--provider"),
        plugins=tuple(plugin or ()),
        every_config=all_configs,
        dump=dump,
        timeout_s=seconds(timeout),
    )
    if save:
        check_destination(save)
    compilation = cross_compile(request, Progress())
    print(render_compilation(compilation, format), flush=True)
    if save:
        write_compiled(compilation, save)
    if any(row.status in FAILURES for row in compilation.rows):
        raise typer.Exit(1)
