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

from crossgemm.backends.configs.tiling import ceil_div, covering_block
from crossgemm.specs import DTYPE_BYTES, MX_BLOCK, NV_BLOCK, Problem

ALONE_BYTES, PAIRED_BYTES = 232448, 115712  # of shared memory, for one block on an SM and for two
# A consumer thread's registers, by consumer warpgroups and blocks on an SM.
REGISTERS = {(1, 1): 255, (2, 1): 232, (3, 1): 160, (4, 1): 112, (1, 2): 168, (2, 2): 96}
COPYING_REGISTERS = {(1, 1): 255, (2, 1): 224, (3, 1): 152, (1, 2): 128}
BOOKKEEPING_REGISTERS = 32
UNPACKING_REGISTERS = 24  # for each part
WIDTHS = range(8, 257, 8)
# One instruction must fit the registers that a thread starts with, by consumer warpgroups.
WIDEST = {3: 192, 4: 128}
CLUSTERS = ((1, 1), (2, 1), (1, 2), (2, 2), (4, 1), (1, 4), (4, 2), (2, 4))  # blocks along M and N
SPLITS = (1, 2, 3, 4, 5, 6, 8)
LARGEST_CLUSTER = 8
MOST_EXPONENTS = 1408  # of a stage
ENOUGH_STAGES = 8  # to hide the latency of memory


