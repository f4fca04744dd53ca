"""Adds the sums of programs that split K, within their own launch."""

import triton
import triton.language as tl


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
    SCHEDULE: tl.constexpr,
) -> tl.tensor:
    """Save one split's sum, and say whether it was the tile's last. No program ever waits."""
    SPLIT_K: tl.constexpr = SCHEDULE.split_k
    tl.store(_partial_pointers(partials_ptr, tile * SPLIT_K + split, acc), acc)
    if SCHEDULE.drains_stores:  # the release below waits only for the stores of its own wave
        tl.inline_asm_elementwise(
            "s_waitcnt vmcnt(0)", "=v,~{memory}", [], tl.int32, is_pure=False, pack=1
        )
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
