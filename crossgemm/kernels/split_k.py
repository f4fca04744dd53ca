"""Shares a tile's K steps among programs, and adds their sums within their own launch.

Split-K cuts every tile into equal pieces. Stream-K lays the last tiles' steps end to end and gives
every program an equal stretch, so that none idles through a last, partial wave.
"""

from typing import NamedTuple

import triton
import triton.language as tl


class Workspace(NamedTuple):
    partials_ptr: tl.tensor  # a slot for each piece's sums
    arrivals_ptr: tl.tensor  # a counter for each tile that is cut


class Piece(NamedTuple):
    """One program's part of a tile. A tile's pieces have neighbouring slots, in the order of K."""

    first_step: tl.tensor
    last_step: tl.tensor  # exclusive
    counter: tl.tensor
    slot: tl.tensor
    first_slot: tl.tensor
    pieces: tl.tensor


class Stretch(NamedTuple):
    """A gang is programs with neighbouring tiles, a unit of them at a time.

    They keep in step along K, or else each would fetch their common operand from memory anew.
    """

    gang: tl.tensor
    gangs: tl.tensor
    member: tl.tensor
    members: tl.tensor
    units: tl.tensor
    start: tl.tensor  # among all the units' steps
    end: tl.tensor


@triton.jit
def split_piece(program: tl.tensor, k_steps: tl.tensor, SPLIT_K: tl.constexpr) -> Piece:
    tile, split = program // SPLIT_K, program % SPLIT_K
    first, last = split * k_steps // SPLIT_K, (split + 1) * k_steps // SPLIT_K
    return Piece(first, last, tile, program, tile * SPLIT_K, SPLIT_K)


@triton.jit
def stretch_of(
    program: tl.tensor, members: tl.tensor, tiles: tl.tensor, k_steps: tl.tensor
) -> Stretch:
    gang, gangs, units = program // members, tl.num_programs(0) // members, tl.cdiv(tiles, members)
    start, end = gang * units * k_steps // gangs, (gang + 1) * units * k_steps // gangs
    return Stretch(gang, gangs, program % members, members, units, start, end)


@triton.jit
def streamed_piece(stretch: Stretch, unit: tl.tensor, k_steps: tl.tensor) -> Piece:
    """Its counter is also its tile's number among those that are streamed."""
    gang, gangs, member, members, units, start, end = stretch
    before, steps = unit * k_steps, units * k_steps
    first_gang = ((before + 1) * gangs - 1) // steps
    last_gang = ((before + k_steps) * gangs - 1) // steps
    slots = member * (gangs + units) + unit  # each piece has a later gang or a later unit
    return Piece(
        tl.maximum(start - before, 0), tl.minimum(end - before, k_steps), unit * members + member,
        slots + gang, slots + first_gang, last_gang - first_gang + 1,
    )  # fmt: skip


@triton.jit
def _partial_pointers(
    workspace: Workspace, slot: tl.tensor, parts: tl.tuple, PART: tl.constexpr
) -> tl.tensor:
    ROWS: tl.constexpr = parts[PART].shape[0]
    COLUMNS: tl.constexpr = parts[PART].shape[1]
    FIRST: tl.constexpr = ROWS * parts[0].shape[1]
    SIZE: tl.constexpr = FIRST * (len(parts) - 1) + ROWS * parts[len(parts) - 1].shape[1]
    within = PART * FIRST + tl.arange(0, ROWS)[:, None] * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    return workspace.partials_ptr + slot.to(tl.int64) * SIZE + within


@triton.jit
def publish_partial(
    parts: tl.tuple, workspace: Workspace, piece: Piece, SCHEDULE: tl.constexpr
) -> tl.tensor:
    """Save one piece's sums, and say whether it was the tile's last. No program ever waits."""
    for part in tl.static_range(len(parts)):
        tl.store(_partial_pointers(workspace, piece.slot, parts, part), parts[part])
    if SCHEDULE.drains_stores:  # the release below waits only for the stores of its own wave
        tl.inline_asm_elementwise(
            "s_waitcnt vmcnt(0)", "=v,~{memory}", [], tl.int32, is_pure=False, pack=1
        )
    tl.debug_barrier()  # one thread counts the arrival, after every thread's store
    counter_ptr = workspace.arrivals_ptr + piece.counter
    return tl.atomic_add(counter_ptr, 1, sem="acq_rel", scope="gpu") == piece.pieces - 1


@triton.jit
def sum_partials(
    like: tl.tuple, workspace: Workspace, piece: Piece, SCHEDULE: tl.constexpr
) -> tl.tuple:
    """Add the pieces in a fixed order, so that the answer never depends on who came last."""
    totals: tl.tuple = ()
    for part in tl.static_range(len(like)):
        total = tl.zeros(like[part].shape, like[part].dtype)
        for index in tl.range(piece.pieces, loop_unroll_factor=SCHEDULE.split_k):
            pointers = _partial_pointers(workspace, piece.first_slot + index, like, part)
            total += tl.load(pointers, cache_modifier=".cg")  # another core wrote them: skip L1
        totals += (total,)
    tl.store(workspace.arrivals_ptr + piece.counter, 0)  # ready for the next launch
    return totals
