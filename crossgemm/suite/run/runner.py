"""A whole run: plan the cases, measure each in the worker, and save each as it arrives."""

import hashlib
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, astuple, dataclass, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from crossgemm.errors import InputError
from crossgemm.results.reader import read_run
from crossgemm.results.schema import Header, Measurement, Run
from crossgemm.results.writer import RunWriter
from crossgemm.suite.processes.supervisor import Supervisor
from crossgemm.suite.run.progress import Progress
from crossgemm.suite.run.request import Request
from crossgemm.suite.settings import Environment, PlannedCase
from crossgemm.suite.shapes.select import select_shapes
from crossgemm.suite.shapes.shape import Shape
from crossgemm.tuned.record import TUNED_PROVIDERS

RUN_FILE = "run.jsonl"
INTERPRETER_NOTICE = (
    "No GPU is in use. The kernels run under Triton's interpreter, which verifies their results. "
    "This is not performance, and nothing is timed."
)


class Plan(NamedTuple):
    environment: Environment
    header: Header
    cases: list[PlannedCase]  # this shard's
    refusal: str  # set if no case can run, and one is too large for the device


class Askable(Protocol):
    def ask(self, method: str, *arguments: Any) -> Any: ...


@dataclass(frozen=True)
class RunFile:
    """An open run file, and what it still lacks."""

    request: Request
    writer: RunWriter
    work: list[tuple[int, PlannedCase]]  # each with its repeat
    has_ceilings: bool

    @property
    def cases(self) -> list[PlannedCase]:
        return list(dict.fromkeys(planned for _, planned in self.work))

    def save(self, repeat: int, planned: PlannedCase, measurement: Measurement) -> None:
        command = self.request.command_for(planned)
        self.writer.write(replace(measurement, repeat=repeat, command=command))


def new_run_folder() -> Path:
    stamp = datetime.now(UTC).strftime("%Y%m%d-%H%M%S")
    return Path("runs") / f"{stamp}-{uuid.uuid4().hex[:4]}"


def make_plan(request: Request, supervisor: Askable, *, dry: bool = False) -> Plan:
    """A `dry` plan has a GPU's default suite even where there is none."""
    suite, shapes = requested_shapes(request, "quick")  # first, so that a typo is reported at once
    environment: Environment = supervisor.ask("environment")
    interpreted = environment.timer == "none"
    if interpreted and request.only_tune:
        raise InputError("tuning needs a GPU, and none is in use: the interpreter times nothing")
    if interpreted and suite != "custom" and not dry:
        suite, shapes = requested_shapes(request, "smoke")
    cases: list[PlannedCase] = supervisor.ask("plan", shapes, request.workloads, request.variant)
    if request.only_tune:
        cases = [
            one._replace(providers=tuple(name for name in one.providers if name in TUNED_PROVIDERS))
            for one in cases
        ]
    too_big = [f"{one.case.label} is refused: it {one.refusal}" for one in cases if one.too_big]
    refusal = too_big[0] if too_big and all(one.refusal for one in cases) else ""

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
            "launch": settings.launch,
            "timer": environment.timer,
            "shard": f"{index}/{count}" if count > 1 else None,
        },
    )
    return Plan(environment, header, cases[index::count], refusal)


@contextmanager
def open_run(request: Request, plan: Plan, path: Path, resume: bool) -> Iterator[RunFile]:
    resume = resume and path.is_file() and path.stat().st_size > 0
    earlier = read_run(path) if resume else None
    if earlier:
        _check_resumable(earlier, plan.header)
    done = (
        {(one.case, one.case.name, one.repeat) for one in earlier.measurements} if earlier else ()
    )
    work = [
        (repeat, planned)
        for repeat in range(request.repeats)
        for planned in plan.cases
        if (planned.case, planned.case.name, repeat) not in done
    ]
    with RunWriter(path, resume=resume) as writer:
        if not earlier:
            try:
                writer.write(plan.header)
            except InputError:
                path.unlink()  # half a header could be neither resumed nor overwritten
                raise
        yield RunFile(request, writer, work, bool(earlier and earlier.ceilings))


def run_suite(request: Request, path: Path, progress: Progress, *, resume: bool = False) -> Run:
    """Run on the current GPU, into the file at `path`."""
    with Supervisor(request.settings, progress) as supervisor:
        plan = make_plan(request, supervisor)
        if plan.refusal:
            raise InputError(plan.refusal)
        with open_run(request, plan, path, resume) as file:
            _measure_all(plan.header, file, supervisor, progress)
    return read_run(path)


def _measure_all(header: Header, file: RunFile, supervisor: Supervisor, progress: Progress) -> None:
    if header.evidence == "interpreted":
        progress.note(INTERPRETER_NOTICE)
    elif file.work:
        progress.note(f"{header.device.name}: {len(file.work)} cases to measure")
        supervisor.compile_ahead(header.device, file.cases)
        if not file.has_ceilings:
            file.writer.write(supervisor.ask("ceilings"))
    for repeat, planned in progress.track(
        file.work, "running", len(file.work), lambda job: job[1].case.label
    ):
        supervisor.begin_repeat(repeat)
        file.save(repeat, planned, supervisor.measure(planned))


def requested_shapes(request: Request, default_suite: str) -> tuple[str, Sequence[Shape]]:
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
        experts=request.experts,
        draw=request.draw,
        fused_layers=bool(request.workloads),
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
