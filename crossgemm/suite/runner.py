"""A whole run: plan the cases, measure each in the worker, and save each as it arrives."""

import hashlib
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import asdict, astuple, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

from crossgemm.errors import InputError
from crossgemm.results.reader import read_run
from crossgemm.results.schema import Header, Run
from crossgemm.results.writer import RunWriter
from crossgemm.suite.processes.supervisor import Supervisor
from crossgemm.suite.progress import Progress
from crossgemm.suite.request import Request
from crossgemm.suite.settings import Environment, PlannedCase
from crossgemm.suite.shapes.select import select_shapes
from crossgemm.suite.shapes.shape import Shape

RUN_FILE = "run.jsonl"
INTERPRETER_NOTICE = (
    "No GPU is in use. The kernels run under Triton's interpreter, which verifies their results. "
    "This is not performance, and nothing is timed."
)


class Plan(NamedTuple):
    environment: Environment
    header: Header
    cases: list[PlannedCase]  # this shard's


def new_run_folder() -> Path:
    stamp = datetime.now(UTC).strftime("%Y%m%d-%H%M%S")
    return Path("runs") / f"{stamp}-{uuid.uuid4().hex[:4]}"


def make_plan(request: Request, supervisor: Supervisor) -> Plan:
    suite, shapes = _shapes(request, "quick")  # first, so that a typo is reported at once
    environment: Environment = supervisor.ask("environment")
    interpreted = environment.timer == "none"
    if interpreted and suite != "custom":
        suite, shapes = _shapes(request, "smoke")
    cases: list[PlannedCase] = supervisor.ask("plan", shapes, request.workloads, request.variant)
    if all(one.refusal for one in cases):
        for one in cases:
            if one.too_big:
                raise InputError(f"{one.case.label} is refused: it {one.refusal}")

    index, count = request.shard_of()
    settings = request.settings
    everything = repr([(astuple(one.case), one.providers) for one in cases])
    header = Header(
        id=uuid.uuid4().hex,
        started=datetime.now(UTC).isoformat(timespec="seconds"),
        command=replace(
            request, suite=request.suite if suite == "custom" else suite.split("@")[0]
        ).command,
        suite=suite,
        evidence="interpreted" if interpreted else "measured",
        device=environment.device,
        software=environment.software,
        plan={
            "cases": len(cases),
            "digest": hashlib.sha256(everything.encode()).hexdigest()[:16],
            "providers": list(dict.fromkeys(name for one in cases for name in one.providers)),
            "repeats": request.repeats,
            "cache": settings.cache,
            "timer": environment.timer,
            "shard": f"{index}/{count}" if count > 1 else None,
        },
    )
    return Plan(environment, header, cases[index::count])


def run_suite(
    request: Request,
    path: Path,
    progress: Progress,
    *,
    resume: bool = False,
    environment: Mapping[str, str] | None = None,
) -> Run:
    """Run into the file at `path`. `environment` is added to the worker's, to choose its GPU."""
    resume = resume and path.is_file() and path.stat().st_size > 0
    with Supervisor(request.settings, progress, environment) as supervisor:
        plan = make_plan(request, supervisor)
        earlier = read_run(path) if resume else None
        if earlier:
            _check_resumable(earlier, plan.header)
        with RunWriter(path, resume=resume) as writer:
            if not earlier:
                writer.write(plan.header)
            _measure_all(request, plan, earlier, supervisor, writer, progress)
    return read_run(path)


def _measure_all(
    request: Request,
    plan: Plan,
    earlier: Run | None,
    supervisor: Supervisor,
    writer: RunWriter,
    progress: Progress,
) -> None:
    done = (
        {(one.case, one.case.name, one.repeat) for one in earlier.measurements} if earlier else ()
    )
    work = [
        (repeat, planned)
        for repeat in range(request.repeats)
        for planned in plan.cases
        if (planned.case, planned.case.name, repeat) not in done
    ]
    if plan.header.evidence == "interpreted":
        progress.note(INTERPRETER_NOTICE)
    elif work:
        progress.note(f"{plan.header.device.name}: {len(work)} cases to measure")
        supervisor.compile_ahead(plan.header.device, list(dict.fromkeys(one for _, one in work)))
        if not (earlier and earlier.ceilings):
            writer.write(supervisor.ask("ceilings"))

    current = work[0][0] if work else 0
    for repeat, planned in progress.track(
        work, "running", len(work), lambda job: job[1].case.label
    ):
        if repeat != current:
            current = repeat
            supervisor.fresh_process()
            if supervisor.settings.tuning == "all":  # repeats are of one kernel
                supervisor.settings = replace(supervisor.settings, tuning="missing")
        measurement = supervisor.measure(planned)
        writer.write(replace(measurement, repeat=repeat, command=request.command_for(planned)))


def _shapes(request: Request, default_suite: str) -> tuple[str, Sequence[Shape]]:
    return select_shapes(
        suite=request.suite,
        shapes=request.shapes,
        shapes_file=request.shapes_file,
        model=request.model,
        tokens=request.tokens,
        tp=request.tp,
        ep=request.ep,
        default_suite=default_suite,
        layout=request.layout,
        batch=request.batch,
    )


def _check_resumable(earlier: Run, now: Header) -> None:
    before = earlier.header
    for old, new in (
        ({f"device {key}": value for key, value in asdict(before.device).items()},
         {f"device {key}": value for key, value in asdict(now.device).items()}),
        (before.software, now.software),
    ):  # fmt: skip
        for key in old | new:
            if old.get(key) != new.get(key):
                raise InputError(
                    f"cannot resume {earlier.path}: its {key} was {old.get(key)} "
                    f"and is now {new.get(key)}; start a new run"
                )
    if before.plan != now.plan:
        raise InputError(
            f"cannot resume {earlier.path} with other cases or options; "
            f"it began as: {before.command}"
        )
