"""Spares Triton's interpreter two chores that change no result and take most of its time."""

from dataclasses import replace
from functools import cache
from typing import Any

import triton.language as tl
from triton.runtime import interpreter


@cache
def shorten_interpreter() -> None:
    builder = interpreter.interpreter_builder
    # It redoes each integer operation in 64 bits, for an assertion that only `debug` makes.
    builder.options = replace(builder.options, sanitize_overflow=builder.options.debug)
    _patch_once_a_launch()


def _patch_once_a_launch() -> None:
    """It patches the whole language again at every call of one jitted function by another."""
    patch, launch = interpreter._patch_lang, interpreter.GridExecutor.__call__
    scopes: dict[frozenset[int], Any] = {}

    def patch_once(function: Any) -> Any:
        languages = _languages(function)
        if languages not in scopes:
            scopes[languages] = patch(function)
        return scopes[languages]

    def fresh_launch(self: Any, /, *arguments: Any, **options: Any) -> Any:
        scopes.clear()
        try:
            return launch(self, *arguments, **options)
        finally:
            scopes.clear()  # a launch ends by undoing its patches

    interpreter._patch_lang = patch_once
    interpreter.GridExecutor.__call__ = fresh_launch


@cache
def _languages(function: Any) -> frozenset[int]:
    """Triton patches those of its modules that the function can see."""
    return frozenset({id(tl), id(tl.core)}.intersection(map(id, function.__globals__.values())))
