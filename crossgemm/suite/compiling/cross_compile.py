"""A whole cross-compilation: plan it, then compile on every core."""

import uuid
from collections.abc import Callable, Generator
from contextlib import closing
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from typing import TYPE_CHECKING

from crossgemm.errors import InputError
from crossgemm.results.compiled.schema import Compilation, CompiledRow
from crossgemm.specs import KernelConfig
from crossgemm.suite.compiling.request import CompileRequest, Job
from crossgemm.suite.processes.pool import Pool
from crossgemm.suite.processes.worker import Worker, WorkerLost
from crossgemm.suite.run.progress import Progress
from crossgemm.tuned.record import TUNED_PROVIDERS

if TYPE_CHECKING:
    from crossgemm.suite.services.cross_compiler import CrossCompiler


def new_compiler(request: CompileRequest, progress: Progress) -> "Worker[CrossCompiler]":
    return Worker("crossgemm.suite.services.boot:cross_compiler", request, show=progress.note_once)


def cross_compile(request: CompileRequest, progress: Progress) -> Compilation:
    started = datetime.now(UTC).isoformat(timespec="seconds")
    with new_compiler(request, progress) as planner:
        try:
            software, jobs = planner.service().software(), planner.service().plan()
        except WorkerLost as lost:
            raise InputError(f"cannot start the compiler: {lost}") from lost
        # It has loaded the plugins for the first target, so it can go on as one of their workers.
        idle = {replace(request, targets=request.targets[:1]): planner}

        def start(own: CompileRequest) -> "Worker[CrossCompiler]":
            return idle.pop(own, None) or new_compiler(own, progress)

        with closing(_compile_all(request, jobs, start)) as results:
            done = dict(progress.track(results, "compiling", len(jobs)))
    rows = [row for index in sorted(done) for row in done[index]]
    return Compilation(uuid.uuid4().hex, started, software, _passing_over(rows))


def _passing_over(rows: list[CompiledRow]) -> list[CompiledRow]:
    """A plugin's config that is too large for a chip is no failure where another fits."""

    def kernel(row: CompiledRow) -> tuple[object, ...]:
        return row.target, row.case, row.provider, row.code and row.code.kernel

    plugins = [row for row in rows if row.provider not in TUNED_PROVIDERS]
    fitting = {kernel(row) for row in plugins if row.status == "ok"}
    tuned = fitting & {kernel(row) for row in plugins if not row.default}
    return [
        replace(row, status="unsupported") if row.status != "ok" and kernel(row) in tuned else row
        for row in rows
    ]


def _compile_all(
    request: CompileRequest,
    jobs: list[Job],
    start: Callable[[CompileRequest], "Worker[CrossCompiler]"],
) -> Generator[tuple[int, list[CompiledRow]], None, None]:
    pools: dict[CompileRequest, list[int]] = {}
    for index, job in enumerate(jobs):
        if job.refusal:
            yield index, [job.row("unsupported", job.refusal)]
            continue
        # Each target gets new workers. A plugin may settle on one when it is imported, and
        # Triton 3.6 keeps the FP8 conversions of the first that it compiles for.
        plugins = () if isinstance(job.config, KernelConfig) else request.plugins
        own = replace(request, targets=(job.target,), plugins=plugins)
        pools.setdefault(own, []).append(index)
    for own, indices in pools.items():
        new = partial(start, own)
        with Pool(new, lambda one, i: one.compile(jobs[i]), indices, request.timeout_s) as pool:
            for index, result in zip(indices, pool.results, strict=True):
                rows = result.result()
                yield (
                    index,
                    [jobs[index].row(*rows.failure)] if isinstance(rows, WorkerLost) else rows,
                )
