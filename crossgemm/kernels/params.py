"""What the GEMM kernels know at compile time, and how a problem and a config give it."""

from typing import NamedTuple

import torch
import triton

from crossgemm.specs import SCALE_BLOCK, KernelConfig, Problem


class Mainloop(NamedTuple):
    """The loop over K. A and B are the MMA's operands, so with swap-AB, A holds the weights."""

    block_m: int
    block_n: int  # columns of the first accumulator
    second_n: int  # columns of the second, or 0
    block_k: int
    a_step: int  # columns of A that a step loads: block_k, or fewer where they are packed words
    b_step: int  # rows of B that a step loads: block_k, or half as many pairs of FP4 codes
    swap_ab: bool
    a_mode: str  # how tiles are addressed; access.py lists the modes
    b_mode: str
    a_cache: str  # tl.load's cache_modifier
    b_cache: str
    a_column_major: bool
    b_column_major: bool
    a_batched: bool
    b_batched: bool
    ragged_k: bool  # the last step runs past K, and its loads need a mask
    promote_every: int  # as in KernelConfig
    waits: bool  # each step waits for its MMA before the next begins
    unit_scales: bool  # as in KernelConfig
    # The rest is for scales that vary along K.
    group_size: int = 0  # elements along K that share a scale, or a word of them
    groups: int = 1  # how many such groups one step touches
    a_rows_per_scale: int = 1
    b_columns_per_scale: int = 1
    scale_mode: str = "pointers"
    a_swizzled_mode: str = ""  # how A's scales are addressed if they are swizzled
    b_swizzled_mode: str = ""
    scale_stages: int | None = None  # if given, Triton pipelines the scales' loads too
    scaled_mma: bool = False  # as in KernelConfig
    scale_type: str = ""  # as in Format
    packed_type: str = ""  # the codes' type, if A holds packed words
    deferred_bits: int = 0  # the finished sum must be multiplied by two to this power


class TileOrder(NamedTuple):
    """Which tile has which number. Sizes are in the problem's M and N, even with swap-AB."""

    block_m: int
    block_n: int
    group: int  # as GROUP_SIZE_M in Triton's matmul tutorial
    groups_rows: bool  # or else a group is that many columns of tiles
    batched: bool
    experts: int  # rounded up to a power of two; 0 if there are none
    # TMA is slow to fill zeros, so the last tile steps back inside the matrix. Where it overlaps
    # its neighbour, both store the same bits.
    rows_inside: bool
    column_grain: int  # its first column stays a multiple of this; 0 if it does not step back


class Epilogue(NamedTuple):
    """What becomes of a tile's sums."""

    scaling: str  # "tensor" and "row" scales are applied here, and any other in the main loop
    interleave: int  # for SwiGLU, the length of the runs of gate and of up columns; else 0
    largest_code: float  # if the result is quantized to FP8, that type's largest value; else 0
    slice_n: int  # columns stored at once
    mode: str = ""  # how the stores are addressed
    batched: bool = False
    same_for_rows: bool = False  # with "row" scaling, A has just one scale
    same_for_columns: bool = False  # or B has


class Schedule(NamedTuple):
    """How programs come by their tiles. The fields are a KernelConfig's."""

    persistent: bool
    flatten: bool
    warp_specialize: bool
    split_k: int
    drains_stores: bool
    chiplets: int
    dependent_launch: bool
    prefetch_bytes: int
    threads: int


def tile_order_for(problem: Problem, config: KernelConfig, batched: bool = False) -> TileOrder:
    experts = problem.experts and triton.next_power_of_2(problem.experts)
    # Columns can step back only by whole 16-byte pieces, pairs of runs and scale blocks.
    grain = max(16, 2 * problem.interleave, SCALE_BLOCK * (problem.scaling == "block"))
    steps_back = "descriptors" in config.addressing
    steps_back &= not config.scales_by_descriptor  # which cannot begin inside a tile of scales
    whole_rows = problem.m >= config.block_m and problem.layout[0] == "k" and not problem.experts
    whole_columns = problem.n >= config.block_n
    if config.schedule == "stream_k":  # two tiles get the same bits only if one gang cuts both
        whole_rows &= config.tile_order == "row" and problem.m <= config.group * config.block_m
        whole_columns &= config.tile_order != "row" and problem.n <= config.group * config.block_n
    return TileOrder(
        block_m=config.block_m,
        block_n=config.block_n,
        group=config.group,
        groups_rows=config.tile_order == "row",
        batched=batched,
        experts=experts,
        rows_inside=steps_back and whole_rows,
        column_grain=grain if steps_back and whole_columns else 0,
    )


def epilogue_for(problem: Problem, config: KernelConfig, slice_n: int) -> Epilogue:
    """Slices are `slice_n` wide, unless a part of the result is narrower."""
    if not config.suits(problem):
        raise ValueError(f"the columns of {config.label} do not suit this problem's blocks")
    narrowest = config.second_n or config.block_n
    if problem.interleave and narrowest > problem.interleave:
        narrowest //= 2
    quantizes = "quantize" in problem.epilogue
    largest = torch.finfo(getattr(torch, problem.out_dtype)).max if quantizes else 0.0
    scaling = problem.scaling
    if problem.format.has_tensor_scale:  # in a packed weight, gate's and up's rows may differ in it
        scaling = "row" if problem.is_packed else "tensor"
    return Epilogue(scaling, problem.interleave, largest, min(slice_n, narrowest))
