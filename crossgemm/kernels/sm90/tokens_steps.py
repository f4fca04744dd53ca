"""One warpgroup's K loop over its share of a tile: one or two parts of 64 rows.

The second part lies SHARE.down rows below the first, or else beside it with weights of its own.
"""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia import hopper

from crossgemm.kernels.sm90.pipeline import LANES, release, stage_of, wait_full

PART_M = gl.constexpr(64)
CONSUMERS = gl.constexpr(2)


@gluon.jit
def _zeroed_part(weights: gl.tensor) -> gl.tensor:
    TYPE: gl.constexpr = gl.int32 if weights.dtype == gl.int8 else gl.float32
    DEPTH: gl.constexpr = 256 // weights.dtype.primitive_bitwidth
    WIDTH: gl.constexpr = weights.shape[1]
    SUMS: gl.constexpr = gl.NVMMADistributedLayout([3, 0], [4, 1], [16, WIDTH, DEPTH])
    return gl.zeros((PART_M, WIDTH), TYPE, SUMS)


@gluon.jit
def zeroed_parts(stages: gl.tuple, SHARE: gl.constexpr) -> gl.tuple:
    parts = ()
    for part in gl.static_range(SHARE.parts):
        parts += (_zeroed_part(stages[1][part % len(stages[1])]),)
    return parts


@gluon.jit
def _block_scales(
    stages: gl.tuple, stage: gl.tensor, like: gl.tensor, TOP: gl.constexpr, PART: gl.constexpr
) -> gl.tensor:
    ROWS: gl.constexpr = gl.SliceLayout(1, like.type.layout)
    of_rows = stages[2].index(stage).slice(TOP, PART_M).load(ROWS)
    return (of_rows * stages[3].index(stage).slice(PART * LANES // 2, 1).load(ROWS))[:, None]


@gluon.jit
def _operands(
    stages: gl.tuple, stage: gl.tensor, PART: gl.constexpr, SHARE: gl.constexpr, TOP: gl.constexpr
) -> tuple[gl.tensor, gl.tensor]:
    tokens = stages[0].index(stage).slice(TOP + PART * SHARE.down, PART_M)
    return tokens, stages[1][PART % len(stages[1])].index(stage).permute((1, 0))


@gluon.jit
def multiply_through(
    stages: gl.tuple,
    ring: gl.tuple,
    turn: gl.tensor,
    steps: gl.tensor,
    SHARE: gl.constexpr,
    TOP: gl.constexpr,
) -> gl.tuple:
    """The matrix unit keeps the sums, and each step is queued while the one before it runs."""
    STAGES: gl.constexpr = stages[0].shape[0]
    totals = zeroed_parts(stages, SHARE)
    for step in range(steps):
        wait_full(ring, turn + step, STAGES)
        pending = ()
        for part in gl.static_range(SHARE.parts):
            a, b = _operands(stages, stage_of(turn + step, STAGES), part, SHARE, TOP)
            pending += (hopper.warpgroup_mma(a, b, totals[part], is_async=True),)
        totals = _await_parts(pending, SHARE.parts)
        release(ring, turn + step - 1, STAGES, step > 0)
    totals = _await_parts(totals, 0)
    release(ring, turn + steps - 1, STAGES, steps > 0)
    return totals


@gluon.jit
def _await_parts(parts: gl.tuple, IN_FLIGHT: gl.constexpr) -> gl.tuple:
    ready = hopper.warpgroup_mma_wait(IN_FLIGHT, deps=parts)
    return (ready,) if len(parts) == 1 else ready


@gluon.jit
def _promote(partial: gl.tensor, scale: gl.tensor, total: gl.tensor) -> gl.tensor:
    # A pure form sinks below the next multiplication, keeps two partial sums alive, and spills.
    if scale is None:
        total = gl.inline_asm_elementwise(
            "add.rn.f32 $0, $1, $2;", "=f,f,f", [partial, total], gl.float32, is_pure=False, pack=1
        )
    else:
        total = gl.inline_asm_elementwise(
            "fma.rn.f32 $0, $1, $2, $3;",
            "=f,f,f,f", [partial, scale, total], gl.float32, is_pure=False, pack=1,
        )  # fmt: skip
    return total


@gluon.jit
def baton(ACTION: gl.constexpr, FIRST: gl.constexpr, SHARE: gl.constexpr) -> None:
    """With "sync" a consumer waits for its turn at the matrix unit, which "arrive" gives it.

    Left alone, two that promote can fall into step. Triton numbers its own barriers from 0.
    """
    BARRIER: gl.constexpr = "14" if FIRST else "15"
    if SHARE.promotes and SHARE.parts > 1:
        gl.inline_asm_elementwise(
            "bar." + ACTION + " " + BARRIER + ", 256; // $0",
            "=r", [], gl.int32, is_pure=False, pack=1,
        )  # fmt: skip


@gluon.jit
def _promoting_step(
    totals: gl.tuple,
    partials: gl.tuple,
    stages: gl.tuple,
    ring: gl.tuple,
    turn: gl.tensor,
    step: gl.tensor,
    steps: gl.tensor,
    SHARE: gl.constexpr,
    TOP: gl.constexpr,
) -> gl.tuple:
    """All that can be is done while the matrix unit is busy, between the issue and the wait."""
    STAGES: gl.constexpr = stages[0].shape[0]
    stage = stage_of(turn, STAGES)
    promoted, used = (), partials[:0]
    for part in gl.static_range(SHARE.parts):
        a, b = _operands(stages, stage, part, SHARE, TOP)
        partial = partials[part] if part < len(partials) else used[0]
        baton("sync", TOP == 0, SHARE)
        pending = hopper.warpgroup_mma(a, b, partial, use_acc=False, is_async=True)
        baton("arrive", TOP != 0, SHARE)
        if part == 0:
            release(ring, turn - 1, STAGES, step > 0)
        if len(stages) > 2:
            scales = _block_scales(stages, stage, partial, TOP + part * SHARE.down, part)
        if part == SHARE.parts - 1:
            wait_full(ring, turn + 1, STAGES, step + 1 < steps)
        partial = hopper.warpgroup_mma_wait(0, deps=(pending,))
        promoted += (_promote(partial, scales if len(stages) > 2 else None, totals[part]),)
        used = used + (partial,) if part < len(partials) else (partial,)
    return promoted, used


@gluon.jit
def multiply_promoting(
    stages: gl.tuple,
    ring: gl.tuple,
    turn: gl.tensor,
    steps: gl.tensor,
    SHARE: gl.constexpr,
    TOP: gl.constexpr,
) -> gl.tuple:
    """The matrix unit sums one step of FP8, which is then added in fp32 with any block scales."""
    STAGES: gl.constexpr = stages[0].shape[0]
    totals = zeroed_parts(stages, SHARE)
    # Parts of one width take turns with one set of registers.
    partials = totals[:1] if totals[0].shape[1] == totals[SHARE.parts - 1].shape[1] else totals
    wait_full(ring, turn, STAGES, steps > 0)
    for step in range(steps):
        totals, partials = _promoting_step(
            totals, partials, stages, ring, turn + step, step, steps, SHARE, TOP
        )
    release(ring, turn + steps - 1, STAGES, steps > 0)
    return totals
