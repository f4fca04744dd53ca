"""What happens to finished sums: scaling, the gated activation, quantizing and the store."""

from typing import NamedTuple

import triton
import triton.language as tl

from crossgemm.kernels.access import Extent, Strided, store_tile
from crossgemm.kernels.tiles import Tile

SMALLEST_PEAK = tl.constexpr(1e-8)  # keeps the scale of a block of zeros from being zero
GROUP = tl.constexpr(128)  # FP8 results that share a scale
CLEARED_AT_ONCE = tl.constexpr(1024)


class Output(NamedTuple):
    c: tl.tensor  # a pointer or a descriptor
    extent: Extent
    scales: Strided  # [M, groups] if the result is FP8, else None


class EpilogueScales(NamedTuple):
    """The scales that do not vary along K."""

    row_ptr: tl.tensor  # None with packed weights, whose activations have no scales
    column_ptr: tl.tensor
    columns: tl.tensor
    tensor: tl.tensor  # the product of A's one scale and B's


@triton.jit
def _alternate_runs(tile: tl.tensor, RUN: tl.constexpr) -> tuple[tl.tensor, tl.tensor]:
    """The even and the odd runs of columns. On NVIDIA no element changes thread."""
    ROWS: tl.constexpr = tile.shape[0]
    HALF: tl.constexpr = tile.shape[1] // 2
    even, odd = tile.reshape(ROWS, HALF // RUN, 2, RUN).permute(0, 1, 3, 2).split()
    return even.reshape(ROWS, HALF), odd.reshape(ROWS, HALF)


@triton.jit
def _halves(tile: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    """In just this form, Triton reads them from Blackwell's tensor memory one at a time."""
    return tile.reshape(tile.shape[0], 2, tile.shape[1] // 2).permute(0, 2, 1).split()


@triton.jit
def column_slices(tiles: tl.tuple, WIDTH: tl.constexpr) -> tl.tuple:
    """Tiles that lie side by side, cut to one width."""
    slices: tl.tuple = ()
    for index in tl.static_range(len(tiles)):
        if tiles[index].shape[1] == WIDTH:
            slices += (tiles[index],)
        else:
            slices += column_slices(_halves(tiles[index]), WIDTH)
    return slices


@triton.jit
def _gated(gate: tl.tensor, up: tl.tensor) -> tl.tensor:
    return gate / (1.0 + tl.exp(-gate)) * up


@triton.jit
def swiglu(parts: tl.tuple, INTERLEAVE: tl.constexpr) -> tl.tuple:
    """silu(gate) · up. Either each part holds both, or one is the gate and the other up."""
    results: tl.tuple = ()
    if parts[0].shape[1] == INTERLEAVE:
        results += (_gated(parts[0], parts[1]),)
    else:
        for index in tl.static_range(len(parts)):
            gate, up = _alternate_runs(parts[index], INTERLEAVE)
            results += (_gated(gate, up),)
    return results


@triton.jit
def quantize_rows(tile: tl.tensor, LARGEST: tl.constexpr) -> tuple[tl.tensor, tl.tensor]:
    """The tile in units of each row's scale, and those scales."""
    peaks = tl.maximum(tl.max(tl.abs(tile), 1), SMALLEST_PEAK)
    return tile * (tl.cast(LARGEST, tl.float32) / peaks)[:, None], peaks / LARGEST


@triton.jit
def group_scale_pointers(out_scales: Strided, rows: tl.tensor, group: tl.tensor) -> tl.tensor:
    pointer, row_stride, group_stride = out_scales
    return pointer + rows.to(tl.int64) * row_stride + group.to(tl.int64) * group_stride


@triton.jit
def _load_scales(
    scale_ptr: tl.tensor,
    batch: tl.tensor,
    first: tl.tensor,
    size: tl.tensor,
    BLOCK: tl.constexpr,
    SAME: tl.constexpr,
) -> tl.tensor:
    if SAME:
        scales = tl.load(scale_ptr).broadcast_to(BLOCK)
    else:
        index = first + tl.arange(0, BLOCK)
        scales = tl.load(scale_ptr + tl.cast(batch, tl.int64) * size + index, index < size, 0.0)
    return scales


@triton.jit
def _scaled(
    parts: tl.tuple, scales: EpilogueScales, tile: Tile, EPILOGUE: tl.constexpr
) -> tl.tuple:
    """`parts` lie side by side, and only the last may be narrower."""
    batch, row, column, end = tile
    WIDTH: tl.constexpr = parts[0].shape[1]
    if EPILOGUE.scaling == "row" and scales.row_ptr is not None:
        row_scales = _load_scales(
            scales.row_ptr, batch, row, end, parts[0].shape[0], EPILOGUE.same_for_rows
        )[:, None]
    results: tl.tuple = ()
    for index in tl.static_range(len(parts)):
        result = parts[index]
        if EPILOGUE.scaling == "tensor":
            result = result.to(tl.float32) * scales.tensor
        elif EPILOGUE.scaling == "row":
            result = result.to(tl.float32)
            if scales.row_ptr is not None:
                result *= row_scales
            first = column + index * WIDTH
            result *= _load_scales(
                scales.column_ptr,
                batch,
                first,
                scales.columns,
                result.shape[1],
                EPILOGUE.same_for_columns,
            )[None, :]
        results += (result,)
    return results


@triton.jit
def run_epilogue(
    parts: tl.tuple, output: Output, scales: EpilogueScales, tile: Tile, EPILOGUE: tl.constexpr
) -> None:
    """`parts` are the tile's one or two accumulators, side by side."""
    c, extent, out_scales = output
    batch, row, column, end = tile
    if EPILOGUE.interleave > 0:
        results = swiglu(_scaled(parts, scales, tile, EPILOGUE), EPILOGUE.interleave)
        column //= 2
        if EPILOGUE.largest_code > 0:
            codes, group_scales = quantize_rows(results[0], EPILOGUE.largest_code)
            results, rows = (codes,), row + tl.arange(0, codes.shape[0])
            pointers = group_scale_pointers(out_scales, rows, column // GROUP)
            tl.store(pointers, group_scales, rows < end)
        slices = column_slices(results, EPILOGUE.slice_n)
    else:
        slices = _scaled(column_slices(parts, EPILOGUE.slice_n), scales, tile, EPILOGUE)
    # The rows past `end` are the next expert's.
    own_rows = Extent(
        end, extent.columns, extent.batch_stride, extent.row_stride, extent.column_stride
    )
    for index in tl.static_range(len(slices)):
        first = column + index * EPILOGUE.slice_n
        store_tile(c, own_rows, batch, row, first, slices[index], EPILOGUE.mode, EPILOGUE.batched)


@triton.jit
def clear_rows(output: Output, first_row: tl.tensor, EPILOGUE: tl.constexpr) -> None:
    """All programs together write zeros to the rows that no expert has."""
    c, extent, out_scales = output
    for row in range(first_row + tl.program_id(0), extent.rows, tl.num_programs(0)):
        for column in range(0, extent.columns, CLEARED_AT_ONCE):
            zeros = tl.zeros((1, CLEARED_AT_ONCE), tl.float32)
            store_tile(c, extent, 0, row, column, zeros, "wide_pointers", False)
            if EPILOGUE.largest_code > 0:
                groups = column // GROUP + tl.arange(0, CLEARED_AT_ONCE // GROUP)
                pointers = group_scale_pointers(out_scales, tl.cast(row, tl.int32), groups)
                tl.store(
                    pointers, SMALLEST_PEAK / EPILOGUE.largest_code, groups * GROUP < extent.columns
                )
