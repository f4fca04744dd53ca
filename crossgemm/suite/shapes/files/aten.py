"""A call of one of torch's matrix products, from its operands' sizes, strides and types."""

import math
from collections.abc import Sequence

from crossgemm.errors import InputError
from crossgemm.suite.shapes.files.dtypes import describe_types, known_dtype
from crossgemm.suite.shapes.shape import Shape

Sizes = tuple[int, ...]

# Where A is among the arguments; B follows it. linear and matmul are absent, as they call these.
FIRST_OPERAND = {
    **dict.fromkeys(("mm", "bmm", "int_mm", "scaled_mm", "scaled_mm_v2", "grouped_mm"), 0),
    **dict.fromkeys(("addmm", "baddbmm", "addmm_activation"), 1),
}


def shape_of(
    op: str, sizes: Sequence[Sizes], strides: Sequence[Sizes], types: Sequence[str]
) -> Shape:
    """Older versions of torch record no strides or types."""
    at = FIRST_OPERAND[op]
    a, b = (*sizes, (), (), ())[at : at + 2]
    if not (2 <= len(a) <= 3 and 2 <= len(b) <= 3) or a[-1] != b[-2] or min(a + b) < 0:
        raise InputError(f"{op} cannot multiply operands of sizes {list(a)} and {list(b)}")
    a_strides, b_strides = (*strides, (), (), ())[at : at + 2]
    layout = "m" if a_strides[-2:-1] == (1,) != a_strides[-1:] else "k"
    layout += "n" if b_strides[-1:] == (1,) != b_strides[-2:-1] else "k"
    a_type, b_type = (*types, "", "", "")[at : at + 2]
    scaling = _scaling(a, sizes[2], types[2:3]) if "scaled" in op and sizes[2:] else "tensor"
    workload, dtype = describe_types(a_type, b_type, "", scaling)
    if op != "grouped_mm":
        batch = math.prod(a[:-2])
        return Shape(a[-2], b[-1], a[-1], batch, layout, workload=workload, dtype=dtype)
    is_routed = (len(a), len(b)) == (2, 3)
    return Shape(
        *(math.prod(a[:-1]), b[-1], a[-1], 1, layout),
        workload="moe-bf16"
        if workload in ("", "matmul-bf16", "matmul-fp16")
        else f"moe-{workload}",
        dtype=dtype,
        experts=b[0] if is_routed else 0,
        unsupported="" if is_routed else "a grouped GEMM whose groups are not rows of A",
    )


def _scaling(a: Sizes, scale: Sizes, scale_type: Sequence[str]) -> str:
    """From the scales of A."""
    if any("e8m0" in name.lower() for name in scale_type):
        return "mx"
    if any(known_dtype(name) == "float8_e4m3fn" for name in scale_type):
        return "nv"
    if not scale or (math.prod(scale) == 1 and len(scale) < 2) or math.prod(scale) == 1 < a[-2]:
        return "tensor"
    return "row" if math.prod(scale) == a[-2] else "block"
