"""Turns tensors and a config into a launch, doing all host work ahead of the call."""

import contextvars
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor

from crossgemm.kernels.gemm import gemm_kernel
from crossgemm.specs import KernelConfig, Problem

Scales = tuple[torch.Tensor, torch.Tensor]


@dataclass(frozen=True)
class Launch:
    """A kernel with its arguments bound. Calling it fills `out` and returns it."""

    kernel: Any
    programs: int
    arguments: tuple[Any, ...]
    options: dict[str, Any]
    out: torch.Tensor
    needs_scratch: bool = False

    def __call__(self) -> torch.Tensor:
        if self.needs_scratch:
            contextvars.copy_context().run(self._run_with_scratch)  # keeps the user's allocator
        else:
            self._run()
        return self.out

    def compile(self) -> Any:
        """Triton's compiled kernel for the active target, without launching it."""
        return self.kernel.warmup(*self.arguments, grid=(self.programs,), **self.options)

    def _run(self) -> None:
        self.kernel[(self.programs,)](*self.arguments, **self.options)

    def _run_with_scratch(self) -> None:
        triton.set_allocator(lambda size, *_: self.out.new_empty(size, dtype=torch.int8))
        self._run()


def prepare_gemm(
    a: torch.Tensor,
    b: torch.Tensor,
    out: torch.Tensor,
    scales: Scales | None,
    problem: Problem,
    config: KernelConfig,
    cores: int,
    zeroed_counters: Callable[[int], torch.Tensor] | None = None,
) -> Launch:
    """Bind out = a @ b. Split-K takes its counters from `zeroed_counters`, and leaves them zero."""
    c = out
    scale_a, scale_b = scales or (None, None)
    block_m, block_n, block_k = config.block_m, config.block_n, config.block_k
    a_column_major, b_column_major = problem.layout[0] == "m", problem.layout[1] == "k"
    if config.weight_as_a:  # the same kernel on Cᵀ = Bᵀ Aᵀ
        a, b, c = b.mT, a.mT, c.mT
        scale_a, scale_b = scale_b, scale_a
        block_m, block_n = block_n, block_m
        a_column_major, b_column_major = not b_column_major, not a_column_major

    m, n = c.shape[-2:]
    tiles_m, tiles_n = -(-m // block_m), -(-n // block_n)
    tiles = problem.batch * tiles_m * tiles_n
    persistent = config.schedule == "persistent"
    split_k = config.split_k if config.schedule == "split_k" else 1
    integer = a.dtype == torch.int8
    partials = arrivals = None
    if split_k > 1:
        size = tiles * split_k * block_m * block_n
        partials = c.new_empty(size, dtype=torch.int32 if integer else torch.float32)
        arrivals = (
            zeroed_counters(tiles) if zeroed_counters else c.new_zeros(tiles, dtype=torch.int32)
        )

    load_mode, store_mode = _addressing_modes(problem, config)
    arguments = (
        _source(a, block_m, block_k, load_mode, a_column_major),
        _source(b, block_k, block_n, load_mode, b_column_major),
        _source(c, block_m, block_n // config.store_slices, store_mode, column_major=False),
        *(scale_a, scale_b, partials, arrivals, problem.batch, m, n, problem.k),
        *(*_strides(a), *_strides(b), *_strides(c)),
        *(tiles_m, tiles_n, -(-problem.k // block_k)),
    )
    options = {
        "BLOCK_M": block_m,
        "BLOCK_N": block_n,
        "BLOCK_K": block_k,
        "LOAD_MODE": load_mode,
        "STORE_MODE": store_mode,
        "A_COLUMN_MAJOR": a_column_major,
        "B_COLUMN_MAJOR": b_column_major,
        "BATCHED": c.dim() == 3,
        "RAGGED_K": "pointers" in load_mode and problem.k % block_k != 0,
        "ACC_TYPE": tl.int32 if integer else tl.float32,
        "PROMOTE_EVERY": config.promote_every,
        "SCALING": problem.scaling,
        "STORE_SLICES": config.store_slices,
        "PERSISTENT": persistent,
        "FLATTEN": config.flatten,
        "WARP_SPECIALIZE": config.warp_specialize,
        "SPLIT_K": split_k,
        "GROUP": config.group,
        "ROW_BANDS": (config.tile_order == "row") != config.weight_as_a,
        "CHIPLETS": config.chiplets,
        "DEPENDENT_LAUNCH": config.dependent_launch,
        "num_warps": config.num_warps,
        "num_stages": config.num_stages,
        **dict(config.compiler_options),
    }
    if config.dependent_launch:
        options["launch_pdl"] = True
    programs = min(tiles, cores) if persistent else tiles * split_k
    return Launch(gemm_kernel, programs, arguments, options, out, load_mode == "device_descriptors")


def _addressing_modes(problem: Problem, config: KernelConfig) -> tuple[str, str]:
    """How to load and how to store."""
    pointers = "wide_pointers" if problem.wide_offsets else "pointers"
    if config.addressing == "pointers":
        return pointers, pointers
    if config.addressing != "block_pointers" and not problem.aligned:
        raise ValueError("tensor descriptors need operands whose base and strides lie on 16 bytes")
    storable = problem.out_aligned and not config.weight_as_a
    return config.addressing, config.addressing if storable else pointers


def _strides(matrix: torch.Tensor) -> tuple[int, ...]:
    return matrix.stride() if matrix.dim() == 3 else (0, *matrix.stride())


def _source(matrix: torch.Tensor, rows: int, columns: int, mode: str, column_major: bool) -> Any:
    if mode != "host_descriptors":
        return matrix
    if column_major:
        matrix, rows, columns = matrix.mT, columns, rows
    return TensorDescriptor.from_tensor(matrix, [1] * (matrix.dim() - 2) + [rows, columns])
