"""Searches a folder for saved results."""

import os
import warnings
from pathlib import Path


def files_under(folder: Path, suffix: str) -> list[Path]:
    """Follows links, each folder once. What cannot be searched is passed over with a warning."""
    found, seen = [], set()
    for parent, folders, names in os.walk(folder, onerror=_warn, followlinks=True):
        if (real := os.path.realpath(parent)) in seen:
            folders.clear()
            continue
        seen.add(real)
        folders.sort()
        for path in (Path(parent, name) for name in names):
            try:
                path.stat()
            except OSError as error:  # a broken link, perhaps to a folder of runs
                _warn(error)
            else:
                found.append(path)
    return sorted(path for path in found if path.suffix == suffix and path.is_file())


def _warn(error: OSError) -> None:
    warnings.warn(f"cannot read {error.filename}: {error.strerror}; passed over", stacklevel=1)
