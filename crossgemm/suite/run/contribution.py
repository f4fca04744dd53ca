"""A chip's results as a folder for a pull request. It holds only what a run file may hold."""

import re
from dataclasses import replace
from pathlib import Path

from crossgemm.drafts import write_texts
from crossgemm.errors import InputError
from crossgemm.results.reader import RUN_FILE
from crossgemm.results.reports.render import Block, Heading, render_document
from crossgemm.results.reports.scoreboard import render_summary
from crossgemm.results.schema import FAILURES, Run
from crossgemm.suite.processes.supervisor import Supervisor
from crossgemm.suite.run.checking import check_edges
from crossgemm.suite.run.files import check_folder
from crossgemm.suite.run.progress import Progress
from crossgemm.suite.run.request import Request
from crossgemm.tuned.files import export_records
from crossgemm.tuned.record import TUNED_PROVIDERS, TuningRecord

CHECK_FILE, RECORDS_FILE, SUMMARY_FILE = "check.txt", "tuning.jsonl", "README.md"


def check_chip(
    request: Request, out: Path | None, resume: bool, all_configs: bool, progress: Progress
) -> Path:
    """Returns the folder, with the check's verdict in it. A failure is a result like any other."""
    settings = replace(request.settings, timed=False, every_config=all_configs)
    with Supervisor(settings, progress) as supervisor:
        name = supervisor.device.environment().device.name
        folder = out or Path("results", "-".join(re.findall("[a-z0-9]+", name.lower())) or "gpu")
        _require_room(folder, resume)
        if not (folder / CHECK_FILE).exists():
            lines = [f"crossgemm check{' --all-configs' * all_configs}"]
            lines += supervisor.device.diagnosis()

            def show(line: str) -> None:
                lines.append(line)
                progress.note(line)

            check_edges(supervisor, (), show)
            # Half a verdict would pass for a whole one.
            write_texts({folder / CHECK_FILE: "".join(f"{line}\n" for line in lines)})
    return folder


def passed_check(folder: Path) -> bool:
    return not any(status in _verdict(folder) for status in FAILURES)


def finish(folder: Path, run: Run, request: Request, progress: Progress) -> None:
    if records := _records(run, request, progress):
        export_records(records, folder / RECORDS_FILE)
    header = run.header
    facts = [
        f"Run: {header.command}",
        f"Check: {_verdict(folder)}",
        f"Tuning records: {len(records)}",
        "Software: " + ", ".join(f"{name} {version}" for name, version in header.software.items()),
    ]
    blocks: list[Block] = [Heading(f"{header.device.name} ({header.device.arch})", 0), facts]
    text = f"{render_document(blocks, 'markdown')}\n\n{render_summary([run], 'markdown')}\n"
    (folder / SUMMARY_FILE).write_text(text, "utf-8")


def _require_room(folder: Path, resume: bool) -> None:
    check_folder(folder, resume=True)
    held = {path.name for path in folder.glob("*") if path.suffix != ".tmp"}
    is_begun = CHECK_FILE in held and (RUN_FILE in held or SUMMARY_FILE not in held)
    if held and not (is_begun and resume):
        to_go_on = ", or pass --resume to finish it" if is_begun else ""
        raise InputError(f"{folder} is not empty; choose another --out{to_go_on}")


def _verdict(folder: Path) -> str:
    return (folder / CHECK_FILE).read_text("utf-8").rpartition(": ")[2].strip()


def _records(run: Run, request: Request, progress: Progress) -> list[TuningRecord]:
    """This run's alone, under its names: the cache may know of private models and kernels."""
    found = {}
    with Supervisor(request.settings, progress) as supervisor:
        for one in run.measurements:
            tuned = [
                row.provider
                for row in one.rows
                if row.provider in TUNED_PROVIDERS and row.config_source == "tuned"
            ]
            for record in supervisor.device.records(one.case, tuned) if tuned else ():
                found[record.slot] = replace(record, case=one.case)
    return list(found.values())
