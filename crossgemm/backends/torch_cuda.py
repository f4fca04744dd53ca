"""What CUDA and ROCm share: torch drives both through torch.cuda."""

import gc
import math
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext

import torch

from crossgemm.backends.base import (
    Backend,
    Int4Library,
    Library,
    Multiply,
    Setting,
    scales_and_offsets,
)
from crossgemm.specs import Problem


class TorchCudaBackend(Backend):
    torch_device = "cuda"

    @property
    def has_graphs(self) -> bool:
        return True

    def matmul_modes(self) -> dict[str, Setting]:
        # By default torch lets a library add split-K partials in 16 bits, which may fail the gate.
        return {"": nullcontext, ", fp32 reduction": _fp32_reduction}

    def in_each_mode(self, problem: Problem, name: str, multiply: Multiply) -> list[Library]:
        libraries = [Library(name, multiply)]
        if problem.operand_bytes == 2:
            libraries.append(Library(f"{name}, fp32 reduction", _fp32_reduction()(multiply)))
        return libraries

    def int4_library(self) -> Int4Library:
        def repack(codes: torch.Tensor, *groups: torch.Tensor) -> tuple[torch.Tensor, ...]:
            tiles = math.gcd(8, codes.shape[1] // 16)
            words = torch._convert_weight_to_int4pack(codes[:, ::2] << 4 | codes[:, 1::2], tiles)
            return words, scales_and_offsets(*groups)

        return Int4Library("PyTorch's tinygemm kernel", repack, torch._weight_int4pack_mm, 16)

    def capture(self, work: Callable[[], None]) -> Callable[[], None]:
        graph = torch.cuda.CUDAGraph()
        collecting = gc.isenabled()
        gc.disable()  # freeing an old graph would invalidate this capture
        # So that the graph owns its cuBLAS workspace. From torch 2.13 on, dropping any graph frees
        # the stream's shared one, under the graphs that still use it.
        torch._C._cuda_clearCublasWorkspaces()
        graph.capture_begin()  # torch.cuda.graph would empty the allocator's cache each time
        try:
            work()
        finally:
            if collecting:
                gc.enable()
            with warnings.catch_warnings():  # an empty product rightly launches nothing
                warnings.filterwarnings("ignore", "The CUDA Graph is empty")
                graph.capture_end()
            torch._C._cuda_clearCublasWorkspaces()
        return graph.replay


@contextmanager
def preferred_blas(library: str) -> Iterator[None]:
    """Select "cublas" or "cublaslt", which on ROCm mean rocBLAS and hipBLASLt."""
    with warnings.catch_warnings(action="ignore"):
        before = torch.backends.cuda.preferred_blas_library()
        torch.backends.cuda.preferred_blas_library(library)
    try:
        yield
    finally:
        torch.backends.cuda.preferred_blas_library(before)


@contextmanager
def _fp32_reduction() -> Iterator[None]:
    flags = torch.backends.cuda.matmul
    names = [f"allow_{dtype}_reduced_precision_reduction" for dtype in ("fp16", "bf16")]
    before = {name: getattr(flags, name) for name in names}
    for name in names:
        setattr(flags, name, False)
    try:
        yield
    finally:
        for name, value in before.items():
            setattr(flags, name, value)
