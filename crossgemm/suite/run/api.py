"""Runs from Python."""

import tempfile
from collections.abc import Sequence
from numbers import Integral
from os import PathLike
from pathlib import Path

import pandas as pd

from crossgemm.results.frame import to_frame
from crossgemm.results.schema import LaunchMode
from crossgemm.suite.arguments import list_of, shape_text
from crossgemm.suite.run.loop import run_suite
from crossgemm.suite.run.progress import Progress
from crossgemm.suite.run.request import Request
from crossgemm.suite.settings import Settings


def run(
    *,
    workloads: Sequence[str] = (),
    shapes: Sequence[str | tuple[int, int, int]] = (),
    suite: str | None = None,
    variant: str = "",
    providers: Sequence[str] = (),
    plugins: Sequence[str | Path] = (),
    repeats: int = 1,
    out: str | Path | None = None,
    experts: int | None = None,
    draw: int | None = None,
    launch: LaunchMode = "spaced",
    require_gpu: bool = False,
) -> pd.DataFrame:
    """`crossgemm run`, returning a row for each case and provider as `load_runs` does.

    A shape is (M, N, K) or "MxNxK". The work happens in a worker process, so your own providers
    come in `plugins` files. The run file is kept only if `out` names a folder. `experts` is for
    `shapes` in the moe workloads, and is 8 by default.
    """
    for name, value, kinds, expected in (
        ("suite", suite, str | None, 'a name such as "quick"'),
        ("variant", variant, str, 'text such as "accum=fast"'),
        ("repeats", repeats, Integral, "an integer"),
        ("experts", experts, Integral | None, "an integer"),
        ("draw", draw, Integral | None, "an integer"),
        ("out", out, str | PathLike | None, "a folder's path"),
    ):
        if not isinstance(value, kinds):
            raise TypeError(f"{name} must be {expected}, not {value!r}")
    files = list_of("plugins", plugins, (str, PathLike), "mine.py")
    sizes = list_of("shapes", shapes, (str, tuple, list), (16, 4096, 4096))
    named = list_of("providers", providers, (str,), "triton")
    request = Request(
        Settings(named, tuple(map(Path, files)), launch=launch, require_gpu=require_gpu),
        draw=None if draw is None else int(draw),
        suite=suite,
        workloads=list_of("workloads", workloads, (str,), "matmul-fp16"),
        variant=variant,
        shapes=tuple(map(shape_text, sizes)),
        repeats=int(repeats),
        experts=None if experts is None else int(experts),
    )
    with tempfile.TemporaryDirectory() as scratch:
        return to_frame(run_suite(request, Path(out or scratch), Progress()).finished())
