"""The pipeline of shared-memory stages between a producer warp and the consumer warpgroups.

Each side counts the K steps that it has made, across tiles. That `count` gives the stage, and the
phase of the stage's barriers, which flips each time round.
"""

from typing import NamedTuple

from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia import hopper
from triton.experimental.gluon.language.nvidia.ampere import async_copy
from triton.experimental.gluon.language.nvidia.hopper import mbarrier, tma

from crossgemm.kernels.dependent_launch import Prefetch, await_previous_kernel, prefetch_weights
from crossgemm.kernels.params import TileOrder
from crossgemm.kernels.tiles import Grid, locate_tile

# Renamed after Triton 3.6, where the new names are absent.
load_box = getattr(tma, "async_load", None) or tma.async_copy_global_to_shared
store_box = getattr(tma, "async_store", None) or tma.async_copy_shared_to_global
load_elements = getattr(async_copy, "async_load", None) or async_copy.async_copy_global_to_shared
await_threads = getattr(gl, "barrier", None) or gl.thread_barrier

LANES = gl.constexpr(32)


class Tiling(NamedTuple):
    block_m: int
    block_n: int
    block_k: int
    stages: int
    order: TileOrder
    dependent_launch: bool
    prefetch_bytes: int


class Pipeline(NamedTuple):
    """An mbarrier of each kind for each stage."""

    full: gl.shared_memory_descriptor  # completes when the stage's loads have landed
    empty: gl.shared_memory_descriptor  # completes when every consumer has read it


class LineScales(NamedTuple):
    """Scales as [lines, groups], where a line is a token or an output feature."""

    pointer: gl.tensor
    lines: gl.tensor
    line_stride: gl.tensor
    group_stride: gl.tensor
    expert_stride: gl.tensor
    groups: gl.tensor


@gluon.jit
def thread_numbers(COUNT: gl.constexpr) -> gl.tensor:
    """0 to COUNT, dealt out among the calling warps."""
    return gl.arange(0, COUNT, gl.BlockedLayout([1], [LANES], [gl.num_warps()], [0]))


@gluon.jit
def stages_for(source: gl.tensor, COUNT: gl.constexpr) -> gl.tensor:
    shape: gl.constexpr = [COUNT, source.block_shape[0], source.block_shape[1]]
    return gl.allocate_shared_memory(source.dtype, shape, source.layout)


@gluon.jit
def open_pipeline(
    prefetch: Prefetch, grid: Grid, TILING: gl.constexpr, READERS: gl.constexpr
) -> Pipeline:
    """READERS warpgroups read each stage. Returns once the previous kernel has finished."""
    if TILING.prefetch_bytes > 0:
        column = locate_tile(gl.program_id(0), grid, (), TILING.order).column
        threads = thread_numbers(4 * LANES)
        prefetch_weights(prefetch, threads, column, 0, TILING.block_n, TILING.prefetch_bytes)
    full = gl.allocate_shared_memory(gl.int64, [TILING.stages, 1], mbarrier.MBarrierLayout())
    empty = gl.allocate_shared_memory(gl.int64, [TILING.stages, 1], mbarrier.MBarrierLayout())
    for stage in gl.static_range(TILING.stages):
        mbarrier.init(full.index(stage), count=1)
        mbarrier.init(empty.index(stage), count=READERS)
    hopper.fence_async_shared()
    if TILING.dependent_launch:
        await_previous_kernel()
    return Pipeline(full, empty)


@gluon.jit
def stage_of(count: gl.tensor, STAGES: gl.constexpr) -> gl.tensor:
    return (count.to(gl.uint32) % STAGES).to(gl.int32)  # unsigned division is the cheaper


@gluon.jit
def _phase(count: gl.tensor, STAGES: gl.constexpr) -> gl.tensor:
    return (count.to(gl.uint32) // STAGES).to(gl.int32) & 1


@gluon.jit
def wait_full(
    pipeline: Pipeline, count: gl.tensor, STAGES: gl.constexpr, needed: gl.tensor = True
) -> None:
    mbarrier.wait(pipeline.full.index(stage_of(count, STAGES)), _phase(count, STAGES), needed)


@gluon.jit
def release(
    pipeline: Pipeline, count: gl.tensor, STAGES: gl.constexpr, needed: gl.tensor = True
) -> None:
    mbarrier.arrive(pipeline.empty.index(stage_of(count, STAGES)), pred=needed)


@gluon.jit
def wait_empty(pipeline: Pipeline, count: gl.tensor, STAGES: gl.constexpr) -> None:
    """Passes at once the first time round."""
    mbarrier.wait(pipeline.empty.index(stage_of(count, STAGES)), _phase(count, STAGES) ^ 1)


@gluon.jit
def load_scales(scales: LineScales, line: gl.tensor, group: gl.tensor) -> gl.tensor:
    return gl.load(scale_pointers(scales, line, group))


@gluon.jit
def scale_pointers(scales: LineScales, line: gl.tensor, group: gl.tensor) -> gl.tensor:
    """Lines past the edge repeat the last one's scale. Their results are never stored."""
    of_line = scales.pointer + gl.minimum(line, scales.lines - 1) * scales.line_stride
    return of_line + group * scales.group_stride
