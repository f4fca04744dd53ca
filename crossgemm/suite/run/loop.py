"""The run loop. Every kind of GPU gets the whole suite, and a single GPU is a fleet of one."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from crossgemm.errors import InputError
from crossgemm.results.reader import read_run
from crossgemm.results.schema import FAILURES, Run
from crossgemm.suite.fleet.dispatch import Fleet, Kind
from crossgemm.suite.fleet.gpu_worker import GpuWorker, local_workers
from crossgemm.suite.fleet.ray_cluster import ray_workers
from crossgemm.suite.run.files import RunFile, check_folder, choose_paths, open_run
from crossgemm.suite.run.plan import make_plan
from crossgemm.suite.run.progress import Progress
from crossgemm.suite.run.request import Request
from crossgemm.wording import counted

INTERPRETER_NOTICE = (
    "No GPU is in use. The kernels run under Triton's interpreter, which verifies their results. "
    "This is not performance, and nothing is timed."
)


class Outcome(NamedTuple):
    runs: list[Run]
    unfinished: int  # cases left when the last GPU of their kind was lost

    @property
    def shortfall(self) -> str:
        left = counted(self.unfinished, "case is", "cases are")
        return f"{left} left, with no worker to run them"

    def finished(self) -> list[Run]:
        if self.unfinished:
            raise InputError(self.shortfall)
        return self.runs


def has_failures(runs: Sequence[Run]) -> bool:
    if any(one.failure for run in runs for costs in run.formats for one in costs.quantizing):
        return True
    rows = (row for run in runs for measurement in run.measurements for row in measurement.rows)
    return any(row.status in FAILURES for row in rows)


def run_suite(
    request: Request,
    folder: Path,
    progress: Progress,
    *,
    devices: str | None = None,
    ray: str | None = None,
    resume: bool = False,
    workers: Sequence[GpuWorker] = (),
) -> Outcome:
    """Run on `workers`, these local GPUs, the Ray cluster at this address, or the current GPU."""
    if ray is not None and devices is not None:
        raise InputError("--ray takes every GPU of the cluster; leave out --devices")
    selection = request.select_shapes()  # first, so that a typo is reported at once
    check_folder(folder, resume)
    with ExitStack() as stack:
        if ray is not None:
            workers = stack.enter_context(ray_workers(ray, request.settings))
        workers = workers or local_workers(devices, request.settings, progress)
        fleet = stack.enter_context(Fleet(workers, progress))
        kinds = fleet.start()
        plans = [make_plan(request, selection, kind.device) for kind in kinds]
        if all(plan.refusal for plan in plans):
            raise InputError(plans[0].refusal)
        paths = choose_paths([kind.environment for kind in kinds], folder)
        # Begun files open first, so that none is added to a run that cannot be resumed.
        parts = sorted(zip(kinds, plans, paths, strict=True), key=lambda one: not one[2].exists())
        files = {
            kind: stack.enter_context(open_run(plan, path, resume)) for kind, plan, path in parts
        }
        if not request.advises or any(plan.cases for plan in plans):
            _prepare(request, fleet, files, progress)
        unfinished = _measure_all(request, fleet, files, progress)
        for kind, file in () if unfinished else files.items():
            for costs in file.formats:
                file.writer.write(kind.device.time_quantizing(costs))
    return Outcome([read_run(path) for path in paths], unfinished)


def _prepare(
    request: Request, fleet: Fleet, files: dict[Kind, RunFile], progress: Progress
) -> None:
    timed = {}
    for kind, file in files.items():
        cases = [planned for repeat in file.work for planned in repeat]
        several = f"{len(kind.workers)} × " if len(kind.workers) > 1 else ""
        progress.note(f"{several}{kind.environment.device.name}: {counted(len(cases), 'case')}")
        if kind.environment.timer == "none":
            progress.note(INTERPRETER_NOTICE)
        elif cases:
            timed[kind] = list(dict.fromkeys(cases))
    fleet.compile_ahead(timed)
    for kind in timed:
        if not (files[kind].has_ceilings or request.only_tune):
            files[kind].writer.write(kind.device.ceilings())


def _measure_all(
    request: Request, fleet: Fleet, files: dict[Kind, RunFile], progress: Progress
) -> int:
    """Saves each case as it arrives, and returns how many are left."""
    left = sum(len(cases) for file in files.values() for cases in file.work)
    # One repeat ends before the next begins, so that all of them use the first one's tuning.
    results = (
        (repeat, *result)
        for repeat in range(request.repeats)
        for result in fleet.measure({kind: one.work[repeat] for kind, one in files.items()}, repeat)
    )
    for repeat, kind, planned, measurement in progress.track(
        results, "running", left, lambda result: result[2].case.label
    ):
        command = request.command_for(planned)
        files[kind].writer.write(replace(measurement, repeat=repeat, command=command))
        left -= 1
    return left
