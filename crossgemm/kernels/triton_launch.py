"""What the launchers of Triton kernels share."""

import contextvars
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
import triton
import triton.language as tl
from triton import knobs

from crossgemm.kernels.launch import Launcher, View
from crossgemm.specs import KernelConfig, Problem

_new: Any = object.__new__
_new_tuple: Any = tuple.__new__


class TritonLauncher(Launcher):
    """Calls the compiled kernel directly, since Triton's JIT would examine every argument again."""

    def __init__(self, views: Any, problem: Problem, config: KernelConfig, cores: int) -> None:
        super().__init__(views, problem, config, cores)
        self._byte_slots = [one.slot for one in views if one and one.dtype == torch.uint8]

    def declare(
        self,
        kernel: Any,
        programs: int,
        arguments: tuple[Any, ...],
        options: dict[str, Any],
        config: KernelConfig,
    ) -> None:
        """A View among the arguments stands for its slot's pointer, or as a descriptor's base.

        `options` are the kernel's constexprs, and any compiler options that the config lacks.
        """
        self.kernel, self.programs, self.arguments = kernel, programs, arguments
        self.options = {
            "num_warps": config.num_warps,
            "enable_fp_fusion": True,  # Triton 3.9 warns that its default will change
            **({"launch_pdl": True} if config.dependent_launch else {}),
            **dict(config.compiler_options),
            **options,
        }
        constexprs = [self.options[name] for name in kernel.arg_names[len(arguments) :]]
        self._template = _Template([*arguments, *constexprs])
        self._allocates = config.addressing == "device_descriptors"
        self._compiled: Any = None

    def compile(self) -> Any:
        return self.kernel.warmup(*self.arguments, grid=(self.programs,), **self.options)

    def launch(self, tensors: Sequence[Any], addresses: Sequence[int], stream: Any) -> None:
        if stream is None:
            return self._interpret(tensors)
        if (compiled := self._compiled) is None:
            compiled = self.compile()
            self._call = compiled.run  # loads the kernel, or raises if it does not fit the chip
            self._compiled = compiled
        # Calling empty chains of hooks, and describing the launch to them, would take time.
        call, kernel, about = self._call, compiled.function, compiled.packed_metadata
        leading: tuple[Any, ...] = (self.programs, 1, 1, stream, kernel, about, None, None, None)
        enter, leave = knobs.runtime.launch_enter_hook, knobs.runtime.launch_exit_hook
        if getattr(enter, "calls", enter) or getattr(leave, "calls", leave):
            call, leading = partial(compiled[self.programs, 1, 1], stream=stream), ()
        if self._allocates:  # in a copy of the context, which keeps the user's allocator
            context, empty = contextvars.copy_context(), tensors[0].new_empty
            context.run(triton.set_allocator, lambda size, *_: empty(size, dtype=torch.int8))
            call = partial(context.run, call)
        return call(*leading, *self._template.fill(addresses, tensors))

    def _interpret(self, tensors: Sequence[Any]) -> None:
        # The interpreter takes each pointer's type from its tensor, and knows no E8M0.
        typed = [
            one.view(torch.uint8) if one is not None and one.dtype == torch.float8_e8m0fnu else one
            for one in tensors
        ]
        for slot in self._byte_slots:  # a plan passes FP4 pairs and their scales as they came
            typed[slot] = typed[slot].view(torch.uint8)
        arguments = self._template.fill(typed, typed)[: len(self.arguments)]
        self.kernel[(self.programs,)](*arguments, **self.options)


def constant(fields: Any) -> Any:
    """A named tuple whose fields a kernel can branch on."""
    return type(fields)(
        *(tl.constexpr(constant(one) if isinstance(one, tuple) else one) for one in fields)
    )


class _Template:
    """Arguments with holes where the Views were. Tuples may nest, and hold descriptors."""

    def __init__(self, arguments: Sequence[Any]) -> None:
        self._constants = list(arguments)
        self._pointers: list[tuple[int, int]] = []
        self._descriptors: list[tuple[int, int, type, dict[str, Any]]] = []
        self._tuples: list[tuple[int, Any, _Template]] = []
        for position, one in enumerate(arguments):
            if isinstance(one, View):
                self._pointers.append((position, one.slot))
            elif isinstance(getattr(one, "base", None), View):
                self._descriptors.append((position, one.base.slot, type(one), vars(one)))
            elif isinstance(one, tuple) and (inner := _Template(one)).has_holes:
                self._tuples.append((position, type(one), inner))

    @property
    def has_holes(self) -> bool:
        return bool(self._pointers or self._descriptors or self._tuples)

    def fill(self, pointers: Sequence[Any], bases: Sequence[Any]) -> list[Any]:
        """Both are indexed by slot."""
        arguments = self._constants.copy()
        for position, slot in self._pointers:
            arguments[position] = pointers[slot]
        for position, slot, kind, fields in self._descriptors:
            arguments[position] = descriptor = _new(kind)  # its constructor's checks passed once
            descriptor.__dict__ = {**fields, "base": bases[slot]}
        for position, kind, inner in self._tuples:
            arguments[position] = _new_tuple(kind, inner.fill(pointers, bases))
        return arguments
