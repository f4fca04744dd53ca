"""Everything about a call's arguments that the checks and the compiled kernel depend on."""

from collections.abc import Sequence
from typing import Any

import torch

Tensor, Parameter = torch.Tensor, torch.nn.Parameter

# What the caller gave for each of the launcher's slots, unchecked, and all else that matters.
Slots = tuple[list[Any], list[Any]]


def sign(tensors: Sequence[Any], key: list[Any]) -> list[int] | None:
    """Extends the key and gives the addresses, or None if no plan can serve these tensors.

    Raises RuntimeError for a tensor with no strides or no address, such as a sparse one.
    """
    addresses = []
    for one in tensors:
        if one is None:
            key.append(None)
            addresses.append(0)
        elif type(one) is Tensor or type(one) is Parameter:
            if one.requires_grad and torch.is_grad_enabled():
                return None
            address = one.data_ptr()
            key += (one.shape, one.stride(), one.dtype, one.device, address & 15, one.is_neg())
            addresses.append(address)
        else:
            return None
    return addresses
