"""Checks on the arguments of the Python API, which no command-line parser has seen."""

from collections.abc import Iterable
from numbers import Integral
from typing import Any

from crossgemm.errors import InputError
from crossgemm.specs import MOST_EXPERTS


def list_of(name: str, value: object, kinds: tuple[type, ...], example: object) -> tuple[Any, ...]:
    """A lone string is refused, because it would pass for a list of its letters."""
    if isinstance(value, Iterable) and not isinstance(value, str):
        items = tuple(value)
        if all(isinstance(item, kinds) for item in items):
            return items
    raise TypeError(f"{name} must be a list, such as [{example!r}], not {value!r}")


def check_experts(experts: object) -> None:
    if experts is not None and not (
        isinstance(experts, Integral) and 1 <= int(experts) <= MOST_EXPERTS
    ):
        raise InputError(f"--experts must be from 1 to {MOST_EXPERTS}, not {experts!r}")


def shape_text(shape: object) -> str:
    """(M, N, K) as --shape takes it."""
    return "x".join(map(str, shape)) if isinstance(shape, tuple | list) else str(shape)
