"""What the main loop knows at compile time."""

from typing import NamedTuple


class Form(NamedTuple):
    """A and B are the matrix unit's operands, so with weight_as_a, A holds the weights."""

    block_m: int
    block_n: int
    block_k: int
    a_step: int  # columns of A a step: block_k, or fewer where they are packed words
    mode: str  # of the loads, as access.py lists them
    a_column_major: bool
    b_column_major: bool
    batched: bool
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
