"""The matmul lines of a cuBLASLt log (CUBLASLT_LOG_LEVEL=2 and above), and of hipBLASLt's."""

import re
from dataclasses import replace
from functools import lru_cache

from crossgemm.errors import InputError
from crossgemm.suite.shapes.files.blas import REMEMBERED_CALLS, column_major_shape, is_transposed
from crossgemm.suite.shapes.files.sizes import plain_size
from crossgemm.suite.shapes.shape import Shape

# Calls that came through plain cuBLAS carry their types in the name, as cublasLtHSHMatmul does.
_CALL = re.compile(r"\[trace\]\s*\[(?:cublaslt\w{0,8}|rocblaslt_)matmul\]")
_ADDRESS = re.compile(r"=0x[0-9a-f]+")
_DESCRIPTORS = ("adesc=[", "bdesc=[", "ddesc=[", "computedesc=[")
_SCALING = {
    "scalar_32f": "tensor",
    "outer_vec_32f": "row",
    "vec128_32f": "block",
    "blk128x128_32f": "block",
    "vec32_ue8m0": "mx",
    "vec16_ue4m3": "nv",
}


def read_line(line: str) -> list[Shape]:
    """The calls on a line in lower case. Processes that share a log may put two on one."""
    if "[trace]" not in line:
        return []
    return [_read_call(text) for text in _CALL.split(line)[1:]]


def _read_call(text: str) -> Shape:
    descriptors = []
    for opening in _DESCRIPTORS:
        start = text.find(opening)
        end = text.find("]", start)
        if start < 0 or end < 0:
            raise InputError(f"the call has no complete {opening}...]; was it cut short?")
        descriptors.append(text[start + len(opening) : end])
    a, b, d, compute = descriptors
    return _shape(a, b, d, _ADDRESS.sub("=", compute))


@lru_cache(REMEMBERED_CALLS)
def _shape(*descriptors: str) -> Shape:
    a, b, d, compute = (dict(re.findall(r"\b(\w+)=(\S+)", text)) for text in descriptors)
    a_transposed, b_transposed = (
        is_transposed(compute.get(key, "n"), key) for key in ("transa", "transb")
    )
    m, k = _extent(a, "Adesc", a_transposed)
    b_k, n = _extent(b, "Bdesc", b_transposed)
    d_m, d_n = _extent(d, "Ddesc", False)
    if (d_m, d_n, b_k) != (m, n, k):
        raise InputError(f"the sizes disagree: {m}x{k} times {b_k}x{n} is not {d_m}x{d_n}")

    a_type, b_type, d_type = (matrix.get("type", "") for matrix in (a, b, d))
    if a_type == b_type == "r_32f" and "tf32" in compute.get("computetype", ""):
        a_type = b_type = "tf32"
    # A row-major matrix is a column-major one, transposed.
    a_transposed ^= a.get("order") == "order_row"
    b_transposed ^= b.get("order") == "order_row"
    if d.get("order") == "order_row":
        m, n, a_type, b_type = n, m, b_type, a_type
        a_transposed, b_transposed = not b_transposed, not a_transposed

    modes = [compute.get(key, "scalar_32f") for key in ("ascalemode", "bscalemode")]
    mode = next((mode for mode in modes if mode != "scalar_32f"), "scalar_32f")
    shape = column_major_shape(
        (m, n, k),
        (a_transposed, b_transposed),
        (a_type, b_type, d_type),
        plain_size(d.get("batchcount", d.get("batch_count", "1")), "batchCount"),
        _SCALING.get(mode, mode),
    )
    for matrix in (a, b, d):
        if matrix.get("order", "order_col") not in ("order_col", "order_row"):
            return replace(shape, unsupported=f"tiled storage ({matrix['order'].upper()})")
    return shape


def _extent(matrix: dict[str, str], name: str, transposed: bool) -> tuple[int, int]:
    rows, cols = (plain_size(matrix.get(key, ""), f"{name}'s {key}") for key in ("rows", "cols"))
    return (cols, rows) if transposed else (rows, cols)
