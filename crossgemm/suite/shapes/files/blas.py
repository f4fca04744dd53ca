"""A BLAS call in torch's terms."""

from crossgemm.errors import InputError
from crossgemm.suite.shapes.files.dtypes import describe_types
from crossgemm.suite.shapes.shape import Shape
from crossgemm.suite.shapes.text import quote

# Parsed calls that each reader remembers. A log repeats a few thousand at most.
REMEMBERED_CALLS = 2**15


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


def is_transposed(operation: str, what: str) -> bool:
    letter = operation.lower().removeprefix("op_")
    if letter not in ("n", "t", "c"):
        raise InputError(f"{what} must be N, T or C, not {quote(operation)}")
    return letter != "n"
