"""Padding each expert's rows to whole tiles, which some libraries leave to the server.

Each job is one launch that reads the offsets on the device, so a graph can hold it. The buffers
have room for any routing, as a server's must.
"""

from typing import NamedTuple

import torch
import triton
import triton.language as tl

from crossgemm.suite.rivals.interface import Gemm, Tokens

SLOTS_A_PROGRAM = 8  # divides every library's tile
MOST_WORDS = 4096  # that a program copies at once


class Slots(NamedTuple):
    rows: torch.Tensor  # for each slot of the padded layout; one past the last row if it is padding
    experts: torch.Tensor  # for each tile or each slot; -1 for padding
    used: torch.Tensor  # how many slots lie in tiles that hold rows


def slot_count(gemm: Gemm, tile: int) -> int:
    return (gemm.m + min(gemm.m, gemm.experts) * (tile - 1)) // tile * tile


def padded_places(gemm: Gemm, tile: int, tokens: Tokens) -> torch.Tensor:
    """Each row's slot, in plain torch."""
    ends = _ends(tokens)
    padding = -ends.diff(prepend=ends.new_zeros(1)) % tile
    rows = torch.arange(gemm.m, device=ends.device, dtype=ends.dtype)
    experts = torch.bucketize(rows, ends[:-1], right=True)
    return rows + (padding.cumsum(0) - padding)[experts]


def router_order(gemm: Gemm, tokens: Tokens) -> torch.Tensor:
    """Each gathered row's number as a router lists them: top_k for one token, then the next."""
    assert tokens.sources is not None
    ordered, rows = tokens.sources.sort(stable=True)
    choices = torch.arange(len(rows), device=rows.device) - torch.searchsorted(ordered, ordered)
    return torch.empty_like(ordered).scatter_(0, rows, (ordered * gemm.top_k + choices).int())


def in_router_order(gemm: Gemm, tokens: Tokens) -> Tokens:
    """For the kernels that read token `number // top_k` and write row `number`."""
    return tokens._replace(sources=router_order(gemm, tokens)) if gemm.top_k else tokens


