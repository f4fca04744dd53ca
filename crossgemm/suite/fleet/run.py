"""A run on a fleet: every kind of GPU gets the whole suite, and one file."""

import re
import socket
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext
from importlib.util import find_spec
from itertools import count
from pathlib import Path
from typing import NamedTuple

from crossgemm.errors import InputError
from crossgemm.results.reader import read_run
from crossgemm.results.schema import Measurement, Run
from crossgemm.suite.fleet.dispatch import Crew, Fleet
from crossgemm.suite.fleet.local import local_links
from crossgemm.suite.fleet.station import Link
from crossgemm.suite.run.progress import Progress
from crossgemm.suite.run.request import Request
from crossgemm.suite.run.runner import (
    INTERPRETER_NOTICE,
    RUN_FILE,
    RunFile,
    make_plan,
    open_run,
    requested_shapes,
    run_suite,
)
from crossgemm.suite.settings import Environment, PlannedCase

_RAY_ADDRESS = re.compile(r"auto|(ray://)?(?P<host>[^\s/]+):(?P<port>[0-9]{1,5})")
KNOCK_TIMEOUT_S = 10.0


class Outcome(NamedTuple):
    runs: list[Run]
    unfinished: int = 0  # cases left when the last GPU of their kind was lost


def run_on(
    request: Request,
    folder: Path,
    progress: Progress,
    *,
    devices: str | None = None,
    ray: str | None = None,
    resume: bool = False,
) -> Outcome:
    """Run on these local GPUs, on the Ray cluster at this address, or else on the current GPU."""
    if devices is None and ray is None:
        return Outcome([run_suite(request, folder / RUN_FILE, progress, resume=resume)])
    requested_shapes(request, "quick")  # first, so that a typo is reported at once
    with _connect(request, progress, devices, ray) as links:
        return run_fleet(request, links, folder, progress, resume=resume)


def run_fleet(
    request: Request, links: Sequence[Link], folder: Path, progress: Progress, *, resume: bool
) -> Outcome:
    with Fleet(links, progress) as fleet, ExitStack() as stack:
        crews = fleet.start()
        plans = [make_plan(request, crew) for crew in crews]
        if all(plan.refusal for plan in plans):
            raise InputError(plans[0].refusal)
        paths = _paths([crew.environment for crew in crews], folder, resume)
        # Begun files open first, so that none is added to a run that cannot be resumed.
        parts = sorted(zip(crews, plans, paths, strict=True), key=lambda one: not one[2].exists())
        files = {
            crew: stack.enter_context(open_run(request, plan, path, resume))
            for crew, plan, path in parts
        }
        _prepare(fleet, files, progress)
        left = sum(len(file.work) for file in files.values())
        results = _measure_all(fleet, files, request.repeats)
        for file, repeat, planned, measurement in progress.track(results, "running", left):
            file.save(repeat, planned, measurement)
            left -= 1
    return Outcome([read_run(path) for path in paths], left)


def _connect(
    request: Request, progress: Progress, devices: str | None, address: str | None
) -> AbstractContextManager[list[Link]]:
    if address is None:
        return nullcontext(local_links(devices or "", request.settings, progress))
    if devices is not None:
        raise InputError("--ray takes every GPU of the cluster; leave out --devices")
    match = _RAY_ADDRESS.fullmatch(address)  # Ray would start a cluster for "local" or ""
    if not match or int(match["port"] or 0) > 65535:
        raise InputError(f"malformed --ray {address!r}: write HOST:PORT, ray://HOST:PORT or auto")
    if find_spec("ray") is None:
        raise InputError("--ray needs Ray; run: pip install 'crossgemm[ray]'")
    if match["host"]:  # where nothing listens, Ray keeps trying for many minutes
        try:
            peer = match["host"].strip("[]"), int(match["port"])
            socket.create_connection(peer, KNOCK_TIMEOUT_S).close()
        except (OSError, UnicodeError) as error:
            raise InputError(f"no Ray cluster answers at {address}: {error}") from None
    from crossgemm.suite.fleet.ray_cluster import ray_links

    return ray_links(address, request.settings)


def _prepare(fleet: Fleet, files: dict[Crew, RunFile], progress: Progress) -> None:
    timed = {}
    for crew, file in files.items():
        name, workers = crew.environment.device.name, len(crew.members)
        progress.note(f"{workers} × {name}: {len(file.work)} cases")
        if crew.environment.timer == "none":
            progress.note(INTERPRETER_NOTICE)
        elif file.work:
            timed[crew] = file.cases
    fleet.compile_ahead(timed)
    for crew in timed:
        if not files[crew].has_ceilings:
            files[crew].writer.write(crew.ask("ceilings"))


def _measure_all(
    fleet: Fleet, files: dict[Crew, RunFile], repeats: int
) -> Iterator[tuple[RunFile, int, PlannedCase, Measurement]]:
    # One repeat ends before the next begins, so that all of them use the first one's tuning.
    for repeat in range(repeats):
        work = {
            crew: [planned for wanted, planned in file.work if wanted == repeat]
            for crew, file in files.items()
        }
        for crew, planned, measurement in fleet.measure(work, repeat):
            yield files[crew], repeat, planned, measurement


def _paths(kinds: Sequence[Environment], folder: Path, resume: bool) -> list[Path]:
    """A kind goes back to the file that it began, whichever other kinds are here this time."""
    taken = sorted(folder.glob("run*.jsonl"))
    taken = [path for path in taken if re.fullmatch(r"run(-[0-9]+)?", path.stem)]
    if not resume and taken:
        raise InputError(
            f"{taken[0]} already exists; choose another --out, or pass --resume to finish that run"
        )
    headers = {path: read_run(path).header for path in taken if path.stat().st_size}
    begun = [
        next(
            (path for path, one in headers.items() if (one.device, one.software) == kind[:2]), None
        )
        for kind in kinds
    ]
    if headers and not any(begun):  # opening it says what has changed
        return [next(iter(headers))] * len(kinds)
    names = (RUN_FILE if number == 1 else f"run-{number}.jsonl" for number in count(1))
    free = (folder / name for name in names if folder / name not in headers)
    return [path or next(free) for path in begun]
