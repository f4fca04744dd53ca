"""Works through a large tensor in slices, so that temporaries stay small."""

import math
from collections.abc import Callable
from typing import Any

import torch

SLICE_ELEMENTS = 1 << 26

Results = tuple[Any, ...]  # tensors, or None


def by_experts(
    function: Callable[..., Results], first: torch.Tensor, *others: torch.Tensor | None
) -> Results:
    """As in_slices, but a lone matrix is taken whole."""
    return in_slices(function, first, *others) if first.dim() == 3 else function(first, *others)


def in_slices(
    function: Callable[..., Results], first: torch.Tensor, *others: torch.Tensor | None
) -> Results:
    """What `function` would return, given that it treats each leading index on its own."""
    step = max(1, SLICE_ELEMENTS // max(1, math.prod(first.shape[1:])))
    if len(first) <= step or first.is_meta:
        return function(first, *others)
    wholes: list[Any] = []
    for start in range(0, len(first), step):
        some = slice(start, start + step)
        parts = function(*(None if one is None else one[some] for one in (first, *others)))
        wholes = wholes or [
            None if part is None else part.new_empty(len(first), *part.shape[1:]) for part in parts
        ]
        for whole, part in zip(wholes, parts, strict=True):
            if part is not None:
                whole[some] = part
    return tuple(wholes)
