"""The project's own measured runs."""

from pathlib import Path

from crossgemm.errors import InputError

# In a checkout this is a link to results/, which a wheel holds as package data.
REFERENCE_FOLDER = Path(__file__).resolve().parents[1] / "reference"


def with_reference(paths: list[Path], wanted: bool) -> list[Path]:
    if not paths and not wanted:
        raise InputError("name a run file or folder, or pass --reference for crossgemm's own runs")
    if wanted and not REFERENCE_FOLDER.is_dir():
        raise InputError("this copy of crossgemm was built without the reference runs")
    return [*paths, REFERENCE_FOLDER] if wanted else paths
