"""A launch that can be repeated on other tensors of the same signature."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch.autograd.graph import increment_version
from triton.runtime import driver

from crossgemm.backends.base import Backend
from crossgemm.kernels.launch import Launch
from crossgemm.ops.counters import counters_of
from crossgemm.ops.overlap import overlaps
from crossgemm.ops.problem import span


class Plan:
    """Holds none of the tensors that it was made from."""

    def __init__(
        self, launch: Launch, backend: Backend, given: Sequence[Any], outputs: dict[int, Any]
    ) -> None:
        """`given` has the caller's tensor or None in each slot, and `outputs` is by slot."""
        self._launch, self._backend = launch.launcher.launch, backend
        self._device = launch.tensors[0].device
        self._device_index = None
        if not backend.interpreted:
            self._current_device = driver.active.get_current_device
            self._current_stream = driver.active.get_current_stream
            self._device_index = self._current_device()
            self._has_other_devices = backend.runtime.device_count() > 1
        self._outputs, self._gives_tuple = list(outputs), isinstance(launch.out, tuple)
        self._allocators = [
            (slot, _allocator(one.shape, one.stride(), one.dtype, self._device))
            for slot, one in outputs.items()
            if given[slot] is None
        ]
        self._counters = counters_of(backend, self._device)
        self._workspace = [
            (size, None if is_counters else _allocator([size], [1], dtype, self._device))
            for size, dtype, is_counters in launch.launcher.workspace
        ]
        self._overwritten = [slot for slot in outputs if given[slot] is not None]
        # Two tensors can overlap only if the distance between their starts is within these bounds.
        self._apart = [
            (written, other, -_span_bytes(tensor), _span_bytes(given[written]))
            for written in self._overwritten
            for other, tensor in enumerate(given)
            if other != written and tensor is not None
        ]

    def run(self, tensors: list[Any], addresses: list[int]) -> Any:
        """The op's result, or None if the checks must see this call. Fills both lists."""
        for written, other, below, above in self._apart:
            is_near = below < addresses[other] - addresses[written] < above
            if is_near and overlaps(tensors[written], tensors[other]):
                return None
        stream = None
        if self._device_index is not None:
            if self._has_other_devices and self._current_device() != self._device_index:
                with self._backend.runtime.device(self._device):
                    return self.run(tensors, addresses)
            stream = self._current_stream(self._device_index)
        elif any(one is not None and one.device != self._device for one in tensors):
            return None  # a signature does not tell the CPU from the meta device
        for slot, allocate in self._allocators:
            tensors[slot] = tensor = allocate()
            addresses[slot] = tensor.data_ptr()
        for size, scratch in self._workspace:
            tensors.append(tensor := scratch() if scratch else self._counters.zeroed(size, stream))
            addresses.append(tensor.data_ptr())
        self._launch(tensors, addresses, stream)
        for slot in self._overwritten:  # so that autograd knows if it had saved the old values
            increment_version(tensors[slot])
        if self._gives_tuple:
            return tuple([tensors[slot] for slot in self._outputs])
        return tensors[self._outputs[0]]


def can_plan(launch: Launch, given: Sequence[Any]) -> bool:
    """Not if an input was copied, to resolve its sign or close its gaps: that must be redone."""
    pairs = zip(given, launch.addresses, strict=False)
    return all(one is None or one.data_ptr() == address for one, address in pairs)


def _span_bytes(tensor: torch.Tensor) -> int:
    return span(tensor) * tensor.itemsize


def _allocator(
    shape: Sequence[int], strides: Sequence[int], dtype: torch.dtype, device: torch.device
) -> Callable[[], torch.Tensor]:
    return partial(torch.empty_strided, tuple(shape), tuple(strides), dtype=dtype, device=device)
