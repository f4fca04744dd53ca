"""Files of records, read and written whole or not at all."""

from collections.abc import Iterable
from dataclasses import astuple
from functools import partial
from pathlib import Path
from typing import NamedTuple

from crossgemm.drafts import write_texts
from crossgemm.errors import InputError, located, trying_to
from crossgemm.tuned.record import TuningRecord

LONGEST_LINE_BYTES = 1 << 16  # a record takes about 2 KB
MAX_RECORDS = 100_000


class Located(NamedTuple):
    record: TuningRecord
    where: str  # "FILE, line N"


def read_records(path: Path) -> list[Located]:
    """Raises InputError, with the line and the cause, unless every line is a sound record."""
    found: list[Located] = []
    with trying_to(f"read {path}"), path.open("rb") as file:
        lines = iter(partial(file.readline, LONGEST_LINE_BYTES + 1), b"")
        for number, line in enumerate(lines, start=1):
            where = f"{path}, line {number}"
            with located(where):
                if len(line) > LONGEST_LINE_BYTES:
                    raise InputError(f"longer than {LONGEST_LINE_BYTES} bytes")
                if line.isspace():
                    continue
                if len(found) == MAX_RECORDS:
                    raise InputError(f"more than {MAX_RECORDS} records")
                found.append(Located(TuningRecord.from_line(line), where))
    if not found:
        raise InputError(f"{path} holds no tuning records")
    return found


def export_records(records: Iterable[TuningRecord], path: Path) -> None:
    """In a fixed order, so that a file under version control changes only where a record did."""
    ordered = sorted(records, key=lambda one: (one.key.device, astuple(one.case), repr(one.slot)))
    with trying_to(f"write {path}"):
        write_texts({path: "".join(f"{one.to_line()}\n" for one in ordered)})