def list_slots(gemm: Gemm, tile: int, tokens: Tokens, *, each_slot: bool = False) -> Slots:
    """What lies in each slot. Rows are named by `tokens.sources`, if there is one."""
    ends, count, every = _ends(tokens), slot_count(gemm, tile), 1 if each_slot else tile
    slots = Slots(ends.new_empty(count), ends.new_empty(count // every), ends.new_empty(1))
    _list_slots[(count // SLOTS_A_PROGRAM,)](
        ends,
        tokens.sources,
        *slots,
        len(tokens.values) * max(1, gemm.top_k),
        gemm.experts,
        EXPERTS=triton.next_power_of_2(gemm.experts),
        TILE=tile,
        EVERY=every,
        SLOTS=SLOTS_A_PROGRAM,
        num_warps=1,
    )
    return slots


def copy_to_slots(gemm: Gemm, tile: int, tokens: Tokens) -> Tokens:
    """The rows in their slots, with column-major scales, and the slot that ends each expert's."""
    a, scales, ends, count = tokens.values, tokens.scales, _ends(tokens), slot_count(gemm, tile)
    groups = 1 if scales is None else scales.shape[1]
    padded = Tokens(
        a.new_empty(count, gemm.k),
        None if scales is None else scales.new_empty(groups, count).mT,
        torch.empty_like(ends),
    )
    words = gemm.k * a.element_size() // 4
    step = min(triton.next_power_of_2(words), MOST_WORDS)
    _copy_to_slots[(gemm.m,)](
        a.view(torch.int32),
        scales,
        ends,
        tokens.sources,
        padded.values.view(torch.int32),
        padded.scales,
        padded.ends,
        *((0, 0) if scales is None else scales.stride()),
        count,
        words,
        groups,
        gemm.experts,
        EXPERTS=triton.next_power_of_2(gemm.experts),
        GROUPS=triton.next_power_of_2(groups),
        TILE=tile,
        STEP=step,
    )
    return padded


def _ends(tokens: Tokens) -> torch.Tensor:
    assert tokens.ends is not None
    return tokens.ends


@triton.jit
def _runs(
    ends_ptr: tl.tensor, experts: tl.tensor, EXPERTS: tl.constexpr, TILE: tl.constexpr
) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """Each expert's first row, its number of rows, and its first slot."""
    expert = tl.arange(0, EXPERTS)
    starts = tl.load(ends_ptr + expert - 1, (expert > 0) & (expert < experts), other=0)
    sizes = tl.load(ends_ptr + expert, expert < experts, other=0) - starts
    padded = tl.cdiv(sizes, TILE) * TILE
    return starts, sizes, tl.cumsum(padded, 0) - padded


@triton.jit
def _list_slots(
    ends_ptr: tl.tensor,
    index_ptr: tl.tensor,
    rows_ptr: tl.tensor,
    experts_ptr: tl.tensor,
    used_ptr: tl.tensor,
    no_row: tl.tensor,
    experts: tl.tensor,
    EXPERTS: tl.constexpr,
    TILE: tl.constexpr,
    EVERY: tl.constexpr,
    SLOTS: tl.constexpr,
) -> None:
    starts, sizes, firsts = _runs(ends_ptr, experts, EXPERTS, TILE)
    first = tl.program_id(0) * SLOTS
    owns = (firsts <= first) & (first < firsts + sizes)  # one expert, or none
    slots = first + tl.arange(0, SLOTS)
    filled = slots < tl.sum(tl.where(owns, firsts + sizes, 0))
    rows = slots + tl.sum(tl.where(owns, starts - firsts, 0))
    if index_ptr is not None:
        rows = tl.load(index_ptr + rows, filled)
    tl.store(rows_ptr + slots, tl.where(filled, rows, no_row))
    expert = tl.sum(tl.where(owns, tl.arange(0, EXPERTS), 0))
    tl.store(experts_ptr + slots // EVERY, tl.where(filled, expert, -1), slots % EVERY == 0)
    if first == 0:
        tl.store(used_ptr, tl.sum(tl.cdiv(sizes, TILE)) * TILE)


@triton.jit
def _copy_to_slots(
    a_ptr: tl.tensor,
    scales_ptr: tl.tensor,
    ends_ptr: tl.tensor,
    index_ptr: tl.tensor,
    padded_ptr: tl.tensor,
    padded_scales_ptr: tl.tensor,
    padded_ends_ptr: tl.tensor,
    scale_row_stride: tl.tensor,
    scale_group_stride: tl.tensor,
    slots: tl.tensor,
    words: tl.tensor,
    groups: tl.tensor,
    experts: tl.tensor,
    EXPERTS: tl.constexpr,
    GROUPS: tl.constexpr,
    TILE: tl.constexpr,
    STEP: tl.constexpr,
) -> None:
    row = tl.program_id(0)
    token = row
    if index_ptr is not None:
        token = tl.load(index_ptr + row)
    source, columns = a_ptr + token.to(tl.int64) * words, tl.arange(0, STEP)
    head = tl.load(source + columns, columns < words)  # on its way while the slot is worked out
    if scales_ptr is not None:
        group = tl.arange(0, GROUPS)
        of_token = scales_ptr + token * scale_row_stride
        scales = tl.load(of_token + group * scale_group_stride, group < groups)

    starts, sizes, firsts = _runs(ends_ptr, experts, EXPERTS, TILE)
    slot = row + tl.sum(tl.where((starts <= row) & (row < starts + sizes), firsts - starts, 0))
    target = padded_ptr + slot.to(tl.int64) * words
    tl.store(target + columns, head, columns < words)
    for start in range(STEP, words, STEP):
        inside = start + columns < words
        tl.store(target + start + columns, tl.load(source + start + columns, inside), inside)
    if scales_ptr is not None:
        tl.store(padded_scales_ptr + group * slots + slot, scales, group < groups)
    if row == 0:
        expert = tl.arange(0, EXPERTS)
        tl.store(padded_ends_ptr + expert, firsts + sizes, expert < experts)
