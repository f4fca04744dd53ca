"""PyTorch TunableOp's files of tuned and untuned GEMMs."""

import re
from functools import lru_cache

from crossgemm.errors import InputError
from crossgemm.suite.shapes.files.blas import REMEMBERED_CALLS, column_major_shape
from crossgemm.suite.shapes.shape import Shape

# A cell of its own: TunableOp's verbose log repeats these names, followed by a bracket.
_OPERATOR = re.compile(r"tunableop_([\w:<>]{1,100})_[nt]{2}(?![^\s,;|\"'])")
_SIZE = r"_([0-9]{1,18})"
_PARAMETERS = re.compile(rf"\b([ntc])([ntc]){_SIZE * 3}(?:_b{_SIZE})?(_ld_\w*)?\b")
_TYPE = re.compile(r"float[48]_[a-z0-9]+(?:_x2)?|[^_]+")


def read_line(line: str) -> list[Shape]:
    """The GEMM on a line in lower case."""
    operator = _OPERATOR.search(line)
    if not operator or line.lstrip().startswith("#"):
        return []
    parameters = _PARAMETERS.search(line)
    if not parameters:
        raise InputError("the TunableOp row has no sizes such as tn_4096_16_4096")
    return [_shape(operator[1], *parameters.groups(""))]


@lru_cache(REMEMBERED_CALLS)
def _shape(
    types: str, trans_a: str, trans_b: str, m: str, n: str, k: str, batch: str, rest: str
) -> Shape:
    names = _TYPE.findall(types)
    # A scaled GEMM names the types of A, B and the output; the others have one for all.
    a, b, out = names if len(names) == 3 else [types] * 3
    return column_major_shape(
        (int(m), int(n), int(k)),
        (trans_a != "n", trans_b != "n"),
        (a, b, out),
        int(batch or 1),
        "row" if "_rw_1" in rest else "tensor",
    )
