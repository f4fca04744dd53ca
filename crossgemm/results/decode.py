"""Builds dataclasses from parsed JSON, checking each field against its annotation."""

import math
from collections.abc import Callable
from dataclasses import MISSING, fields, is_dataclass
from functools import cache
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, Literal, TypeVar, Union, get_args, get_origin, get_type_hints

from crossgemm.errors import InputError

T = TypeVar("T")
Decoder = Callable[[Any], Any]

# JSON integers have no limit, but ours must convert to floats.
_LARGEST_INTEGER = 10**30


class DecodeError(ValueError):
    """Names the field at fault by its path, such as rows[0].status."""

    def __init__(self, problem: str, path: str = "") -> None:
        super().__init__(f"{path.lstrip('.') or 'the record'} {problem}")
        self.problem, self.path = problem, path


def format_version(data: dict[str, Any], newest: int, path: Path) -> int:
    version = data.get("version")
    if type(version) is not int or version < 1:
        raise InputError(f"{path}: {version!a:.40} is not a format version")
    if version > newest:
        raise InputError(
            f"{path} has format version {version}, newer than the {newest} that this crossgemm "
            "reads; upgrade crossgemm"
        )
    return version


def decode(kind: type[T], data: Any) -> T:
    """Unknown keys are ignored, so that a format can gain fields without a new version."""
    annotation: Any = kind
    return _decoder(annotation)(data)


@cache
def _decoder(kind: Any) -> Decoder:
    origin, arguments = get_origin(kind), get_args(kind)
    if is_dataclass(kind):
        return _record(kind)
    if origin is Literal:
        return lambda value: _expect(value, value in arguments, f"one of {', '.join(arguments)}")
    if origin in (Union, UnionType):
        (present,) = (_decoder(argument) for argument in arguments if argument is not NoneType)
        return lambda value: None if value is None else present(value)
    if origin is list:
        return _floats if arguments == (float,) else _list(_decoder(arguments[0]))
    if origin is tuple:
        return _tuple([_decoder(argument) for argument in arguments])
    if origin is dict:
        return _mapping(_decoder(arguments[1]))
    return _SCALARS[kind]


def _expect(value: Any, holds: bool, wanted: str) -> Any:
    if not holds:
        raise DecodeError(f"should be {wanted}, not {value!a:.40}")
    return value


def _at(step: str | int, decoder: Decoder, value: Any) -> Any:
    try:
        return decoder(value)
    except DecodeError as error:
        here = f"[{step}]" if isinstance(step, int) else f".{ascii(step)[1:-1]}"
        raise DecodeError(error.problem, here + error.path) from None


def _record(kind: Any) -> Decoder:
    decoders = {name: _decoder(hint) for name, hint in get_type_hints(kind).items()}
    required = [f.name for f in fields(kind) if f.default is f.default_factory is MISSING]

    def decoder(data: Any) -> Any:
        _expect(data, type(data) is dict, "an object")
        for name in required:
            if name not in data:
                raise DecodeError("is missing", f".{name}")
        return kind(**{k: _at(k, decoders[k], item) for k, item in data.items() if k in decoders})

    return decoder


def _list(item: Decoder) -> Decoder:
    def decoder(data: Any) -> list[Any]:
        _expect(data, type(data) is list, "a list")
        return [_at(index, item, value) for index, value in enumerate(data)]

    return decoder


def _tuple(items: list[Decoder]) -> Decoder:
    def decoder(data: Any) -> tuple[Any, ...]:
        _expect(data, type(data) is list and len(data) == len(items), f"a list of {len(items)}")
        return tuple(_at(index, item, data[index]) for index, item in enumerate(items))

    return decoder


def _mapping(item: Decoder) -> Decoder:
    def decoder(data: Any) -> dict[str, Any]:
        _expect(data, type(data) is dict, "an object")
        return {key: _at(key, item, value) for key, value in data.items()}

    return decoder


def _floats(data: Any) -> list[float]:
    # Samples are most of a file, so they skip the call per item.
    if type(data) is list and set(map(type, data)) <= {float}:
        return data
    return _list(_float)(data)


def _float(value: Any) -> float:
    if value is None:  # how the writer stores NaN and infinity
        return math.nan
    is_number = type(value) is float or (type(value) is int and abs(value) < _LARGEST_INTEGER)
    return float(_expect(value, is_number, "a number"))


def _integer(value: Any) -> int:
    is_count = type(value) is int and 0 <= value < _LARGEST_INTEGER
    return _expect(value, is_count, "a whole number, 0 or more")


def _text(value: Any) -> str:
    _expect(value, type(value) is str, "text")
    # A path that was not UTF-8 leaves lone surrogates, which cannot be printed.
    return value if value.isascii() else value.encode(errors="replace").decode()


_SCALARS: dict[Any, Decoder] = {
    Any: lambda value: value,
    bool: lambda value: _expect(value, type(value) is bool, "true or false"),
    float: _float,
    int: _integer,
    str: _text,
}
