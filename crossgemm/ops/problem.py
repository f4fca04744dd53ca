"""Reads a Problem off real tensors."""

import torch

from crossgemm.specs import Problem, Scaling


def dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def describe_problem(
    a: torch.Tensor,
    b: torch.Tensor,
    out: torch.Tensor,
    scaling: Scaling,
    fast_accum: bool,
    group_size: int = 0,
) -> Problem:
    a_by_k, b_by_k = _runs_along_last(a), _runs_along_last(b.mT)
    return Problem(
        m=a.shape[-2],
        n=b.shape[-1],
        k=a.shape[-1],
        a_dtype=dtype_name(a.dtype),
        b_dtype=dtype_name(b.dtype),
        out_dtype=dtype_name(out.dtype),
        scaling=scaling,
        fast_accum=fast_accum and a.dtype.is_floating_point,
        layout=("k" if a_by_k else "m") + ("k" if b_by_k else "n"),
        aligned=_is_aligned(a if a_by_k else a.mT) and _is_aligned(b.mT if b_by_k else b),
        # A descriptor stores whole 16-byte pieces, and would overrun a row that ends inside one.
        out_aligned=_is_aligned(out) and out.shape[-1] * out.element_size() % 16 == 0,
        wide_offsets=any(span(matrix) >= 2**31 for matrix in (a, b, out)),
        batch=a.shape[0] if a.dim() == 3 else 1,
        group_size=group_size,
    )


def span(tensor: torch.Tensor) -> int:
    """Elements from a tensor's first to just past its last."""
    if tensor.numel() == 0:
        return 0
    return 1 + sum(
        (size - 1) * step for size, step in zip(tensor.shape, tensor.stride(), strict=True)
    )


def overlaps(first: torch.Tensor, second: torch.Tensor) -> bool:
    """Whether they surely share memory. Views with gaps may interleave, and get the doubt."""
    first, second = sorted((first, second), key=torch.Tensor.data_ptr)
    distance = second.data_ptr() - first.data_ptr()
    return distance == 0 or (distance < first.nbytes and span(first) == first.numel())


def _runs_along_last(matrix: torch.Tensor) -> bool:
    return matrix.stride(-1) == 1 or matrix.stride(-2) != 1


def _is_aligned(matrix: torch.Tensor) -> bool:
    *outer, inner = matrix.stride()
    return (
        inner == 1
        and matrix.data_ptr() % 16 == 0
        and all(
            step >= matrix.shape[-1] and step * matrix.element_size() % 16 == 0 for step in outer
        )
    )
