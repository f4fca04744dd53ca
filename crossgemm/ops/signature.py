"""Everything about a call's arguments that the checks and the compiled kernel depend on."""

from collections.abc import Sequence
from typing import Any

import torch

_PLAIN = (torch.Tensor, torch.nn.Parameter)

# What the caller gave for each of the launcher's slots, unchecked, and all else that matters.
Slots = tuple[list[Any], list[Any]]


def sign(tensors: Sequence[Any], key: list[Any]) -> list[int] | None:
    """Extends the key and gives the addresses, or None if no plan can serve these tensors.

    Raises RuntimeError for a tensor with no strides or no address, such as a sparse one.
    """
    addresses = [0] * len(tensors)
    for slot, one in enumerate(tensors):
        if one is not None:
            if type(one) not in _PLAIN or (one.requires_grad and torch.is_grad_enabled()):
                return None
            addresses[slot] = address = one.data_ptr()
            # The device's index is cheaper than the device, and a process has one kind of GPU.
            key += (
                slot, one.shape, one.stride(), one.dtype,
                one.get_device(), address & 15, one.is_neg(),
            )  # fmt: skip
    return addresses
