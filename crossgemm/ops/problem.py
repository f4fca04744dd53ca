"""What a Problem needs to know about real tensors."""

import torch


def dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def span(tensor: torch.Tensor) -> int:
    """Elements from a tensor's first to just past its last."""
    if tensor.numel() == 0:
        return 0
    return 1 + sum(
        (size - 1) * step for size, step in zip(tensor.shape, tensor.stride(), strict=True)
    )


def runs_along_last(matrix: torch.Tensor) -> bool:
    return matrix.stride(-1) == 1 or matrix.stride(-2) != 1


def is_aligned(matrix: torch.Tensor) -> bool:
    *outer, inner = matrix.stride()
    return (
        inner == 1
        and matrix.data_ptr() % 16 == 0
        and all(
            step >= matrix.shape[-1] and step * matrix.element_size() % 16 == 0 for step in outer
        )
    )
