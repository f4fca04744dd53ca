"""What a kernel knows at compile time."""

from typing import NamedTuple


class Form(NamedTuple):
    """A and B are the matrix unit's operands, so with weight_as_a, A holds the weights."""

    block_m: int
    block_n: int  # of the first accumulator
    second_n: int  # of the second, if there is one
    block_k: int
    a_step: int  # columns of A a step: block_k, or fewer where they are packed words
    swapped: bool
    a_mode: str  # of the loads, as access.py lists them
    b_mode: str
    a_column_major: bool
    b_column_major: bool
    a_batched: bool
    b_batched: bool
    ragged_k: bool
    promote_every: int
    waits: bool  # for the matrix unit, at the end of each step
    # For scales that vary along K.
    group_size: int = 0
    groups: int = 1  # that a step touches
    a_rows_per_scale: int = 1
    b_columns_per_scale: int = 1
    scale_mode: str = "pointers"
    scale_stages: int | None = None  # if given, loads that feed no matrix operand are prefetched
    packed_type: str = ""  # a key of specs.WEIGHT_BITS
    deferred_bits: int = 0  # the sum must still be multiplied by two to this power


class Walk(NamedTuple):
    """The order of the tiles, whose sizes are in the problem's M and N."""

    block_m: int
    block_n: int
    group: int
    row_bands: bool
    batched: bool
    experts: int  # rounded up to a power of two; 0 if there are none
    # TMA is slow to fill zeros, so the last tile steps back inside the matrix. Where it overlaps
    # its neighbour, both store the same bits.
    rows_inside: bool
    column_grain: int  # its first column stays a multiple of this; 0 if it does not step back


class Finish(NamedTuple):
    """What becomes of a tile's sums."""

    scaling: str
    interleave: int  # of gate and up, or 0
    largest_code: float  # of an FP8 result, or 0
    slice_n: int  # columns stored at once
    mode: str = ""  # of the stores
    batched: bool = False


class Schedule(NamedTuple):
    """How programs come by their tiles. The fields are a KernelConfig's."""

    persistent: bool
    flatten: bool
    warp_specialize: bool
    split_k: int
    chiplets: int
    dependent_launch: bool
    prefetch_bytes: int
    threads: int
