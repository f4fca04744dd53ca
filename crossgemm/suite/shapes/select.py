"""The shapes that a command's options ask for."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from crossgemm.errors import InputError
from crossgemm.suite.shapes.files.read import MAX_SHAPES, read_shapes
from crossgemm.suite.shapes.models.builtin import BUILT_IN
from crossgemm.suite.shapes.models.layers import Model
from crossgemm.suite.shapes.models.load import is_model_file, load_model, names_a_model
from crossgemm.suite.shapes.shape import Shape, for_family
from crossgemm.suite.shapes.suites import SUITES, check_draw, find_suite
from crossgemm.suite.shapes.sweeps import parse_sizes, parse_sweep

DEFAULT_TOKENS = "1,128,4096"  # one for each regime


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
    layout: str = "kk",
    batch: int = 1,
    experts: int | None = None,
    draw: int | None = None,
    fused_layers: bool = False,
) -> tuple[str, list[Shape]]:
    """The suite's id, or "custom" if any shape is the user's own, and the shapes of all sources.

    With `fused_layers` a model also gives the shapes of the fused families.
    """
    check_draw(suite, draw)
    if model is None and (tokens is not None or tp != 1 or ep != 1):
        raise InputError("--tokens, --tp and --ep apply to a model; add --model")
    own = [
        replace(shape, layout=layout, batch=batch) for text in shapes for shape in parse_sweep(text)
    ]
    if shapes_file is not None:
        if is_model_file(shapes_file):
            raise InputError(
                f"--shapes reads tables, logs and traces; give {shapes_file} to --model"
            )
        own += read_shapes(shapes_file)
    if experts is not None:
        own = [replace(shape, experts=experts, from_file=False) for shape in own]
    if model is not None:
        loaded, sizes = model_and_tokens(model, tokens)
        own += for_family("gemm", loaded.shapes(sizes, tp, ep))
        own += loaded.fused_shapes(sizes, tp, ep) if fused_layers else []
    if own and suite is None:
        return "custom", _without_repeats(own)
    named = find_suite(default_suite if suite is None else suite, draw)
    return "custom" if own else named.id, _without_repeats([*named.every_shape, *own])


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


def _without_repeats(shapes: list[Shape]) -> list[Shape]:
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
