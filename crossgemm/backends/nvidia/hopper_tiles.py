"""Every way that Hopper's CUDA kernel can be cut up for a kind of problem.

One side of a tile, its rows, is dealt to consumer warpgroups in parts of 64. The other, its width,
is the matrix instruction's N. The rows are tokens, or with swap-AB features.
"""

import math
from collections.abc import Iterator
from functools import cache
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from crossgemm.specs import Problem

SHARED_BYTES = {1: 232448, 2: 115712}  # by blocks on an SM
# A consumer thread's registers, by consumer warpgroups and blocks on an SM.
REGISTERS = {(1, 1): 255, (2, 1): 232, (3, 1): 160, (4, 1): 112, (1, 2): 168, (2, 2): 96}
GATHERING_REGISTERS = {(1, 1): 255, (2, 1): 224, (3, 1): 152, (1, 2): 128}
BOOKKEEPING_REGISTERS = 32
WIDTHS = (*range(8, 144, 8), *range(144, 257, 16))
# One instruction must fit the registers that a thread starts with, by consumer warpgroups.
WIDEST = {3: 192, 4: 128}
CLUSTERS = ((1, 1), (2, 1), (1, 2), (2, 2), (4, 1), (1, 4))  # blocks along M and N
SPLITS = (1, 2, 3, 4, 6, 8)
LARGEST_CLUSTER = 8


class Kind(NamedTuple):
    """All of a problem that limits its tiles."""

    operand_bytes: int
    weight_bits: int
    is_packed: bool
    is_integer: bool
    promotes: bool
    has_blocks: bool
    interleave: int
    gathered: bool

    @classmethod
    def of(cls, problem: Problem, promotes: bool) -> "Kind":
        return cls(
            *(problem.operand_bytes, problem.weight_bits, problem.is_packed),
            *(problem.a_dtype == "int8", promotes, problem.scaling == "block"),
            *(problem.interleave, problem.gathered),
        )


class Tile(NamedTuple):
    """One tile, or with an array in each field, many."""

    m: Any
    n: Any
    k: Any
    swaps: Any
    consumers: Any
    mma_parts: Any  # instructions that cover the width
    blocks_per_sm: Any
    stages: Any
    cluster_m: Any
    cluster_n: Any
    split_k: Any


@cache
def tiles_for(kind: Kind) -> Tile:
    found = []
    for tile, inbox_bytes in _single_blocks(kind):
        for (cluster_m, cluster_n), split_k in product(CLUSTERS, SPLITS):
            sharers = cluster_m * cluster_n
            warps = 4 * tile.consumers
            if (
                sharers * split_k <= LARGEST_CLUSTER
                and (sharers == 1 or tile.blocks_per_sm == 1)
                and (cluster_n == 1 or not kind.gathered)
                and -(-warps // split_k) * (split_k - 1) * 4 * tile.m * tile.n
                <= warps * inbox_bytes
            ):
                found.append((*tile[:-3], cluster_m, cluster_n, split_k))
    return Tile(*np.array(found, dtype=np.int64).reshape(-1, len(Tile._fields)).T)


def _single_blocks(kind: Kind) -> Iterator[tuple[Tile, int]]:
    """Each with the room that its stages leave for split-K's sums."""
    budgets = GATHERING_REGISTERS if kind.gathered else REGISTERS
    for ((consumers, blocks), registers), parts, swaps, width in product(
        budgets.items(), (1, 2), (False, True), WIDTHS
    ):
        rows = 64 * consumers * parts
        m, n = (width, rows) if swaps else (rows, width)
        mma_parts = _mma_parts(kind, registers, parts, swaps, width)
        if rows > 256 or not mma_parts or not _suits(kind, swaps, width):
            continue
        if width > WIDEST.get(consumers, 256) or (consumers == 1 and parts * width > 256):
            continue
        for slabs in (1, 2, 4, 8) if kind.is_packed else (1, 2, 4):
            k = slabs * 128 // kind.operand_bytes
            stage_bytes = k * (m * kind.operand_bytes * 8 + n * kind.weight_bits) // 8
            scale_bytes = n * k // 8 if kind.is_packed else (4 * m + 64) * slabs * kind.has_blocks
            buffer_bytes = consumers * 128 * (min(width, 64) if swaps else 64)
            stages = (SHARED_BYTES[blocks] - buffer_bytes - 4096) // (stage_bytes + scale_bytes)
            if 3 <= stages <= 24:
                tile = Tile(m, n, k, swaps, consumers, mma_parts, blocks, stages, 1, 1, 1)
                yield tile, (stages - 1) * stage_bytes


def _mma_parts(kind: Kind, registers: int, parts: int, swaps: bool, width: int) -> int:
    """The fewest instructions across the width with which the registers suffice, or 0."""
    left = registers - BOOKKEEPING_REGISTERS - parts * width // 2
    if not kind.promotes:
        return int(left >= (24 * parts if kind.is_packed else 0))
    for mma_parts in (1, 2):
        mma_n = width // mma_parts
        runs = -(-mma_n // math.gcd(width, 128))
        factors = (mma_n // 4 if swaps else 2 * runs) * kind.has_blocks
        if mma_n % 8 == 0 and left + 8 >= mma_n // 2 + factors:
            return mma_parts
    return 0


def _suits(kind: Kind, swaps: bool, width: int) -> bool:
    if (kind.is_packed and not swaps) or (not swaps and width < 16):
        return False
    if width % 16 and ((kind.is_integer and width > 32) or (kind.has_blocks and not swaps)):
        return False
    if not kind.interleave:
        return True
    if swaps:  # a thread's two rows are 8 apart
        return kind.interleave == 8
    return kind.interleave >= 8 and width % (2 * kind.interleave) == 0
