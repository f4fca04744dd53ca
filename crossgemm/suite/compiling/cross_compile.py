"""A whole cross-compilation: plan it, then compile on every core."""

import uuid
from collections.abc import Callable, Iterator
from dataclasses import replace
from datetime import UTC, datetime

from crossgemm.backends.startup import start_triton
from crossgemm.errors import InputError
from crossgemm.results.compiled.schema import Compilation, CompiledRow
from crossgemm.suite.compiling.request import CompileRequest, Job
from crossgemm.suite.processes.pool import run_pooled
from crossgemm.suite.processes.worker import Worker, WorkerLost
from crossgemm.suite.run.progress import Progress
from crossgemm.suite.settings import Suspect

SERVICE = f"{__name__}:boot"


def boot(announce: Callable[[Suspect], None], request: CompileRequest) -> object:
    start_triton(compiling=True)
    from crossgemm.suite.services.cross_compiler import CrossCompiler

    return CrossCompiler(announce, request)


def cross_compile(request: CompileRequest, progress: Progress) -> Compilation:
    started = datetime.now(UTC).isoformat(timespec="seconds")
    try:
        with Worker(SERVICE, request) as planner:
            software, jobs = planner.call("software"), planner.call("plan")
            if output := planner.new_output().rstrip():
                progress.note(output)
    except WorkerLost as lost:
        raise InputError(f"cannot start the compiler: {lost}") from lost
    done = dict(progress.track(_compile_all(request, jobs), "compiling", len(jobs)))
    rows = [row for index in sorted(done) for row in done[index]]
    return Compilation(uuid.uuid4().hex, started, software, rows)


def _compile_all(
    request: CompileRequest, jobs: list[Job]
) -> Iterator[tuple[int, list[CompiledRow]]]:
    pools: dict[CompileRequest, list[int]] = {}
    for index, job in enumerate(jobs):
        if job.refusal:
            yield index, [job.row("unsupported", job.refusal)]
            continue
        # Each target gets new workers. A plugin may settle on one when it is imported, and
        # Triton 3.6 keeps the FP8 conversions of the first that it compiles for.
        own = replace(request, targets=(job.target,), plugins=() if job.config else request.plugins)
        pools.setdefault(own, []).append(index)
    for own, indices in pools.items():
        calls = [(jobs[index],) for index in indices]
        for position, result in run_pooled(SERVICE, "compile", calls, request.timeout_s, own):
            index = indices[position]
            lost = isinstance(result, WorkerLost)
            yield index, [jobs[index].row(*result.failure)] if lost else result
