"""What happens to a finished accumulator: split-K reduction, scaling and the store."""

import triton
import triton.language as tl

from crossgemm.kernels.access import store_tile


@triton.jit
def _partial_pointers(partials_ptr: tl.tensor, slot: tl.tensor, like: tl.tensor) -> tl.tensor:
    ROWS: tl.constexpr = like.shape[0]
    COLUMNS: tl.constexpr = like.shape[1]
    within = tl.arange(0, ROWS)[:, None] * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    return partials_ptr + slot.to(tl.int64) * (ROWS * COLUMNS) + within


@triton.jit
def publish_partial(
    acc: tl.tensor,
    partials_ptr: tl.tensor,
    arrivals_ptr: tl.tensor,
    tile: tl.tensor,
    split: tl.tensor,
    SPLIT_K: tl.constexpr,
) -> tl.tensor:
    """Save one split's sum, and say whether it was the tile's last. No program ever waits."""
    tl.store(_partial_pointers(partials_ptr, tile * SPLIT_K + split, acc), acc)
    tl.debug_barrier()  # one thread counts the arrival, after every thread's store
    return tl.atomic_add(arrivals_ptr + tile, 1, sem="acq_rel", scope="gpu") == SPLIT_K - 1


@triton.jit
def sum_partials(
    like: tl.tensor,
    partials_ptr: tl.tensor,
    arrivals_ptr: tl.tensor,
    tile: tl.tensor,
    SPLIT_K: tl.constexpr,
) -> tl.tensor:
    """Add the splits in a fixed order, so that the answer never depends on who came last."""
    total = tl.zeros(like.shape, like.dtype)
    for split in tl.static_range(SPLIT_K):
        pointers = _partial_pointers(partials_ptr, tile * SPLIT_K + split, like)
        total += tl.load(pointers, cache_modifier=".cg")  # another core wrote them: skip L1
    tl.store(arrivals_ptr + tile, 0)  # ready for the next launch
    return total


@triton.jit
def _load_scales(
    scale_ptr: tl.tensor, batch: tl.tensor, first: tl.tensor, size: tl.tensor, BLOCK: tl.constexpr
) -> tl.tensor:
    index = first + tl.arange(0, BLOCK)
    return tl.load(scale_ptr + tl.cast(batch, tl.int64) * size + index, index < size, other=0.0)


@triton.jit
def _halves(tile: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    return tile.reshape(tile.shape[0], 2, tile.shape[1] // 2).permute(0, 2, 1).split()


@triton.jit
def _column_slices(tile: tl.tensor, SLICES: tl.constexpr) -> tl.tuple:
    if SLICES == 1:
        slices = (tile,)
    elif SLICES == 2:
        slices = _halves(tile)
    else:
        left, right = _halves(tile)
        slices = _halves(left) + _halves(right)
    return slices


@triton.jit
def scale_and_store(
    acc: tl.tensor,
    c: tl.tensor,
    c_extent: tl.tuple,
    scale_a_ptr: tl.tensor,
    scale_b_ptr: tl.tensor,
    tensor_scale: tl.tensor,
    batch: tl.tensor,
    row: tl.tensor,
    column: tl.tensor,
    SCALING: tl.constexpr,
    SLICES: tl.constexpr,
    MODE: tl.constexpr,
    BATCHED: tl.constexpr,
) -> None:
    WIDTH: tl.constexpr = acc.shape[1] // SLICES
    if SCALING == "row":
        row_scales = _load_scales(scale_a_ptr, batch, row, c_extent[1], acc.shape[0])
    slices = _column_slices(acc, SLICES)
    for index in tl.static_range(SLICES):
        first = column + index * WIDTH
        if SCALING == "row" and scale_b_ptr is None:
            result = slices[index] * row_scales[:, None]
        elif SCALING == "row":
            column_scales = _load_scales(scale_b_ptr, batch, first, c_extent[2], WIDTH)
            result = slices[index].to(tl.float32) * row_scales[:, None] * column_scales[None, :]
        elif SCALING == "tensor":
            result = slices[index].to(tl.float32) * tensor_scale
        else:
            result = slices[index]
        store_tile(c, c_extent, batch, row, first, result, MODE, BATCHED)
