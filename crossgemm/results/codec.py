"""Strict JSON to and from the schemas' dataclasses, which msgspec checks by their annotations."""

import json
import math
import re
from pathlib import Path
from typing import Any, Literal, TypeVar, get_args, get_origin, get_type_hints

import msgspec

from crossgemm.errors import InputError

T = TypeVar("T")

# Lists and maps of measured figures, in which null is what `encode` made of NaN or infinity.
_FIGURES = frozenset({"samples_us", "read_gbps", "copy_gbps", "matrix_tflops", "peak_tflops"})
_WORDS = {
    "int": "a whole number, 0 or more",
    "float": "a number",
    "str": "text",
    "bool": "true or false",
    "array": "a list",
    "object": "an object",
}


def encode(data: Any, indent: int | None = None) -> str:
    """Strict JSON has no NaN or infinity, so they become null."""
    separators = None if indent else (",", ":")
    finite = json.loads(json.dumps(data), parse_constant=lambda _: None)
    return json.dumps(finite, indent=indent, separators=separators)


def parse(content: bytes) -> dict[str, Any] | None:
    """None unless this is a JSON object."""
    try:
        data = json.loads(content, object_hook=_restore)
    except (ValueError, RecursionError):
        return None
    return data if isinstance(data, dict) else None


def check_version(data: dict[str, Any], newest: int, path: Path) -> None:
    version = data.get("version")
    if type(version) is not int or version < 1:
        raise InputError(f"{path}: {version!a:.40} is not a format version")
    if version > newest:
        raise InputError(
            f"{path} has format version {version}, newer than the {newest} that this crossgemm "
            "reads; upgrade crossgemm"
        )


def decode(kind: type[T], data: dict[str, Any]) -> T:
    """Unknown keys are ignored, so that a format can gain fields without a new version.

    An error names the field at fault by its path, such as rows[0].status.
    """
    try:
        return msgspec.convert(data, kind)
    except (msgspec.ValidationError, UnicodeError) as error:
        raise InputError(_reword(str(error), kind, data)) from None


def _reword(message: str, kind: Any, value: Any) -> str:
    """msgspec's message, with the value at fault and what it may be."""
    problem, _, path = message.removesuffix("`").partition(" - at `$.")
    if missing := re.fullmatch(r"Object missing required field `(\w+)`?", problem):
        return f"{path}.{missing[1]} is missing".lstrip(".")
    for name, index in re.findall(r"(\w+)|\[(\d+)\]", path):
        while name and get_args(kind):  # past a list or an optional
            kind = get_args(kind)[0]
        kind, value = (
            (get_type_hints(kind)[name], value[name]) if name else (kind, value[int(index)])
        )
    if get_origin(kind) is Literal:
        return f"{path} should be one of {', '.join(get_args(kind))}, not {value!a:.40}"
    expected = re.match(r"Expected `(\w+)[^`]*`(?! of length)", problem)
    if expected and expected[1] in _WORDS and not path.endswith("[...]"):
        return f"{path} should be {_WORDS[expected[1]]}, not {value!a:.40}"
    return f"{path}: {problem}" if path else problem


def _restore(record: dict[str, Any]) -> dict[str, Any]:
    for key, value in record.items():
        if key in _FIGURES and value is not None:
            record[key] = _with_nans(value)
        elif type(value) is str and not value.isascii():
            # A path that was not UTF-8 leaves lone surrogates, which cannot be printed.
            record[key] = value.encode(errors="replace").decode()
    return record


def _with_nans(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _with_nans(item) for key, item in value.items()}
    if isinstance(value, list):
        return [item if type(item) is float else _with_nans(item) for item in value]
    return math.nan if value is None else value
