"""Where records are kept: the user's cache, then those shipped with the package."""

import os
import uuid
import warnings
from collections.abc import Iterable
from functools import cache
from pathlib import Path

from crossgemm.errors import InputError
from crossgemm.tuned.record import TuningKey, TuningRecord

SHIPPED = Path(__file__).parent / "shipped"


def cache_folder() -> Path:
    if chosen := os.environ.get("CROSSGEMM_CACHE"):
        return Path(chosen)
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "crossgemm"


def save_record(record: TuningRecord) -> None:
    """A file per record, renamed into place, so that runs can share the cache without a lock."""
    folder = cache_folder() / "tuned" / record.key.family
    folder.mkdir(parents=True, exist_ok=True)
    draft = folder / f"{uuid.uuid4().hex}.tmp"
    try:
        draft.write_text(record.to_line() + "\n")
        draft.replace(folder / f"m{record.key.problem.m}.jsonl")
    finally:
        draft.unlink(missing_ok=True)


def family_records(key: TuningKey) -> dict[int, TuningRecord]:
    """By M, the records that match `key` in everything else."""
    family = key.family
    saved = _read((cache_folder() / "tuned" / family).glob("*.jsonl"))
    records = _shipped().get(family, []) + [one for one in saved if one.key.family == family]
    return {record.key.problem.m: record for record in records}


@cache
def _shipped() -> dict[str, list[TuningRecord]]:
    families: dict[str, list[TuningRecord]] = {}
    for record in _read(SHIPPED.glob("*.jsonl")):
        families.setdefault(record.key.family, []).append(record)
    return families


def _read(paths: Iterable[Path]) -> list[TuningRecord]:
    records = []
    for path in sorted(paths):
        try:
            records += [TuningRecord.from_line(line) for line in path.read_bytes().splitlines()]
        except (InputError, OSError) as error:
            warnings.warn(f"ignoring {path}: {error}", stacklevel=2)
    return records
