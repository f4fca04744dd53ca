"""Turns tensors and a config into a launch of the portable kernel, doing all host work ahead."""

import contextvars
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor

from crossgemm.kernels.block_scaled import multiply_blocks, multiply_mx
from crossgemm.kernels.dequant import deferred_bits, multiply_packed
from crossgemm.kernels.form import Form
from crossgemm.kernels.gemm import gemm_kernel, multiply_plain
from crossgemm.specs import SCALE_BLOCK, KernelConfig, Problem


class Scales(NamedTuple):
    """Those that vary along K are [M, groups] and [groups, N], or fewer where blocks share them."""

    a: torch.Tensor | None = None
    b: torch.Tensor | None = None
    zeros: torch.Tensor | None = None  # of packed weights, laid out as their scales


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
    scales: Scales,
    problem: Problem,
    config: KernelConfig,
    cores: int,
    zeroed_counters: Callable[[int], torch.Tensor] | None = None,
) -> Launch:
    """Bind out = a @ b. Split-K takes its counters from `zeroed_counters`, and leaves them zero."""
    form, store_mode = _form(problem, config, batched=out.dim() == 3)
    c = out
    scale_a, scale_b, zeros = scales
    if problem.group_size:  # the kernel reads them all as [lines, groups]
        scale_b, zeros = (one if one is None else one.mT for one in (scale_b, zeros))
    if config.weight_as_a:  # the same kernel on Cᵀ = Bᵀ Aᵀ
        a, b, c = b.mT, a.mT, c.mT
        scale_a, scale_b = scale_b, scale_a

    m, n = c.shape[-2:]
    tiles_m, tiles_n = -(-m // form.block_m), -(-n // form.block_n)
    tiles = problem.batch * tiles_m * tiles_n
    persistent = config.schedule == "persistent"
    split_k = config.split_k if config.schedule == "split_k" else 1
    integer = problem.a_dtype == "int8"
    partials = arrivals = None
    if split_k > 1:
        size = tiles * split_k * form.block_m * form.block_n
        partials = c.new_empty(size, dtype=torch.int32 if integer else torch.float32)
        arrivals = (
            zeroed_counters(tiles) if zeroed_counters else c.new_zeros(tiles, dtype=torch.int32)
        )

    arguments = (
        _source(a, form.block_m, form.a_step, form.mode, form.a_column_major),
        _source(b, form.block_k, form.block_n, form.mode, form.b_column_major),
        _source(c, form.block_m, form.block_n // config.store_slices, store_mode, False),
        *(
            _source(one, form.block_m, form.groups, form.scale_mode, column_major=True)
            for one in (scale_a, scale_b, zeros)
        ),
        *(partials, arrivals, problem.batch, m, n, problem.k, a.shape[-1]),
        *(*_strides(a), *_strides(b), *_strides(c)),
        *(_extent(one) if problem.group_size else None for one in (scale_a, scale_b)),
        *(tiles_m, tiles_n, -(-problem.k // form.block_k)),
    )
    options = {
        "MULTIPLY": _multiply(problem),
        "FORM": Form(*map(tl.constexpr, form)),
        "ACC_TYPE": tl.int32 if integer else tl.float32,
        "SCALING": problem.scaling,
        "STORE_MODE": store_mode,
        "STORE_SLICES": config.store_slices,
        "PERSISTENT": persistent,
        "FLATTEN": config.flatten,
        "WARP_SPECIALIZE": config.warp_specialize,
        "SPLIT_K": split_k,
        "GROUP": config.group,
        "ROW_BANDS": (config.tile_order == "row") != config.weight_as_a,
        "CHIPLETS": config.chiplets,
        "DEPENDENT_LAUNCH": config.dependent_launch,
        "num_stages": config.num_stages,
        **launch_options(config),
    }
    programs = min(tiles, cores) if persistent else tiles * split_k
    return Launch(gemm_kernel, programs, arguments, options, out, form.mode == "device_descriptors")


def launch_options(config: KernelConfig) -> dict[str, Any]:
    return {
        "num_warps": config.num_warps,
        "enable_fp_fusion": True,  # Triton 3.9 warns that its default will change
        **({"launch_pdl": True} if config.dependent_launch else {}),
        **dict(config.compiler_options),
    }


def _multiply(problem: Problem) -> Any:
    if problem.is_packed:
        return multiply_packed
    return {"block": multiply_blocks, "mx": multiply_mx}.get(problem.scaling, multiply_plain)


def _form(problem: Problem, config: KernelConfig, batched: bool) -> tuple[Form, str]:
    """How to load, and the mode in which to store."""
    if problem.is_packed and not config.weight_as_a:
        raise ValueError("packed weights need a config with weight_as_a")
    pointers = "wide_pointers" if problem.wide_offsets else "pointers"
    mode = pointers if config.addressing == "pointers" else config.addressing
    if "descriptors" in mode and not problem.aligned:
        raise ValueError("tensor descriptors need operands whose base and strides lie on 16 bytes")
    # Each side's block, whether it runs along K, and how many of its lines share a scale.
    shared_by = SCALE_BLOCK if problem.scaling == "block" else 1
    sides = [
        (config.block_m, problem.layout[0] == "k", 1),
        (config.block_n, problem.layout[1] == "k", shared_by),
    ]
    a_side, b_side = reversed(sides) if config.weight_as_a else sides
    scales_by_descriptor = (
        problem.is_packed and problem.scaling in ("group", "mx") and mode == "host_descriptors"
    )
    form = Form(
        block_m=a_side[0],
        block_n=b_side[0],
        block_k=config.block_k,
        a_step=config.block_k * problem.weight_bits // 32 if problem.is_packed else config.block_k,
        mode=mode,
        a_column_major=not a_side[1],
        b_column_major=b_side[1],
        batched=batched,
        ragged_k=("pointers" in mode or problem.group_size > 0) and problem.k % config.block_k != 0,
        promote_every=config.promote_every,
        waits=config.wait_each_step,
        group_size=problem.group_size,
        groups=-(-config.block_k // (problem.group_size or config.block_k)),
        a_rows_per_scale=a_side[2],
        b_columns_per_scale=b_side[2],
        scale_mode=mode if scales_by_descriptor else pointers,
        scale_stages=config.num_stages if problem.scaling == "block" else None,
        packed_type=problem.b_dtype if problem.is_packed else "",
        deferred_bits=deferred_bits(problem.b_dtype, problem.a_dtype) if problem.is_packed else 0,
    )
    return form, mode if problem.out_aligned and not config.weight_as_a else pointers


def _strides(matrix: torch.Tensor) -> tuple[int, ...]:
    return matrix.stride() if matrix.dim() == 3 else (0, *matrix.stride())


def _extent(matrix: torch.Tensor | None) -> tuple[int, ...] | None:
    return None if matrix is None else (1, *matrix.shape, *_strides(matrix))


def _source(
    matrix: torch.Tensor | None, rows: int, columns: int, mode: str, column_major: bool
) -> Any:
    if matrix is None or mode != "host_descriptors":
        return matrix
    if column_major:
        matrix, rows, columns = matrix.mT, columns, rows
    return TensorDescriptor.from_tensor(matrix, [1] * (matrix.dim() - 2) + [rows, columns])
