"""A launch that can be repeated on other tensors of the same signature."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import torch
from triton import knobs
from triton.runtime import driver

from crossgemm.backends.base import Backend
from crossgemm.kernels.launch import Launch
from crossgemm.ops.counters import counters_of
from crossgemm.ops.problem import reach, span
from crossgemm.ops.template import Template


class Unplannable(Exception):
    """The launch needs more than new addresses and empty buffers."""


class Plan:
    """Holds none of the tensors that it was made from.

    A call's tensors are numbered by place: the caller's, then the buffers to allocate, then the
    counters, then any views of these. Make a plan after its launch, with its device current.
    """

    def __init__(
        self,
        launch: Launch,
        backend: Backend,
        given: list[torch.Tensor],
        read: Iterable[torch.Tensor],
        counters: list[tuple[int, torch.Tensor]],
    ) -> None:
        """`counters` has each count that the launch asked for, and what it got."""
        # A copy, made to resolve a sign or to close gaps, would have to be made again.
        copied = any(_locate(one, given) is None for one in read)
        if launch.needs_scratch or copied or any(one.is_neg() for one in given):
            raise Unplannable
        self._gives_tuple = isinstance(launch.out, tuple)
        results = launch.out if self._gives_tuple else (launch.out,)
        buffers = [one for one in results if all(one is not other for other in given)]
        zeroed = [tensor for _, tensor in counters]

        def find_scratch(tensor: torch.Tensor) -> int:
            if _locate(tensor, [*given, *buffers, *zeroed]) is None:
                if not counters or tensor.dim() != 1:  # so it is not split-K's partial sums
                    raise Unplannable
                buffers.append(tensor)
            return 0

        Template(launch.arguments, find_scratch)
        known = [*given, *buffers, *zeroed]
        self._views: list[tuple[int, int, torch.dtype, torch.Size, tuple[int, ...]]] = []

        def place(tensor: torch.Tensor) -> int:
            source, offset = _locate(tensor, known) or (0, 0)
            if not offset and not backend.interpreted:  # a compiled kernel needs only the address
                return source
            self._views.append((source, offset, tensor.dtype, tensor.shape, tensor.stride()))
            return len(known) + len(self._views) - 1

        self._template = Template(launch.arguments, place)
        self._results = [[id(one) for one in known].index(id(result)) for result in results]
        self._allocators = [_allocator(one) for one in buffers]
        self._counts = [count for count, _ in counters]
        self._device = results[0].device
        self._counters = counters_of(backend, self._device)
        self._apart = [
            (written, other, -reach(given[other]), reach(given[written]))
            for written in self._results
            if written < len(given)
            for other in range(len(given))
            if other != written
        ]
        self._backend, self._programs = backend, launch.programs
        if backend.interpreted:
            self._interpret = partial(launch.kernel[(launch.programs,)], **launch.options)
            self._compiled = None
        else:
            self._compiled = launch.compile()
            self._launcher = self._compiled.run
            self._device_index = driver.active.get_current_device()
            self._constexprs = [
                launch.options.get(one.name, one.default)
                for one in launch.kernel.params[len(launch.arguments) :]
            ]

    def run(self, tensors: list[torch.Tensor], addresses: list[int]) -> Any:
        """The op's result, or None if an output overlaps another tensor. Extends both lists."""
        for written, other, below, above in self._apart:
            if below < addresses[other] - addresses[written] < above:
                return None
        compiled, stream = self._compiled, None
        if compiled is not None:
            active = driver.active
            if active.get_current_device() != self._device_index:
                with self._backend.runtime.device(self._device):
                    return self.run(tensors, addresses)
            stream = active.get_current_stream(self._device_index)
        for allocate in self._allocators:
            tensors.append(tensor := allocate())
            addresses.append(tensor.data_ptr())
        for count in self._counts:
            tensors.append(tensor := self._counters.zeroed(count, stream))
            addresses.append(tensor.data_ptr())
        for source, *layout in self._views:
            tensors.append(tensor := _view(tensors[source], *layout))
            addresses.append(tensor.data_ptr())

        if compiled is None:
            self._interpret(*self._template.fill(tensors, tensors))
        else:
            arguments = self._template.fill(addresses, tensors) + self._constexprs
            enter, leave = knobs.runtime.launch_enter_hook, knobs.runtime.launch_exit_hook
            if getattr(enter, "calls", enter) or getattr(leave, "calls", leave):
                compiled[self._programs, 1, 1](*arguments, stream=stream)
            else:  # calling empty chains of hooks, and describing the launch to them, takes time
                function, metadata = compiled.function, compiled.packed_metadata
                self._launcher(
                    self._programs, 1, 1, stream, function, metadata, None, None, None, *arguments
                )
        if self._gives_tuple:
            return tuple([tensors[place] for place in self._results])
        return tensors[self._results[0]]


def _locate(view: torch.Tensor, tensors: list[torch.Tensor]) -> tuple[int, int] | None:
    """The place of the tensor that it is a view of, and how many bytes into that it starts."""
    address = view.data_ptr()
    offsets = [address - one.data_ptr() for one in tensors]
    if 0 in offsets:  # the signature says which tensors start together, so any of them serves
        return offsets.index(0), 0
    inside = [
        (place, offset)
        for place, (offset, one) in enumerate(zip(offsets, tensors, strict=True))
        if 0 < offset < span(one) * one.itemsize
    ]
    if len(inside) > 1:
        raise Unplannable
    return inside[0] if inside else None


def _allocator(like: torch.Tensor) -> Callable[[], torch.Tensor]:
    shape, strides = tuple(like.shape), like.stride()
    return partial(torch.empty_strided, shape, strides, dtype=like.dtype, device=like.device)


def _view(source: torch.Tensor, *layout: Any) -> torch.Tensor:
    offset, dtype, shape, strides = layout
    start = (int(source.storage_offset()) * source.itemsize + offset) // dtype.itemsize
    return source.new_empty(0, dtype=dtype).set_(source.untyped_storage(), start, shape, strides)
