"""Where the project's own measured runs are, in a checkout or an installed package."""

from pathlib import Path

from crossgemm.errors import InputError

_PACKAGE = Path(__file__).resolve().parents[1]


def reference_folder() -> Path:
    if (shipped := _PACKAGE / "reference").is_dir():
        return shipped
    if (_PACKAGE.parent / "pyproject.toml").is_file() and (_PACKAGE.parent / "results").is_dir():
        return _PACKAGE.parent / "results"
    raise InputError("this copy of crossgemm has no reference runs")


def with_reference(paths: list[Path], wanted: bool) -> list[Path]:
    if not paths and not wanted:
        raise InputError("name a run file or folder, or pass --reference for crossgemm's own runs")
    return [*paths, reference_folder()] if wanted else paths
