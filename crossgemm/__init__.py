"""Portable Triton GEMM kernels, and the suite that verifies and times them.

The names in __all__ are the whole public API. They load on first use, so that reading results
needs neither torch nor Triton.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from crossgemm.errors import InputError, Unsupported
    from crossgemm.ops.gemm import matmul, scaled_matmul
    from crossgemm.results.frame import load_runs
    from crossgemm.suite.api import run
    from crossgemm.suite.plugins import provider

__version__ = "0.1.0"
__all__ = ["InputError", "Unsupported", "load_runs", "matmul", "provider", "run", "scaled_matmul"]

_HOMES = {
    "InputError": "errors",
    "Unsupported": "errors",
    "load_runs": "results.frame",
    "matmul": "ops.gemm",
    "provider": "suite.plugins",
    "run": "suite.api",
    "scaled_matmul": "ops.gemm",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'crossgemm' has no attribute {name!r}")
    globals()[name] = value = getattr(import_module(f"crossgemm.{_HOMES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
