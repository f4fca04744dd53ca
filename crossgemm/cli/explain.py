"""crossgemm explain"""

from pathlib import Path
from typing import Annotated

from crossgemm.cli.options import option
from crossgemm.cli.report import Reference, RunPaths
from crossgemm.errors import InputError


def command(
    workload: Annotated[str, option("The row's workload.", metavar="NAME")],
    shape: Annotated[str, option("The row's shape.", metavar="MxNxK")],
    runs: RunPaths = None,
    reference: Reference = False,
    variant: Annotated[
        str, option("Picks among cases of one shape, as accum=fast does.", metavar="KEY=VALUE")
    ] = "",
    provider: Annotated[str, option("[default: the public op]", metavar="NAME")] = "",
    script: Annotated[
        Path | None, option("Write a program that launches this call.", metavar="FILE")
    ] = None,
) -> None:
    """Show one row against the roofline and its rivals, and what probably limits it."""
    from crossgemm.results.reader import find_runs
    from crossgemm.results.reference import with_reference
    from crossgemm.results.reports.explanation import find_subjects, render_explanation
    from crossgemm.results.reports.render import escape
    from crossgemm.results.reports.script import write_script
    from crossgemm.results.sweep import merge_sweeps
    from crossgemm.suite.shapes.sweeps import parse_sweep

    one, *more = parse_sweep(shape)
    if more:
        raise InputError(f"{shape!r} is {len(more) + 1} shapes; give one")
    sweeps = merge_sweeps(find_runs(with_reference(runs or [], reference)))
    subjects = find_subjects(sweeps, workload, f"{one.m}x{one.n}x{one.k}", variant, provider)
    if script and len(subjects) > 1:
        rows = "; ".join(f"{s.entry.case.label} on {s.sweep.header.device.name}" for s in subjects)
        raise InputError(
            f"--script needs one row, so name one run or add --variant: {escape(rows, 'table')}"
        )
    if script:
        write_script(subjects[0].result, script)
    print(render_explanation(subjects))
    if script:
        print(f"\nWrote {script}, whose first lines say how to profile it.")
