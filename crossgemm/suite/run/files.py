"""A run's folder, which holds a file for each kind of GPU: begun, or taken up again."""

import os
import re
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import count
from pathlib import Path

from crossgemm.errors import InputError
from crossgemm.results.reader import RUN_FILE, read_run
from crossgemm.results.schema import FormatCosts, Run
from crossgemm.results.writer import RunWriter
from crossgemm.suite.run.plan import Plan
from crossgemm.suite.settings import Environment, PlannedCase, first_change


@dataclass(frozen=True)
class RunFile:
    """An open run file, and what it still lacks."""

    writer: RunWriter
    work: list[list[PlannedCase]]  # by repeat
    has_ceilings: bool
    formats: list[FormatCosts]


def new_run_folder() -> Path:
    stamp = datetime.now(UTC).strftime("%Y%m%d-%H%M%S")
    return Path("runs") / f"{stamp}-{uuid.uuid4().hex[:4]}"


def check_folder(folder: Path, resume: bool) -> None:
    """Refuses at once what would otherwise fail after the workers have started."""
    nearest = next(one for one in (folder, *folder.absolute().parents) if os.path.lexists(one))
    if not nearest.is_dir():
        raise InputError(f"--out must be a folder, and {nearest} is not one")
    if not os.access(nearest, os.W_OK | os.X_OK):
        raise InputError(f"cannot write in {nearest}; choose another --out")
    if not resume and (taken := _run_files(folder)):
        raise InputError(
            f"{taken[0]} already exists; choose another --out, or pass --resume to finish that run"
        )


def choose_paths(kinds: Sequence[Environment], folder: Path) -> list[Path]:
    """A kind goes back to the file that it began, whichever other kinds are here this time."""
    headers = {path: read_run(path).header for path in _run_files(folder) if path.stat().st_size}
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


@contextmanager
def open_run(plan: Plan, path: Path, resume: bool) -> Iterator[RunFile]:
    resume = resume and path.is_file()
    earlier = read_run(path) if resume and path.stat().st_size else None
    done = set()
    if earlier:
        _check_resumable(earlier, plan)
        done = {(one.case, one.case.name, one.repeat) for one in earlier.measurements}
    work = [
        [one for one in plan.cases if (one.case, one.case.name, repeat) not in done]
        for repeat in range(plan.header.plan["repeats"])
    ]
    saved = {one.workload for one in earlier.formats} if earlier else set()
    formats = [one.costs for one in plan.formats if one.costs.workload not in saved]
    with RunWriter(path, resume=resume) as writer:
        if not earlier:
            try:
                writer.write(plan.header)
            except InputError:
                path.unlink()  # half a header could be neither resumed nor overwritten
                raise
        yield RunFile(writer, work, bool(earlier and earlier.ceilings), formats)


def _run_files(folder: Path) -> list[Path]:
    found = sorted(folder.glob("run*.jsonl"))
    return [path for path in found if re.fullmatch(r"run(-[0-9]+)?", path.stem)]


def _check_resumable(earlier: Run, now: Plan) -> None:
    header, plan = earlier.header, earlier.header.plan
    timer, plugins = plan.get("timer", "none"), plan.get("plugins", {})
    before = Environment(header.device, header.software, timer, plugins)
    if change := now.environment.change_from(before):
        raise InputError(f"cannot resume {earlier.path}: {change}; start a new run")
    if change := first_change(plan, now.header.plan):
        raise InputError(
            f"cannot resume {earlier.path} with other cases or options: {change}. "
            f"It began as: {header.command}"
        )
