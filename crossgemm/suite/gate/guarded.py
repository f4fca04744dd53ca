"""Copies of one tensor in a single poisoned allocation, with guard bands between them."""

import torch

from crossgemm.ops.problem import span

POISON_BYTE = 0xFF  # NaN in fp32, fp16, bf16 and e4m3fn
GUARD_BYTES = 1024
BIT_TYPES = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


def bits(tensor: torch.Tensor) -> torch.Tensor:
    """The same memory as integers, which compare exactly and support every operation."""
    return tensor.view(BIT_TYPES[tensor.element_size()])


def poison(tensor: torch.Tensor) -> None:
    bits(tensor).fill_(-1)


def guarded_bytes(like: torch.Tensor) -> int:
    """What one copy takes, guard band included."""
    used = (like.storage_offset() + span(like)) * like.element_size()
    return (used // GUARD_BYTES + 2) * GUARD_BYTES


class GuardedBuffer:
    """`count` tensors with the shape, strides, offset and type of `like`."""

    def __init__(self, like: torch.Tensor, count: int, device: str) -> None:
        size = GUARD_BYTES + count * guarded_bytes(like)
        self._memory = torch.full((size,), POISON_BYTE, dtype=torch.uint8, device=device)
        self._stack = self._memory.view(like.dtype).as_strided(
            (count, *like.shape),
            (guarded_bytes(like) // like.element_size(), *like.stride()),
            GUARD_BYTES // like.element_size() + like.storage_offset(),
        )
        self.copies = self._stack.unbind()

    def load(self, values: torch.Tensor) -> None:
        bits(self._stack).copy_(bits(values))

    def changed_elements(self, values: torch.Tensor) -> int:
        """How many elements of the worst copy no longer equal `values`."""
        if torch.equal(bits(self._stack), bits(values).expand(self._stack.shape)):
            return 0
        return max(int((bits(copy) != bits(values)).sum()) for copy in self.copies)

    def wipe(self) -> int:
        """Poison everything again, and count the bytes that were written outside the copies."""
        poison(self._stack)
        if int(self._memory.min()) == POISON_BYTE:
            return 0
        stray = int((self._memory != POISON_BYTE).sum())
        self._memory.fill_(POISON_BYTE)
        return stray