class Kind(NamedTuple):
    """All of a problem that limits its tiles."""

    operand_bytes: int
    weight_bits: int
    is_packed: bool
    is_integer: bool
    promotes: bool
    scaling: str
    group_size: int
    zero_points: bool
    interleave: int
    gathered: bool
    slice_pitch: int  # bytes of a token's results in a store's buffer, with swap-AB
    routing_bytes: int
    is_portable: bool = False  # the Triton kernel, whose tiles hopper_portable.py lists

    @classmethod
    def of(cls, problem: Problem, promotes: bool) -> "Kind":
        return cls(
            operand_bytes=problem.operand_bytes,
            weight_bits=problem.weight_bits,
            is_packed=problem.is_packed,
            is_integer=problem.a_dtype == "int8",
            promotes=promotes,
            scaling="row" if problem.format.has_tensor_scale else problem.scaling,  # as stored
            group_size=problem.group_size,
            zero_points=problem.zero_points,
            interleave=problem.interleave,
            gathered=problem.gathered,
            slice_pitch=256 if problem.out_dtype == "int32" else 128,
            routing_bytes=problem.experts and 8 + 8 * covering_block(problem.experts, 32, 1024),
        )

    @property
    def has_blocks(self) -> bool:
        return self.scaling == "block"

    @property
    def has_exponents(self) -> bool:
        """As MXFP8 does."""
        return self.scaling == "mx" and not self.is_packed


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
    streams: Any = 0  # stream-K, which only the portable kernel has
    lone_stages: Any = 0  # that fit if a block has just one tile, and stores it through them

    @property
    def rows(self) -> Any:
        return np.where(self.swaps, self.n, self.m)

    @property
    def cluster_size(self) -> Any:
        return self.cluster_m * self.cluster_n * self.split_k

    @property
    def local_splits(self) -> Any:
        """Warpgroups that have the same rows, and split each step's K."""
        return -(-64 * self.consumers // self.rows)

    def where(self, chosen: Any) -> "Tile":
        rows = np.flatnonzero(chosen)
        return Tile(
            *(field[rows] if np.ndim(field) else np.full(len(rows), field) for field in self)
        )


@cache
def tiles_for(kind: Kind) -> Tile:
    blocks = np.array(list(_single_blocks(kind)))
    clusters = np.array([(*sharers, split) for sharers, split in product(CLUSTERS, SPLITS)])
    pairs = np.repeat(blocks, len(clusters), axis=0), np.tile(clusters, (len(blocks), 1))
    m, n, k, swaps, consumers, mma_parts, blocks_per_sm, *cluster = np.hstack(pairs).T
    tile = Tile(m, n, k, swaps, consumers, mma_parts, blocks_per_sm, 0, *cluster)

    # Shared memory, as kernels/sm90/cuda/layout.cuh shares it out
    shared_bytes = np.where(blocks_per_sm == 1, ALONE_BYTES, PAIRED_BYTES)
    stage_bytes = k * (m * kind.operand_bytes * 8 + n * kind.weight_bits) // 8
    scale_bytes = -(-k // (kind.group_size or k)) * _bytes_per_group(kind, m, n)
    warps = 4 * consumers // tile.local_splits
    inbox_bytes = -(-warps // tile.split_k) * (tile.split_k * tile.local_splits - 1) * 4 * m * n
    inbox_bytes //= warps
    buffer_bytes = consumers * np.minimum(np.where(swaps, m, 64) * kind.slice_pitch, 8192)
    free_bytes = shared_bytes - 8 - kind.routing_bytes
    if kind.scaling == "row":
        free_bytes -= consumers * 4 * (m * n // tile.rows + 4 * tile.rows // warps)
    free_bytes -= np.where(inbox_bytes > shared_bytes // 12, 0, inbox_bytes)
    stages = (free_bytes - buffer_bytes) // (stage_bytes + scale_bytes + 16)
    lone_stages = free_bytes // (stage_bytes + scale_bytes + 16)
    has_room = (inbox_bytes + buffer_bytes <= lone_stages * stage_bytes) & (stages < ENOUGH_STAGES)
    tile = tile._replace(stages=stages, lone_stages=np.where(has_room, lone_stages, stages))

    usable = (stages >= 3) & (stages <= 24) & (inbox_bytes <= stages * stage_bytes)
    usable &= tile.cluster_size <= LARGEST_CLUSTER
    usable &= (tile.cluster_size == tile.split_k) | (blocks_per_sm == 1)
    usable &= (tile.cluster_n == 1) | (not kind.gathered)
    # Beside consumers that unpack, the threads that gather fall behind the shortest steps.
    usable &= (k > 64) | (not (kind.gathered and kind.is_packed))
    # These spill: a producer that holds many exponents, and the widest tile with row scales.
    usable &= ((m + n) * k <= MOST_EXPONENTS * MX_BLOCK) | (not kind.has_exponents)
    usable &= (n < 256) | (swaps == 1) | (tile.cluster_size == 1) | (kind.scaling != "row")
    return tile.where(usable)


def defers_stores(problem: Problem, kind: Kind, tile: Tile) -> Any:
    """Whether results can wait in registers through the next tile, about as gemm.cu decides it."""
    budgets = _register_budgets(kind)
    forms = [(tile.consumers == one) & (tile.blocks_per_sm == blocks) for one, blocks in budgets]
    sums = tile.m * tile.n * tile.local_splits / (128 * tile.consumers)
    results = sums * DTYPE_BYTES[problem.out_dtype] / (8 if problem.interleave else 4)
    others = BOOKKEEPING_REGISTERS + kind.promotes * sums / 2 + kind.is_packed * UNPACKING_REGISTERS
    fits = sums + results + others <= np.select(forms, list(budgets.values()))
    return fits & (not kind.is_portable)


def _register_budgets(kind: Kind) -> dict[tuple[int, int], int]:
    return COPYING_REGISTERS if kind.gathered or kind.has_exponents else REGISTERS


def _single_blocks(kind: Kind) -> Iterator[tuple[int, ...]]:
    """Tile's fields before `stages`."""
    budgets = _register_budgets(kind)
    for ((consumers, blocks), registers), rows, swaps, width in product(
        budgets.items(), (64, 128, 192, 256), (False, True), WIDTHS
    ):
        local = ceil_div(64 * consumers, rows)
        parts, left_over = divmod(rows * local, 64 * consumers)
        if left_over or parts > 2 or (local > 1 and not kind.is_packed) or local == 3:
            continue
        if width > WIDEST.get(consumers, 256) or (consumers == 1 and parts * width > 256):
            continue
        mma_parts = _mma_parts(kind, registers, parts, swaps, width)
        if mma_parts and _suits(kind, swaps, width):
            m, n = (width, rows) if swaps else (rows, width)
            for k in (64, 128, 256, 512):
                if k * kind.operand_bytes >= 128 and (local == 1 or k >= 128 * local):
                    yield m, n, k, swaps, consumers, mma_parts, blocks


def _bytes_per_group(kind: Kind, m: Any, n: Any) -> Any:
    if kind.group_size == NV_BLOCK:
        return n
    if kind.is_packed and not kind.has_blocks:
        return (2 + 2 * kind.zero_points) * n * bool(kind.group_size)
    if kind.has_exponents:
        return 4 * (m + n)
    return (4 * m * (not kind.is_packed) + 64) * kind.has_blocks


def _mma_parts(kind: Kind, registers: int, parts: int, swaps: bool, width: int) -> int:
    """The fewest instructions across the width with which the registers suffice, or 0."""
    left = registers - BOOKKEEPING_REGISTERS - parts * width // 2
    if not kind.promotes:
        return int(left >= (UNPACKING_REGISTERS * parts if kind.is_packed else 0))
    for mma_parts in (1, 2):
        mma_n = width // mma_parts
        runs = -(-mma_n // math.gcd(width, 128))
        factors = (mma_n // 4 if swaps else 2 * runs) * kind.has_blocks + 24 * kind.has_exponents
        if mma_n % 8 == 0 and left + 8 >= mma_n // 2 + factors:
            return mma_parts
    return 0


def _suits(kind: Kind, swaps: bool, width: int) -> bool:
    if (kind.is_packed and not swaps) or (not swaps and width < 16):
        return False
    if width % 16 and ((kind.is_integer and width > 32) or (kind.has_blocks and not swaps)):
        return False
    if width % 16 and width > 144 and not swaps:  # layers' sizes are rounder than token counts
        return False
    if not kind.interleave:
        return True
    if swaps:  # a thread's two rows are 8 apart
        return kind.interleave == 8
    return kind.interleave >= 8 and width % (2 * kind.interleave) == 0
