"""crossgemm shapes"""

from typing import Annotated

import typer

from crossgemm.cli.options import Draw, ExpertParallel, Format, TensorParallel, Tokens

COLUMNS = ("name", "m", "n", "k", "batch", "layout", "dtype", "count", "workload", "unsupported")


def command(
    source: Annotated[
        str,
        typer.Argument(
            metavar="FILE|MODEL",
            help="A table, log or trace; a model's name, config.json or YAML spec; or a suite.",
        ),
    ],
    tokens: Tokens = None,
    tp: TensorParallel = 1,
    ep: ExpertParallel = 1,
    draw: Draw = None,
    format: Format = "table",
) -> None:
    """List the GEMM shapes in a file, a model or a suite, without running them."""
    import pandas as pd

    from crossgemm.results.reports.render import render_table
    from crossgemm.suite.shapes.select import shapes_of

    shapes = shapes_of(source, tokens, tp, ep, draw)
    columns = {name: [getattr(shape, name) for shape in shapes] for name in COLUMNS}
    if any(shape.experts for shape in shapes):
        columns |= {"experts": [shape.experts for shape in shapes]}
        columns |= {"variant": [shape.fixed for shape in shapes]}
    if format not in ("csv", "json"):  # programs get the same columns every time
        columns = {name: cells for name, cells in columns.items() if set(cells) != {""}}
    print(render_table(pd.DataFrame(columns), format))
