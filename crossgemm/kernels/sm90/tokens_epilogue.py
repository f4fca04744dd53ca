"""Scales, gates and stores 64 rows of a tile, through a few small buffers in shared memory."""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia import hopper
from triton.experimental.gluon.language.nvidia.hopper import tma

from crossgemm.kernels.epilogue import (
    GROUP,
    column_slices,
    group_scale_pointers,
    quantize_rows,
    swiglu,
)
from crossgemm.kernels.sm90.pipeline import LANES, load_scales, store_box, thread_numbers
from crossgemm.kernels.sm90.tokens_steps import PART_M


@gluon.jit
def fetch_scales(
    scales: gl.tuple, like: gl.tuple, top: gl.tensor, column: gl.tensor, SHARE: gl.constexpr
) -> gl.tuple:
    """Each part's row and column scales. Asked for before the K loop, they take few registers."""
    found = ()
    for part in gl.static_range(SHARE.parts):
        rows = top + part * SHARE.down + thread_numbers(PART_M)
        left = column + (0 if SHARE.down > 0 else part * like[0].shape[1])
        columns = left + thread_numbers(like[part].shape[1])
        found += ((load_scales(scales[0], rows, 0), load_scales(scales[1], columns, 0)),)
    return found


@gluon.jit
def scaled(parts: gl.tuple, scales: gl.tuple, SCALING: gl.constexpr) -> gl.tuple:
    results = ()
    for index in gl.static_range(len(parts)):
        result = parts[index]
        if SCALING == "tensor":
            result = result.to(gl.float32) * scales
        elif SCALING == "row":
            rows = gl.convert_layout(scales[index][0], gl.SliceLayout(1, result.type.layout))
            columns = gl.convert_layout(scales[index][1], gl.SliceLayout(0, result.type.layout))
            result = result.to(gl.float32) * rows[:, None] * columns[None, :]
        results += (result,)
    return results


@gluon.jit
def _store_some_rows(
    buffer: gl.tensor, extent: gl.tuple, top: gl.tensor, left: gl.tensor, end: gl.tensor
) -> None:
    pointer, width, pitch = extent
    EACH: gl.constexpr = 128 // buffer.dtype.primitive_bitwidth
    ACROSS: gl.constexpr = buffer.shape[1] // EACH
    layout: gl.constexpr = gl.BlockedLayout([1, EACH], [LANES // ACROSS, ACROSS], [4, 1], [1, 0])
    rows = top + gl.arange(0, PART_M, gl.SliceLayout(1, layout))[:, None]
    columns = left + gl.arange(0, buffer.shape[1], gl.SliceLayout(0, layout))[None, :]
    pointers = pointer + rows.to(gl.int64) * pitch + columns
    gl.store(pointers, buffer.load(layout), (rows < end) & (columns < width))


@gluon.jit
def store_rows(
    parts: gl.tuple,
    target: gl.tuple,
    staging: gl.tensor,
    top: gl.tensor,
    column: gl.tensor,
    end: gl.tensor,
    FINISH: gl.constexpr,
) -> None:
    """`parts` lie side by side. `extent` is given where a store must stop at an expert's end."""
    c, extent, out_scales = target
    BUFFERS: gl.constexpr = staging.shape[0]
    if FINISH.interleave > 0:
        parts = swiglu(parts, FINISH.interleave)
        column //= 2
        if FINISH.largest_code > 0:
            codes, group_scales = quantize_rows(parts[0], FINISH.largest_code)
            rows = top + gl.arange(0, PART_M, group_scales.type.layout)
            pointers = group_scale_pointers(out_scales, rows, column // GROUP)
            gl.store(pointers, group_scales, rows < end)
            parts = (codes,)
    slices = column_slices(parts, FINISH.slice_n)
    for index in gl.static_range(len(slices)):
        buffer, left = staging.index(index % BUFFERS), column + index * FINISH.slice_n
        rounded = slices[index].to(c.dtype)
        if index == 0 or index >= BUFFERS:
            tma.store_wait(BUFFERS - 1 if index > 0 else 0)
        buffer.store(rounded)
        hopper.fence_async_shared()
        if len(extent) == 0 or top + PART_M <= end:
            store_box(c, [top, left], buffer)
        else:
            _store_some_rows(buffer, extent, top, left, end)
