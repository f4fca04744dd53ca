"""What a kernel knows at compile time."""

from typing import Any, NamedTuple

import torch
import triton

from crossgemm.kernels.launch import Tensors
from crossgemm.specs import SCALE_BLOCK, KernelConfig, Problem


class Form(NamedTuple):
    """A and B are the matrix unit's operands, so with weight_as_a, A holds the weights."""

    block_m: int
    block_n: int  # of the first accumulator
    second_n: int  # of the second, if there is one
    block_k: int
    a_step: int  # columns of A a step: block_k, or fewer where they are packed words
    swapped: bool
    a_mode: str  # of the loads, as access.py lists them
    b_mode: str
    a_column_major: bool
    b_column_major: bool
    a_batched: bool
    b_batched: bool
    ragged_k: bool
    promote_every: int
    waits: bool  # for the matrix unit, at the end of each step
    # For scales that vary along K.
    group_size: int = 0
    groups: int = 1  # that a step touches
    a_rows_per_scale: int = 1
    b_columns_per_scale: int = 1
    scale_mode: str = "pointers"
    scale_stages: int | None = None  # if given, loads that feed no matrix operand are prefetched
    packed_type: str = ""  # a key of specs.WEIGHT_BITS
    deferred_bits: int = 0  # the sum must still be multiplied by two to this power


class Walk(NamedTuple):
    """The order of the tiles, whose sizes are in the problem's M and N."""

    block_m: int
    block_n: int
    group: int
    row_bands: bool
    batched: bool
    experts: int  # rounded up to a power of two; 0 if there are none
    # TMA is slow to fill zeros, so the last tile steps back inside the matrix. Where it overlaps
    # its neighbour, both store the same bits.
    rows_inside: bool
    column_grain: int  # its first column stays a multiple of this; 0 if it does not step back


class Finish(NamedTuple):
    """What becomes of a tile's sums."""

    scaling: str
    interleave: int  # of gate and up, or 0
    largest_code: float  # of an FP8 result, or 0
    slice_n: int  # columns stored at once
    mode: str = ""  # of the stores
    batched: bool = False


class Schedule(NamedTuple):
    """How programs come by their tiles. The fields are a KernelConfig's."""

    persistent: bool
    flatten: bool
    warp_specialize: bool
    split_k: int
    chiplets: int
    dependent_launch: bool
    prefetch_bytes: int
    threads: int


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


def finish_for(views: Tensors, problem: Problem, config: KernelConfig, slice_n: int) -> Finish:
    """Slices are `slice_n` wide, unless a part of the result is narrower."""
    if not config.suits(problem):
        raise ValueError(f"the columns of {config.label} do not suit this problem's blocks")
    narrowest = config.second_n or config.block_n
    if problem.interleave and narrowest > problem.interleave:
        narrowest //= 2
    largest = 0.0 if views.out_scales is None else torch.finfo(views.out.dtype).max
    return Finish(problem.scaling, problem.interleave, largest, min(slice_n, narrowest))


def weights_ahead(views: Tensors, problem: Problem, config: KernelConfig) -> tuple[Any, ...] | None:
    """As dependent_launch.py takes them."""
    if not config.prefetch_bytes:
        return None
    if not config.dependent_launch or not problem.can_prefetch or config.prefetch_bytes % 16:
        raise ValueError("a prefetch needs a dependent launch on two aligned K-contiguous matrices")
    lines, step_bytes = views.b.mT, config.block_k * problem.weight_bits // 8
    pitch_bytes, line_bytes = lines.strides[0] * lines.itemsize, lines.shape[1] * lines.itemsize
    return lines, lines.shape[0], pitch_bytes, line_bytes // 16 * 16, step_bytes


def strided(view: Any) -> tuple[Any, ...] | None:
    """A pointer and its strides."""
    return None if view is None else (view, *view.strides)
