"""Portable Triton GEMM kernels, and the suite that verifies and times them.

The names in __all__ are the whole public API. They load on first use, so that reading results
needs neither torch nor Triton.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from crossgemm.errors import InputError, Unsupported
    from crossgemm.ops.checkpoints import from_awq, from_gptq
    from crossgemm.ops.fused import grouped_matmul, swiglu_matmul
    from crossgemm.ops.gated import GatedWeight, pack_swiglu
    from crossgemm.ops.gemm import dequant_matmul, matmul, scaled_matmul
    from crossgemm.ops.mx_swiglu import swiglu_mxfp8, swiglu_mxfp8_backward
    from crossgemm.ops.packed import PackedWeight, pack_weight
    from crossgemm.ops.quantize import quantize, quantize_weight
    from crossgemm.results.frame import load_runs
    from crossgemm.suite.plugins.providers import provider
    from crossgemm.suite.run.api import run

__version__ = "0.2.0"
__all__ = [
    "GatedWeight",
    "InputError",
    "PackedWeight",
    "Unsupported",
    "dequant_matmul",
    "from_awq",
    "from_gptq",
    "grouped_matmul",
    "load_runs",
    "matmul",
    "pack_swiglu",
    "pack_weight",
    "provider",
    "quantize",
    "quantize_weight",
    "run",
    "scaled_matmul",
    "swiglu_matmul",
    "swiglu_mxfp8",
    "swiglu_mxfp8_backward",
]

_HOMES = {
    "GatedWeight": "ops.gated",
    "InputError": "errors",
    "PackedWeight": "ops.packed",
    "Unsupported": "errors",
    "dequant_matmul": "ops.gemm",
    "from_awq": "ops.checkpoints",
    "from_gptq": "ops.checkpoints",
    "grouped_matmul": "ops.fused",
    "load_runs": "results.frame",
    "matmul": "ops.gemm",
    "pack_swiglu": "ops.gated",
    "pack_weight": "ops.packed",
    "provider": "suite.plugins.providers",
    "quantize": "ops.quantize",
    "quantize_weight": "ops.quantize",
    "run": "suite.run.api",
    "scaled_matmul": "ops.gemm",
    "swiglu_matmul": "ops.fused",
    "swiglu_mxfp8": "ops.mx_swiglu",
    "swiglu_mxfp8_backward": "ops.mx_swiglu",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'crossgemm' has no attribute {name!r}")
    globals()[name] = value = getattr(import_module(f"crossgemm.{_HOMES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
