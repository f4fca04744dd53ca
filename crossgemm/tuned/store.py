"""Where records are kept: the user's cache, then those shipped with the package."""

import os
import tempfile
import warnings
from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cache
from itertools import chain
from pathlib import Path
from typing import Any

from crossgemm.drafts import write_texts
from crossgemm.errors import InputError
from crossgemm.specs import Problem
from crossgemm.tuned.files import Located, read_records
from crossgemm.tuned.record import TuningKey, TuningRecord

SHIPPED = Path(__file__).parent / "shipped"
CACHE_VARIABLE = "CROSSGEMM_CACHE"


def cache_folder() -> Path:
    if chosen := os.environ.get(CACHE_VARIABLE):
        return Path(chosen)
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "crossgemm"


def save_records(records: Iterable[TuningRecord]) -> None:
    """A file per record, so that runs can share the cache without a lock."""
    write_texts({_path(record): f"{record.to_line()}\n" for record in records})


def adopt_records(records: Iterable[TuningRecord]) -> None:
    """Save those that are news. A cache that cannot be written must not stop a run."""
    try:
        save_records([record for record in records if _held(record) != record])
    except OSError as error:
        warnings.warn(_cannot_save(error), stacklevel=2)


def import_records(records: Iterable[TuningRecord], *, replace: bool) -> Counter[str]:
    """Counts what became of them. Of two in one slot the later counts."""
    counts, new = Counter(imported=0), []
    for record in {one.slot: one for one in records}.values():
        if _held(record) == record:
            counts["already here"] += 1
        elif _saved(record) and not replace:
            counts["passed over for your own (--replace overwrites)"] += 1
        else:
            counts["imported"] += 1
            new.append(record)
    try:
        save_records(new)
    except OSError as error:
        raise InputError(_cannot_save(error)) from error
    return counts


def check_writable() -> None:
    try:
        cache_folder().mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=cache_folder()).close()
    except OSError as error:
        raise InputError(_cannot_save(error)) from error


def _cannot_save(error: OSError) -> str:
    return (
        f"cannot save tuning records in {cache_folder()}: {error.strerror}; "
        f"set {CACHE_VARIABLE} to a writable folder"
    )


def family_records(keys: Iterable[TuningKey], provider: str) -> dict[int, TuningRecord]:
    """By M, the provider's records that match one of the keys in everything else.

    Of two for one M, a saved one hides a shipped one, and a newer an older.
    """
    families = {key.family: _family_folder(key) for key in keys}
    files = [file for folder in families.values() for file in folder.glob(f"{provider}-m*.jsonl")]
    records = [record for family in families for record in _shipped().get(family, [])]
    records += [
        one.record for one in _read(files, _written_ns) if one.record.key.family in families
    ]
    return {record.key.problem.m: record for record in records if record.provider == provider}


def problem_records(arch: str, problem: Problem, provider: str) -> list[TuningRecord]:
    """Of any card of that architecture, any Triton and any kernel code, the newest first."""
    files = (cache_folder() / "tuned").glob(f"*/{provider}-m{problem.m}.jsonl")
    records = [*chain(*_shipped().values()), *(one.record for one in _read(files, _written_ns))]
    wanted = arch, problem, provider
    return [one for one in records[::-1] if (one.key.arch, one.key.problem, one.provider) == wanted]


def saved_records() -> list[TuningRecord]:
    return [one.record for one in _read(_saved_files())]


def all_records() -> list[Located]:
    """Those of every device. A saved record hides a shipped one with its key and provider."""
    found = [*_read(SHIPPED.glob("*.jsonl")), *_read(_saved_files())]
    return list({one.record.slot: one for one in found}.values())


def _held(record: TuningRecord) -> TuningRecord | None:
    """The one that a lookup finds in this record's slot."""
    shipped = [one for one in _shipped().get(record.key.family, []) if one.slot == record.slot]
    return _saved(record) or (shipped[-1] if shipped else None)


def _saved(record: TuningRecord) -> TuningRecord | None:
    found = _read(filter(Path.is_file, [_path(record)]))
    return found[-1].record if found else None


def _saved_files() -> Iterable[Path]:
    return (cache_folder() / "tuned").glob("*/*.jsonl")


def _path(record: TuningRecord) -> Path:
    return _family_folder(record.key) / f"{record.provider}-m{record.key.problem.m}.jsonl"


def _family_folder(key: TuningKey) -> Path:
    return cache_folder() / "tuned" / key.family


@cache
def _shipped() -> dict[str, list[TuningRecord]]:
    families: dict[str, list[TuningRecord]] = {}
    for record, _ in _read(SHIPPED.glob("*.jsonl")):
        families.setdefault(record.key.family, []).append(record)
    return families


def _written_ns(path: Path) -> int:
    with suppress(OSError):  # reading it will say what is wrong
        return path.stat().st_mtime_ns
    return 0


def _read(paths: Iterable[Path], order: Callable[[Path], Any] = str) -> list[Located]:
    found = []
    for path in sorted(paths, key=order):
        try:
            found += read_records(path)
        except InputError as error:
            warnings.warn(f"{error}; the file is ignored", stacklevel=2)
    return found
