"""The shapes that a name stands for."""

import os
from dataclasses import replace
from pathlib import Path

from crossgemm.errors import InputError
from crossgemm.suite.shapes.files.read import MAX_SHAPES, read_shapes
from crossgemm.suite.shapes.models.builtin import BUILT_IN
from crossgemm.suite.shapes.models.layers import Model
from crossgemm.suite.shapes.models.load import load_model, names_a_model
from crossgemm.suite.shapes.shape import Shape
from crossgemm.suite.shapes.suites import SUITES, check_draw, find_suite
from crossgemm.suite.shapes.sweeps import parse_sizes

DEFAULT_TOKENS = "1,128,4096"  # one for each regime


def shapes_of(
    source: str, tokens: str | None, tp: int, ep: int, draw: int | None = None
) -> list[Shape]:
    """The shapes of a file, a model or a suite, whichever `source` names."""
    check_draw(source, draw)
    if source in SUITES and not os.path.isfile(source):  # noqa: PTH113
        shapes = list(find_suite(source, draw).shapes)
    elif names_a_model(source):
        model, sizes = model_and_tokens(source, tokens)
        return model.shapes(sizes, tp, ep)
    elif os.path.exists(source):  # noqa: PTH110
        shapes = read_shapes(Path(source))
    else:
        raise InputError(
            f"{source!r} is no file, suite ({', '.join(SUITES)})"
            f" or built-in model ({', '.join(BUILT_IN)})"
        )
    if tokens is not None or tp != 1 or ep != 1:
        raise InputError(f"--tokens, --tp and --ep apply to a model, and {source} is none")
    return shapes


def without_repeats(shapes: list[Shape]) -> list[Shape]:
    """Of two that differ only in count the later stays: a file counts calls, and --shape cannot."""

    def identity(shape: Shape) -> Shape:
        if shape.family in ("", "gemm"):  # the user's own covers a suite's
            return replace(shape, count=1, family="", experts=shape.experts * shape.from_file)
        return replace(shape, count=1)

    return list({identity(shape): shape for shape in shapes}.values())


def model_and_tokens(source: str, tokens: str | None) -> tuple[Model, list[int]]:
    sizes = parse_sizes(DEFAULT_TOKENS if tokens is None else tokens, "--tokens")
    model = load_model(source)
    if len(sizes) * len(model.layers) > MAX_SHAPES:
        raise InputError(f"--tokens times {model.name}'s layers is more than {MAX_SHAPES} shapes")
    return model, sizes
