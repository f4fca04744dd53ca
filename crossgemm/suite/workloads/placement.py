"""Where a case's matrices lie in memory."""

import torch

from crossgemm.errors import Unsupported
from crossgemm.specs import Case

# The `view` variant. "sliced": leading columns of a wider buffer, so rows start aligned but may
# end anywhere. "offset": the base is one element off. "strided": no dimension is contiguous.
VIEWS = ("", "sliced", "offset", "strided")


def require_packable(case: Case) -> None:
    if case.layout[1] != "k":
        raise Unsupported("a packed weight is K-contiguous, so the layout must be kk or mk")
    if not case.n or not case.k:
        raise Unsupported("a packed weight cannot be empty")


def matrix_template(
    case: Case, rows: int, columns: int, dtype: torch.dtype, *, column_major: bool, pad: int = 0
) -> torch.Tensor:
    """A meta tensor with the case's batch and view, and `pad` spare elements a line."""
    view = case.options.get("view", "")
    if view not in VIEWS:
        raise Unsupported(f"unknown view {view!r}; choose from {', '.join(VIEWS[1:])}")
    lines, length = (columns, rows) if column_major else (rows, columns)
    step = 2 if view == "strided" else 1
    pitch = (length // 64 + 1) * 64 if view == "sliced" else length * step + pad
    offset = int(view == "offset")
    memory = torch.empty(case.batch * lines * pitch + offset, dtype=dtype, device="meta")
    stack = memory.as_strided((case.batch, lines, length), (lines * pitch, pitch, step), offset)
    matrix = stack if case.batch > 1 else stack[0]
    return matrix.mT if column_major else matrix
