"""A BLAS call in torch's terms."""

import re
import warnings

from crossgemm.errors import InputError
from crossgemm.suite.shapes.files.dtypes import describe_types
from crossgemm.suite.shapes.shape import Shape
from crossgemm.suite.shapes.text import quote

# Parsed calls that each reader remembers. A log repeats a few thousand at most.
REMEMBERED_CALLS = 2**15
# hipBLASLt's scale modes. None of them is fp8-block's.
_SCALE_MODES = {
    **dict.fromkeys(("", "0", "1", "s"), "tensor"),
    **dict.fromkeys(("2", "v"), "row"),
    **dict.fromkeys(("3", "1001"), "mx"),
    "6": "nv",
    **{"4": "e8m0x16", "5": "e4m3x32", "7": "e5m3x32", "8": "e5m3x16"},
}
_GEMM = re.compile(r"matmul|(rocblas_)?[hsdcz]?gemm(_strided)?(_batched)?(_ex3?)?(_64)?")


def column_major_shape(
    sizes: tuple[int, int, int],
    transposed: tuple[bool, bool],
    types: tuple[str, str, str],
    batch: int = 1,
    scaling: str = "tensor",
) -> Shape:
    """From BLAS's m, n and k, whether it transposes A and B, and the types of A, B and D.

    torch's row-major A @ B is BLAS's column-major Bᵀ Aᵀ, so the operands change places.
    """
    n, m, k = sizes
    workload, dtype = describe_types(types[1], types[0], types[2], scaling)
    layout = ("m" if transposed[1] else "k") + ("k" if transposed[0] else "n")
    return Shape(m, n, k, batch, layout, workload=workload, dtype=dtype)


def rocm_scaling(*modes: str) -> str:
    scalings = (_SCALE_MODES.get(mode, f"mode{mode}") for mode in modes)
    return next((scaling for scaling in scalings if scaling != "tensor"), "tensor")


def is_gemm(function: str) -> bool:
    if not (found := _GEMM.fullmatch(function)):
        warnings.warn(f"skipping calls to {quote(function)}, which is no GEMM", stacklevel=1)
    return bool(found)


def is_transposed(operation: str, what: str) -> bool:
    letter = operation.lower().removeprefix("op_")
    if letter not in ("n", "t", "c"):
        raise InputError(f"{what} must be N, T or C, not {quote(operation)}")
    return letter != "n"
