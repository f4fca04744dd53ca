"""What a rival's file is given, and what it gives back."""

import sys
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from importlib import util
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

import torch

from crossgemm.errors import Unsupported
from crossgemm.suite.gate.rounding import NO_EXTRA, Rounding
from crossgemm.suite.workloads.base import ANY_EXPONENT, NO_LIMIT, Limit


@dataclass(frozen=True)
class Gemm:
    """[M,K] tokens times [N,K] weights, or each expert's rows times its own."""

    format: str  # "bf16", "fp16", or the name of the plain workload with these operands
    m: int  # with experts, all routed rows
    n: int  # gate's rows and then up's, if gated
    k: int
    dtype: torch.dtype  # of the result
    fast_accum: bool = False
    group_size: int = 0  # of a packed weight's scales along K; 0 for all of K
    zero_points: bool = False
    gated: bool = False
    experts: int = 0
    top_k: int = 0  # if the rows are gathered, the most that one token gives

    @property
    def rows_a_weight(self) -> int:
        return -(-self.m // max(1, self.experts))

    def require_multiples(self, n: int = 1, k: int = 1) -> None:
        for name, size, step in (("N", self.n, n), ("K", self.k, k)):
            if size % step:
                raise Unsupported(f"it needs {name} to be a multiple of {step}, not {size}")


class Tokens(NamedTuple):
    values: torch.Tensor
    scales: torch.Tensor | None = None
    ends: torch.Tensor | None = None  # of each expert's rows
    sources: torch.Tensor | None = None  # each row's token, if they are gathered


class Weight(NamedTuple):
    """[N,K] or [E,N,K]. Codes take a byte each, and scales have a row for each row or block."""

    values: torch.Tensor
    scales: torch.Tensor | None = None
    zeros: torch.Tensor | None = None
    tensor_scales: torch.Tensor | None = None  # NVFP4's, as [E], or [1] without experts


@dataclass(frozen=True)
class Route:
    """One way through a library. Only `multiply` is timed."""

    name: str
    # Takes what `arrange` and `repack` return, and gives the 16-bit product.
    multiply: Callable[[Any, Any], torch.Tensor]
    # These two run again for new data, so whatever depends on it must be in tensors they return.
    repack: Callable[[Weight], Any] = lambda weight: weight
    arrange: Callable[[Tokens], Any] = lambda tokens: tokens  # as the kernel before would have
    # Where each row of the result lies, if the library has an order or a padding of its own.
    places: Callable[[Tokens], torch.Tensor] | None = None
    activates: bool = False  # its epilogue computes silu(gate) · up
    rounding: Rounding = NO_EXTRA


class Rival(ABC):
    """A file's subclass is its RIVAL. The library is imported by `load`, and no sooner."""

    description: str
    archs: range | None = None  # NVIDIA compute capabilities, such as 90; None for any device
    compiles = False  # at run time, into a cache on disk

    @abstractmethod
    def serves(self, gemm: Gemm) -> bool:
        """Whether it has a kernel for the format, whatever the sizes."""

    def limit(self, gemm: Gemm) -> Limit:
        """The extreme data that its source shows it cannot take."""
        if gemm.dtype == torch.float16 and gemm.format in ("w8a16", "wfp8a16"):
            return Limit("it takes scales in fp16", scales=(ANY_EXPONENT[0], 15))
        return NO_LIMIT

    @abstractmethod
    def load(self, path: Path) -> None:
        """Import the library, which the catalogue found at `path`."""

    @abstractmethod
    def routes(self, gemm: Gemm) -> list[Route]:
        """They race, and the fastest that passes makes the row. May raise Unsupported."""


def import_folder(folder: Path) -> ModuleType:
    """The package in `folder`, under its own name and without any package around it.

    Importing vllm would patch inductor and set variables, under every other provider too.
    """
    if folder.name not in sys.modules:
        spec = util.spec_from_file_location(folder.name, folder / "__init__.py")
        assert spec and spec.loader
        sys.modules[spec.name] = module = util.module_from_spec(spec)
        spec.loader.exec_module(module)
    return sys.modules[folder.name]


def checkpoint_words(codes: torch.Tensor, bits: int) -> torch.Tensor:
    """Codes packed along the last size into int32, first code lowest, and int8 offset by 128."""
    unsigned = codes.view(torch.uint8) ^ 0x80 if codes.dtype == torch.int8 else codes
    unsigned = unsigned.view(torch.uint8)
    if bits == 4:
        unsigned = unsigned[..., 0::2] | unsigned[..., 1::2] << 4
    return unsigned.contiguous().view(torch.int32)


def zero_words(zeros: torch.Tensor) -> torch.Tensor:
    if not zeros.is_meta and zeros.max() > 15:  # GPTQ stores a zero point less one
        raise Unsupported("it keeps zero points in 4 bits, so it cannot take one of 16")
    return checkpoint_words(zeros, 4)


def group_scales(gemm: Gemm, weight: Weight) -> torch.Tensor:
    """A packed weight's scales as its kernels take them: a row for each row, in 16 bits or 8."""
    scales = weight.scales
    assert scales is not None
    if gemm.format == "wmxfp4a16":
        return scales.view(torch.uint8)
    if gemm.format == "wnvfp4a16":
        return scales
    if gemm.format == "wfp8a16":
        scales = scales.repeat_interleave(gemm.group_size, -2)[..., : gemm.n, :]
    return scales.to(gemm.dtype)


def column_major(scales: torch.Tensor, multiple: int = 1) -> torch.Tensor:
    """A copy whose columns are contiguous and start every `multiple` elements."""
    rows, columns = scales.shape
    return scales.new_zeros(columns, rows + -rows % multiple).mT[:rows].copy_(scales)
