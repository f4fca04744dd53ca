"""Appends to a run file so that whatever stops the process costs one line at most."""

import fcntl
import os
from dataclasses import asdict
from pathlib import Path
from typing import Any, Self

from crossgemm.errors import InputError, trying_to
from crossgemm.results.codec import encode, parse
from crossgemm.results.schema import FORMAT, LINE_TYPES, VERSION, Header, Record


class RunWriter:
    """Holds a run file open and locked, and syncs each line to disk."""

    def __init__(self, path: Path, *, resume: bool = False) -> None:
        self.path = path
        with trying_to(f"create the folder {path.parent}"):
            path.parent.mkdir(parents=True, exist_ok=True)
        try:
            self._file = path.open("r+b" if resume else "xb", buffering=0)
        except FileExistsError as error:
            raise InputError(
                f"{path} already exists; choose another --out, or pass --resume to finish that run"
            ) from error
        except OSError as error:
            raise InputError(f"cannot write {path}: {error.strerror}") from error
        self._lock()
        if resume:
            self._end_last_line()

    def write(self, record: Header | Record) -> None:
        if isinstance(record, Header):
            tag: dict[str, Any] = {"format": FORMAT, "version": VERSION}
        else:
            tag = {"type": next(name for name, kind in LINE_TYPES.items() if type(record) is kind)}
        text = encode(tag | asdict(record))
        remaining = memoryview(f"{text}\n".encode())
        try:
            while remaining:
                remaining = remaining[self._file.write(remaining) :]
            os.fsync(self._file.fileno())
        except OSError as error:
            raise InputError(
                f"cannot write {self.path}: {error.strerror}. "
                "The finished rows are saved, and --resume does the rest"
            ) from error

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        empty = os.fstat(self._file.fileno()).st_size == 0
        if empty:  # a run that never started must not block the next one
            self.path.unlink(missing_ok=True)
        self._file.close()

    def _lock(self) -> None:
        try:
            fcntl.flock(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError as error:
            self._file.close()
            raise InputError(f"another run is still writing {self.path}") from error
        except OSError:
            pass  # some cluster file systems have no locks, and the run is worth more than one

    def _end_last_line(self) -> None:
        """Drop a torn last line; keep one that only lacks its newline, as the reader does."""
        content = self._file.read()
        complete = content.rfind(b"\n") + 1
        if parse(content[complete:]) is None:
            self._file.truncate(complete)
            self._file.seek(complete)
        else:
            self._file.write(b"\n")
