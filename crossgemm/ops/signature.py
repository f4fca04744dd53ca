"""Everything about a call's arguments that the checks and Triton's specialisation depend on."""

from collections.abc import Iterable
from typing import Any

import torch

from crossgemm.ops.gated import GatedWeight
from crossgemm.ops.packed import PackedWeight

Tensor, Parameter = torch.Tensor, torch.nn.Parameter
NEVER_EQUAL_ACROSS_TYPES = frozenset((bool, str, torch.dtype))


def sign(
    arguments: Iterable[Any], key: list[Any], tensors: list[torch.Tensor], addresses: list[int]
) -> bool:
    """Extends the three lists. False if an argument is of a class that no plan can stand for.

    Raises RuntimeError for a tensor with no strides or no address, such as a sparse one.
    """
    for one in arguments:
        kind = type(one)
        if kind is Tensor or kind is Parameter:
            address = one.data_ptr()
            key += (one.shape, one.stride(), one.dtype, one.device, address & 15, one.is_neg())
            tensors.append(one)
            addresses.append(address)
        elif one is None or kind in NEVER_EQUAL_ACROSS_TYPES:
            key.append(one)
        elif kind is int:
            key += (kind, one)
        else:
            if kind is PackedWeight:
                key += (kind, one.format, one.shape, one.group_size)
                one = (one._words, one._scales, one._zeros)
            elif kind is GatedWeight:
                key += (kind, one.format, one.shape, one.interleave)
                one = (one._rows, one._scales)
            elif kind is tuple or kind is list:
                key += (kind, len(one))
            else:
                return False
            if not sign(one, key, tensors, addresses):
                return False
    return True
