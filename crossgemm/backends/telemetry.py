"""Readings that a driver, a container or a missing library may each refuse."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

Readers = Mapping[str, Callable[[], Any]]


def take_readings(readers: Readers, *refusals: type[Exception]) -> dict[str, Any]:
    """In order. A reading that is refused is left out."""
    readings = {}
    for name, read in readers.items():
        with suppress(*refusals):
            readings[name] = read()
    return readings
