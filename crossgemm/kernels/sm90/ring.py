"""The ring of shared-memory stages between a loading warp and the warpgroups that multiply."""

from typing import NamedTuple

from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia import hopper
from triton.experimental.gluon.language.nvidia.ampere import async_copy
from triton.experimental.gluon.language.nvidia.hopper import mbarrier, tma

from crossgemm.kernels.dependent_launch import await_previous_kernel, prefetch_weights
from crossgemm.kernels.form import Walk
from crossgemm.kernels.tiles import locate_tile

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
    walk: Walk
    dependent_launch: bool
    prefetch_bytes: int


@gluon.jit
def thread_numbers(COUNT: gl.constexpr) -> gl.tensor:
    """0 to COUNT, dealt out among the calling warps."""
    return gl.arange(0, COUNT, gl.BlockedLayout([1], [LANES], [gl.num_warps()], [0]))


@gluon.jit
def stages_for(source: gl.tensor, COUNT: gl.constexpr) -> gl.tensor:
    shape: gl.constexpr = [COUNT, source.block_shape[0], source.block_shape[1]]
    return gl.allocate_shared_memory(source.dtype, shape, source.layout)


@gluon.jit
def open_ring(
    ahead: gl.tuple, grid: gl.tuple, TILING: gl.constexpr, READERS: gl.constexpr
) -> gl.tuple:
    """Each stage's two barriers: loaded, and consumed by its READERS warpgroups."""
    if TILING.prefetch_bytes > 0:
        column = locate_tile(gl.program_id(0), grid, (), TILING.walk)[2]
        threads = thread_numbers(4 * LANES)
        prefetch_weights(ahead, threads, column, 0, TILING.block_n, TILING.prefetch_bytes)
    loaded = gl.allocate_shared_memory(gl.int64, [TILING.stages, 1], mbarrier.MBarrierLayout())
    consumed = gl.allocate_shared_memory(gl.int64, [TILING.stages, 1], mbarrier.MBarrierLayout())
    for stage in gl.static_range(TILING.stages):
        mbarrier.init(loaded.index(stage), count=1)
        mbarrier.init(consumed.index(stage), count=READERS)
    hopper.fence_async_shared()
    if TILING.dependent_launch:
        await_previous_kernel()
    return loaded, consumed


@gluon.jit
def stage_of(turn: gl.tensor, STAGES: gl.constexpr) -> gl.tensor:
    return (turn.to(gl.uint32) % STAGES).to(gl.int32)  # unsigned division is the cheaper


@gluon.jit
def _lap(turn: gl.tensor, STAGES: gl.constexpr) -> gl.tensor:
    return (turn.to(gl.uint32) // STAGES).to(gl.int32) & 1


@gluon.jit
def wait_loaded(
    ring: gl.tuple, turn: gl.tensor, STAGES: gl.constexpr, needed: gl.tensor = True
) -> None:
    mbarrier.wait(ring[0].index(stage_of(turn, STAGES)), _lap(turn, STAGES), needed)


@gluon.jit
def release(
    ring: gl.tuple, turn: gl.tensor, STAGES: gl.constexpr, needed: gl.tensor = True
) -> None:
    mbarrier.arrive(ring[1].index(stage_of(turn, STAGES)), pred=needed)


@gluon.jit
def wait_released(ring: gl.tuple, turn: gl.tensor, STAGES: gl.constexpr) -> None:
    """Passes at once on the first lap."""
    mbarrier.wait(ring[1].index(stage_of(turn, STAGES)), _lap(turn, STAGES) ^ 1)


@gluon.jit
def load_scales(scales: gl.tuple, line: gl.tensor, group: gl.tensor) -> gl.tensor:
    return gl.load(scale_pointers(scales, line, group))


@gluon.jit
def scale_pointers(scales: gl.tuple, line: gl.tensor, group: gl.tensor) -> gl.tensor:
    """Lines past the edge repeat the last one's scale. Their results are never stored."""
    pointer, lines, line_stride, group_stride = scales[:4]
    return pointer + gl.minimum(line, lines - 1) * line_stride + group * group_stride
