"""What a plugin can declare that it needs of a case."""

from collections.abc import Callable, Sequence

import torch

from crossgemm.errors import Unsupported
from crossgemm.ops.problem import span
from crossgemm.specs import Case
from crossgemm.suite.workloads.base import Operands, Output, tensors_of

Need = Callable[[Case, list[torch.Tensor]], bool]  # of the operands' tensors, then the output's


def _is_dense(tensor: torch.Tensor) -> bool:
    return tensor.is_contiguous() or (tensor.dim() > 1 and tensor.mT.is_contiguous())


def _is_aligned(tensor: torch.Tensor) -> bool:
    steps = [stride for stride in tensor.stride() if stride != 1]
    return all(one * tensor.itemsize % 16 == 0 for one in (*steps, int(tensor.storage_offset())))


NEEDS: dict[str, tuple[str, Need]] = {
    "2d": ("2-D operands", lambda case, tensors: tensors[0].dim() == 2 and case.batch == 1),
    "contiguous": (
        "a row-major A, and no gaps in any operand",
        lambda case, tensors: tensors[0].is_contiguous() and all(map(_is_dense, tensors)),
    ),
    "aligned": (
        "rows that start on 16 bytes",
        lambda case, tensors: all(_is_aligned(one) for one in tensors if min(one.shape or [1]) > 1),
    ),
    "nonempty": ("no empty operand", lambda case, tensors: all(one.numel() for one in tensors)),
    "int32-offsets": (
        "offsets that fit 32 bits",
        lambda case, tensors: all(span(one) <= 2**31 for one in tensors),
    ),
}


def require(needs: Sequence[str], case: Case, templates: tuple[Operands, Output]) -> None:
    for words, holds in (NEEDS[name] for name in needs):
        if not holds(case, tensors_of(templates)):
            raise Unsupported(f"it needs {words}")
