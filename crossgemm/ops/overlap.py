"""Whether tensors share memory, exactly. Views with gaps may interleave and share none."""

from functools import lru_cache
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np
import torch

MOST_WORK = 100_000  # candidates that NumPy may try; slices of one tensor need a handful


class _Layout(NamedTuple):
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    itemsize: int


def overlaps(first: torch.Tensor, second: torch.Tensor) -> bool:
    return _overlap(_layout(first), _layout(second), second.data_ptr() - first.data_ptr())


def overlaps_itself(tensor: torch.Tensor) -> bool:
    """Two elements first differ in some dimension, and one of them can be moved to 0 in it."""
    shape, strides, itemsize = _layout(tensor)
    for at, (size, stride) in enumerate(zip(shape, strides, strict=True)):
        first, rest = (
            _Layout((n, *shape[at + 1 :]), strides[at:], itemsize) for n in (1, size - 1)
        )
        if tensor.numel() and _overlap(first, rest, stride * itemsize):
            return True
    return False


def _layout(tensor: torch.Tensor) -> _Layout:
    return _Layout(tensor.shape, tensor.stride(), tensor.itemsize)


@lru_cache(maxsize=1024)
def _overlap(first: _Layout, second: _Layout, distance_bytes: int) -> bool:
    """Strides too tangled to decide count as overlapping."""
    try:
        arrays = _unreadable_array(first, 0), _unreadable_array(second, distance_bytes)
        return np.shares_memory(*arrays, max_work=MOST_WORK)  # type: ignore[arg-type]
    except (np.exceptions.TooHardError, OverflowError):
        return True


def _unreadable_array(layout: _Layout, offset_bytes: int) -> np.ndarray:
    """At a made-up address: NumPy needs only its layout."""
    interface = {
        "version": 3,
        "data": (2**62 + offset_bytes, True),
        "typestr": f"|V{layout.itemsize}",
        "shape": tuple(layout.shape),
        "strides": tuple(stride * layout.itemsize for stride in layout.strides),
    }
    return np.asarray(SimpleNamespace(__array_interface__=interface))
