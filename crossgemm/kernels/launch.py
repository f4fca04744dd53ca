"""What every launcher takes and gives. All host work is done ahead of the launch."""

import contextvars
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
import triton
import triton.language as tl

from crossgemm.kernels.form import Finish, Walk
from crossgemm.specs import SCALE_BLOCK, KernelConfig, Problem


class Tensors(NamedTuple):
    """out = a @ b. Scales that vary along K are [M, groups] and [groups, N], or fewer by blocks."""

    a: torch.Tensor
    b: torch.Tensor
    out: torch.Tensor
    scale_a: torch.Tensor | None
    scale_b: torch.Tensor | None
    zeros: torch.Tensor | None  # of packed weights, laid out as their scales
    out_scales: torch.Tensor | None
    offsets: torch.Tensor | None
    index: torch.Tensor | None  # type: ignore[assignment]

    @property
    def result(self) -> Any:
        return self.out if self.out_scales is None else (self.out, self.out_scales)

    @property
    def strided_out_scales(self) -> tuple[Any, ...] | None:
        return None if self.out_scales is None else (self.out_scales, *self.out_scales.stride())


@dataclass(frozen=True)
class Launch:
    """A kernel with its arguments bound. Calling it fills `out` and returns it."""

    kernel: Any
    programs: int
    arguments: tuple[Any, ...]
    options: dict[str, Any]
    out: Any  # a tensor, or codes and their scales
    needs_scratch: bool = False

    def __call__(self) -> Any:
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
        like = self.out[0] if isinstance(self.out, tuple) else self.out
        triton.set_allocator(lambda size, *_: like.new_empty(size, dtype=torch.int8))
        self._run()


def launch_options(config: KernelConfig) -> dict[str, Any]:
    return {
        "num_warps": config.num_warps,
        "enable_fp_fusion": True,  # Triton 3.9 warns that its default will change
        **({"launch_pdl": True} if config.dependent_launch else {}),
        **dict(config.compiler_options),
    }


def constant(fields: Any) -> Any:
    """A named tuple whose fields a kernel can branch on."""
    return type(fields)(
        *(tl.constexpr(constant(one) if isinstance(one, tuple) else one) for one in fields)
    )


def walk_for(problem: Problem, config: KernelConfig, batched: bool = False) -> Walk:
    experts = problem.experts and triton.next_power_of_2(problem.experts)
    # Columns can step back only by whole 16-byte pieces, pairs of runs and scale blocks.
    grain = max(16, 2 * problem.interleave, SCALE_BLOCK * (problem.scaling == "block"))
    by_descriptor = "descriptors" in config.addressing
    whole_rows = problem.m >= config.block_m and problem.layout[0] == "k" and not problem.experts
    return Walk(
        block_m=config.block_m,
        block_n=config.block_n,
        group=config.group,
        row_bands=config.tile_order == "row",
        batched=batched,
        experts=experts,
        rows_inside=by_descriptor and whole_rows,
        column_grain=grain if by_descriptor and problem.n >= config.block_n else 0,
    )


def finish_for(tensors: Tensors, problem: Problem, config: KernelConfig, slice_n: int) -> Finish:
    """Slices are `slice_n` wide, unless a part of the result is narrower."""
    if not config.suits(problem):
        raise ValueError(f"the columns of {config.label} do not suit this problem's blocks")
    narrowest = config.second_n or config.block_n
    if problem.interleave and narrowest > problem.interleave:
        narrowest //= 2
    largest = 0.0 if tensors.out_scales is None else torch.finfo(tensors.out.dtype).max
    return Finish(problem.scaling, problem.interleave, largest, min(slice_n, narrowest))


def weights_ahead(
    tensors: Tensors, problem: Problem, config: KernelConfig
) -> tuple[Any, ...] | None:
    """As dependent_launch.py takes them."""
    if not config.prefetch_bytes:
        return None
    if not config.dependent_launch or not problem.can_prefetch or config.prefetch_bytes % 16:
        raise ValueError("a prefetch needs a dependent launch on two aligned K-contiguous matrices")
    lines, step_bytes = tensors.b.mT, config.block_k * problem.weight_bits // 8
    pitch_bytes, line_bytes = lines.stride(0) * lines.itemsize, lines.shape[1] * lines.itemsize
    return lines, len(lines), pitch_bytes, line_bytes // 16 * 16, step_bytes
