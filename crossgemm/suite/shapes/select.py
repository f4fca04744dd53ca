"""The shapes that a command's options ask for."""

from collections.abc import Sequence
from pathlib import Path

from crossgemm.errors import InputError
from crossgemm.suite.shapes.shape import Shape
from crossgemm.suite.shapes.suites import find_suite
from crossgemm.suite.shapes.sweeps import parse_sweep


def select_shapes(
    *,
    suite: str | None,
    shapes: Sequence[str],
    shapes_file: Path | None,
    model: str | None,
    tokens: str | None,
    tp: int,
    ep: int,
    default_suite: str,
) -> tuple[str, list[Shape]]:
    """The suite's id, or "custom" if any shape is the user's own, and the shapes of all sources."""
    if model is None and (tokens is not None or tp != 1 or ep != 1):
        raise InputError("--tokens, --tp and --ep apply to a model; add --model")
    if model is not None or shapes_file is not None:
        raise InputError("--model and --shapes are not implemented")
    own = list(dict.fromkeys(shape for text in shapes for shape in parse_sweep(text)))
    if own and suite is None:
        return "custom", own
    named = find_suite(default_suite if suite is None else suite)
    return "custom" if own else named.id, list(dict.fromkeys([*named.shapes, *own]))
