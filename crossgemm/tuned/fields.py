"""Builds a record's parts from JSON. Nothing is coerced, and no unknown field is let through."""

import math
from dataclasses import MISSING, fields, is_dataclass
from functools import cache
from types import UnionType
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints

from crossgemm.errors import InputError

LONGEST_TEXT = 500
_NAMES = {int: "a whole number", float: "a number", bool: "true or false", str: "text"}
_hints = cache(get_type_hints)


def require(holds: object, path: str, wanted: str, value: object) -> None:
    if not holds:
        raise InputError(f"{path} should be {wanted}, not {value!a:.60}")


def build(kind: Any, value: Any, path: str = "") -> Any:
    """`value` as the type `kind`. Errors name the field by its `path`."""
    origin, arguments = get_origin(kind), get_args(kind)
    if is_dataclass(kind):
        return _dataclass(kind, value, path)
    if origin is Literal:
        require(value in arguments, path, f"one of {', '.join(map(str, arguments))}", value)
        return value
    if origin in (Union, UnionType):
        return build(type(value) if type(value) in arguments else arguments[0], value, path)
    if origin is dict:
        return dict(_pairs(arguments[1], value, path))
    if origin is tuple:  # of pairs: a mapping that can be hashed
        return tuple(sorted(_pairs(get_args(arguments[0])[1], value, path)))
    return _scalar(kind, value, path)


def _dataclass(kind: Any, data: Any, path: str) -> Any:
    require(type(data) is dict, path, "an object", data)
    prefix, hints = f"{path}." if path else "", _hints(kind)
    for name in data:
        if name not in hints:  # dropping it could launch another kernel than the one tuned
            raise InputError(f"the field {prefix + name!a:.60} is unknown to this crossgemm")
    for field in fields(kind):
        if field.default is field.default_factory is MISSING and field.name not in data:
            raise InputError(f"{prefix}{field.name} is missing")
    return kind(**{name: build(hints[name], item, prefix + name) for name, item in data.items()})


def _pairs(kind: Any, data: Any, path: str) -> list[tuple[str, Any]]:
    require(type(data) is dict, path, "an object", data)
    return [
        (_scalar(str, key, f"a name in {path}"), build(kind, item, f"{path}[{key!a}]"))
        for key, item in data.items()
    ]


def _scalar(kind: type, value: Any, path: str) -> Any:
    fits = type(value) is kind or (kind is float and type(value) is int)
    require(fits, path, _NAMES.get(kind, "null"), value)
    if type(value) is int:
        require(0 <= value < 2**31, path, f"from 0 to {2**31 - 1}", value)
    elif type(value) is float:
        require(math.isfinite(value), path, "finite", value)
    elif type(value) is str:
        is_plain = value.isprintable() and len(value) <= LONGEST_TEXT
        require(is_plain, path, f"printable, and {LONGEST_TEXT} characters at most", value)
    return value
