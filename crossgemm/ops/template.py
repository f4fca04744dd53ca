"""A kernel's arguments with holes where the tensors were."""

from collections.abc import Callable, Sequence
from typing import Any

import torch


class Template:
    """`place` numbers each tensor. Tuples may nest, and hold Triton's or Gluon's descriptors."""

    def __init__(self, arguments: Sequence[Any], place: Callable[[torch.Tensor], int]) -> None:
        self._constants = list(arguments)
        self._pointers: list[tuple[int, int]] = []
        self._descriptors: list[tuple[int, int, type, dict[str, Any]]] = []
        self._tuples: list[tuple[int, Any, Template]] = []
        for position, one in enumerate(arguments):
            if one is None or type(one) is int:
                continue
            if isinstance(one, torch.Tensor):
                self._pointers.append((position, place(one)))
            elif isinstance(getattr(one, "base", None), torch.Tensor):
                fields = vars(one) | {"base": None}
                self._descriptors.append((position, place(one.base), type(one), fields))
            elif isinstance(one, tuple) and (inner := Template(one, place)).has_holes:
                self._tuples.append((position, getattr(one, "_make", tuple), inner))
            else:
                continue
            self._constants[position] = None

    @property
    def has_holes(self) -> bool:
        return bool(self._pointers or self._descriptors or self._tuples)

    def fill(self, pointers: Sequence[Any], bases: Sequence[torch.Tensor]) -> list[Any]:
        """Both are indexed by place. The result is new, so threads can share a template."""
        arguments = self._constants.copy()
        for position, place in self._pointers:
            arguments[position] = pointers[place]
        for position, place, kind, fields in self._descriptors:
            descriptor: Any = object.__new__(kind)  # its constructor's checks have passed once
            descriptor.__dict__ = fields.copy()
            descriptor.base = bases[place]
            arguments[position] = descriptor
        for position, make, inner in self._tuples:
            arguments[position] = make(inner.fill(pointers, bases))
        return arguments
