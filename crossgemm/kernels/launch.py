"""The one way to launch a kernel, for the ops, the tuner, the suite and the offline compiler.

A launcher does the host's work once, from the tensors' layouts alone. Each launch then gives it
only the tensors and their addresses, as lists. A tensor's place in them is its slot: first the
op's own, in the order of `Tensors`, and then the workspace, in the order it was declared.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple, Protocol, Self

import torch
from triton import knobs
from triton.runtime import driver

from crossgemm.errors import Unsupported
from crossgemm.specs import EpilogueStep, KernelConfig, Problem


class Tensors(NamedTuple):
    """The slots of out = a @ b, each with a tensor, a View, an address or None.

    Scales that vary along K are [M, groups] and [groups, N], or fewer where blocks share them.
    """

    a: Any
    b: Any
    out: Any
    scale_a: Any = None
    scale_b: Any = None
    zeros: Any = None  # of packed weights, laid out as their scales
    out_scales: Any = None  # of an FP8 result
    offsets: Any = None  # where each expert's rows end, if b is [E,K,N]
    index: Any = None  # the row of a for each row of out
    tensor_scale_a: Any = None  # NVFP4's second level
    tensor_scale_b: Any = None  # a packed weight repeats it for each column, as [1, N]


@dataclass(frozen=True)
class View:
    """The layout of the tensor in a slot, with no memory. Triton can compile for one."""

    slot: int
    dtype: torch.dtype
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    misalignment: int = 0  # the address modulo 16

    @classmethod
    def of(cls, slot: int, tensor: torch.Tensor) -> Self:
        return cls(slot, tensor.dtype, tuple(tensor.shape), tensor.stride(), tensor.data_ptr() % 16)

    @property
    def mT(self) -> Self:
        shape, strides = ((*one[:-2], one[-1], one[-2]) for one in (self.shape, self.strides))
        return replace(self, shape=shape, strides=strides)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize

    def data_ptr(self) -> int:
        """Triton asks this only to learn the alignment."""
        return self.misalignment

    def ptr_range(self) -> int:
        """Bytes from the first element to past the last. AMD's buffer loads need under 2 GiB."""
        steps = zip(self.shape, self.strides, strict=True)
        return (1 + sum((size - 1) * stride for size, stride in steps)) * self.itemsize


class Buffer(NamedTuple):
    """A piece of workspace."""

    elements: int
    dtype: torch.dtype
    is_counters: bool  # they are zero at each launch, and the kernel must leave them so


class Compiled(Protocol):
    """What `crossgemm compile` reads of a kernel. Triton's compiled kernels have this form."""

    @property
    def name(self) -> str: ...

    @property
    def hash(self) -> str: ...

    @property
    def asm(self) -> Any:
        """Text or bytes by stage: "ptx" and "cubin", or "amdgcn"."""

    @property
    def metadata(self) -> Any:
        """With `num_warps`, and `shared` in bytes."""


class Launcher(ABC):
    """A kernel, set up for one problem, config and layout. It holds no tensor.

    Threads share a launcher, so a launch must not change it.
    """

    epilogues: ClassVar[frozenset[EpilogueStep]] = frozenset()  # the steps that it can take

    def __init__(self, views: Any, problem: Problem, config: KernelConfig, cores: int) -> None:
        """`views` has a View or None in each slot. Raises ValueError if the config is wrong."""
        if declined := self.declined(problem):
            raise Unsupported(f"the {config.kernel} kernel has no {declined} in its epilogue")
        self.workspace: list[Buffer] = []
        self._first_free_slot = len(views)

    @classmethod
    def declined(cls, problem: Problem) -> str:
        """The steps of the problem's epilogue that this kernel lacks."""
        return " or ".join(step for step in problem.epilogue if step not in cls.epilogues)

    def scratch(self, elements: int, dtype: torch.dtype) -> View:
        """Declares workspace whose contents at launch are arbitrary."""
        return self._declare(Buffer(elements, dtype, is_counters=False))

    def counters(self, count: int) -> View:
        """Declares int32 workspace that is zero at launch, and that the kernel leaves zero."""
        return self._declare(Buffer(count, torch.int32, is_counters=True))

    def _declare(self, buffer: Buffer) -> View:
        slot = self._first_free_slot + len(self.workspace)
        self.workspace.append(buffer)
        return View(slot, buffer.dtype, (buffer.elements,), (1,))

    @abstractmethod
    def compile(self) -> Compiled:
        """Needs no device."""

    @abstractmethod
    def launch(self, tensors: Sequence[Any], addresses: Sequence[int], stream: Any) -> None:
        """On the current device, in the stream with that raw handle.

        An empty slot has None and 0. A tensor may be another view than the launcher was set up
        with, such as its transpose: only its address counts.
        """


def current_stream() -> Any:
    """Its raw handle, or None under the interpreter."""
    if knobs.runtime.interpret:
        return None
    return driver.active.get_current_stream(driver.active.get_current_device())


class Launch:
    """A launcher with its tensors and workspace. Calling it fills `out` and returns it."""

    def __init__(
        self,
        kind: type[Launcher],
        tensors: Any,
        problem: Problem,
        config: KernelConfig,
        cores: int,
        out: Any,
        counters: Callable[[int], torch.Tensor] | None = None,
    ) -> None:
        """`tensors` is a named tuple of slots. Without `counters` the launch has its own."""
        views = (None if one is None else View.of(slot, one) for slot, one in enumerate(tensors))
        self.launcher, self.out = kind(tensors._make(views), problem, config, cores), out
        self.tensors = list(tensors)
        like = self.tensors[0]
        for elements, dtype, is_counters in self.launcher.workspace:
            if not is_counters:
                self.tensors.append(like.new_empty(elements, dtype=dtype))
            elif counters:
                self.tensors.append(counters(elements))
            else:
                self.tensors.append(like.new_zeros(elements, dtype=dtype))
        self.addresses = [0 if one is None else one.data_ptr() for one in self.tensors]

    def __call__(self) -> Any:
        self.launcher.launch(self.tensors, self.addresses, current_stream())
        return self.out

    def compile(self) -> Compiled:
        return self.launcher.compile()
