"""Arguments that were prepared for one copy of the operands, laid out again for another."""

from typing import Any

import torch
from torch.utils._pytree import tree_map_only

from crossgemm.suite.workloads.base import Operands, tensors_of


def replica(arguments: Any, prepared_from: Operands, operands: Operands) -> Any:
    """Views of the first operands become views of the second, and other tensors are copied."""
    shifts = {  # the copies of an operand share one allocation
        first.untyped_storage().data_ptr(): other.data_ptr() - first.data_ptr()
        for first, other in zip(tensors_of(prepared_from), tensors_of(operands), strict=True)
    }

    def moved(tensor: torch.Tensor) -> torch.Tensor:
        storage, offset = tensor.untyped_storage(), int(tensor.storage_offset())
        if storage.data_ptr() in shifts:
            offset += shifts[storage.data_ptr()] // tensor.element_size()
        else:
            storage = storage.clone()
        return tensor.new_empty(0).set_(storage, offset, tensor.shape, tensor.stride())

    return tree_map_only(torch.Tensor, moved, arguments)
