"""The interpreter for a process that imported Triton, and made its kernels, without it."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any
from unittest.mock import patch

import triton
from triton.runtime.interpreter import InterpretedFunction


@contextmanager
def interpreting() -> Iterator[None]:
    interpreted = cache(InterpretedFunction)

    def run(kernel: Any, /, *arguments: Any, **options: Any) -> Any:
        return interpreted(kernel.fn).run(*arguments, **options)

    def call(kernel: Any, /, *arguments: Any, **options: Any) -> Any:
        return interpreted(kernel.fn)(*arguments, **options)

    with triton.knobs.runtime.scope(), patch.multiple(triton.JITFunction, run=run, __call__=call):
        triton.knobs.runtime.interpret = True
        yield
