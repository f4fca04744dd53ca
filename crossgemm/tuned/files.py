"""Files of records, read and written whole or not at all."""

import uuid
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import astuple
from functools import partial
from pathlib import Path
from typing import NamedTuple

from crossgemm.errors import InputError
from crossgemm.tuned.record import TuningRecord

LONGEST_LINE_BYTES = 1 << 16  # a record takes about 2 KB
MAX_RECORDS = 100_000


class Located(NamedTuple):
    record: TuningRecord
    where: str  # "FILE, line N"


def read_records(path: Path) -> list[Located]:
    """Raises InputError, with the line and the cause, unless every line is a sound record."""
    found: list[Located] = []
    try:
        with path.open("rb") as file:
            lines = iter(partial(file.readline, LONGEST_LINE_BYTES + 1), b"")
            for number, line in enumerate(lines, start=1):
                where = f"{path}, line {number}"
                if len(line) > LONGEST_LINE_BYTES:
                    raise InputError(f"{where}: longer than {LONGEST_LINE_BYTES} bytes")
                if line.isspace():
                    continue
                if len(found) == MAX_RECORDS:
                    raise InputError(f"{where}: more than {MAX_RECORDS} records")
                try:
                    found.append(Located(TuningRecord.from_line(line), where))
                except InputError as error:
                    raise InputError(f"{where}: {error}") from None
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    if not found:
        raise InputError(f"{path} holds no tuning records")
    return found


def export_records(records: Iterable[TuningRecord], path: Path) -> None:
    """In a fixed order, so that a file under version control changes only where a record did."""
    ordered = sorted(records, key=lambda one: (one.key.device, astuple(one.case), repr(one.slot)))
    try:
        write_files({path: ordered})
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from error


def write_files(contents: Mapping[Path, Iterable[TuningRecord]]) -> None:
    write_texts(
        {path: "".join(f"{one.to_line()}\n" for one in own) for path, own in contents.items()}
    )


def write_texts(contents: Mapping[Path, str]) -> None:
    """Each file is renamed into place once all are written, so a reader never meets half of one."""
    drafts = {path: path.parent / f"{uuid.uuid4().hex}.tmp" for path in contents}
    try:
        for path, text in contents.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            drafts[path].write_text(text)
        for path, draft in drafts.items():
            draft.replace(path)
    finally:
        for draft in drafts.values():
            with suppress(OSError):
                draft.unlink()
