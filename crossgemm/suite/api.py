"""Runs from Python."""

import tempfile
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from crossgemm.results.frame import to_frame
from crossgemm.suite.progress import Progress
from crossgemm.suite.request import Request
from crossgemm.suite.runner import RUN_FILE, run_suite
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
) -> pd.DataFrame:
    """`crossgemm run`, returning a row for each case and provider as `load_runs` does.

    A shape is (M, N, K) or "MxNxK". The work happens in a worker process, so your own providers
    come in `plugins` files. The run file is kept only if `out` names a folder.
    """
    for name, value in (
        ("workloads", workloads),
        ("shapes", shapes),
        ("providers", providers),
        ("plugins", plugins),
    ):
        if isinstance(value, str | Path):
            raise TypeError(f"{name} must be a list, such as [{str(value)!r}]")
    request = Request(
        Settings(tuple(providers), tuple(map(Path, plugins))),
        suite=suite,
        workloads=tuple(workloads),
        variant=variant,
        shapes=tuple(
            "x".join(map(str, one)) if isinstance(one, tuple | list) else str(one) for one in shapes
        ),
        repeats=repeats,
    )
    with tempfile.TemporaryDirectory() as scratch:
        return to_frame([run_suite(request, Path(out or scratch) / RUN_FILE, Progress())])
