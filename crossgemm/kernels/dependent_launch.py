"""What a program may do while the previous kernel is still running, on NVIDIA from sm_90 on.

It may read nothing, because that kernel might yet write it. But it may ask for its first weights
to be brought to the L2 cache, which every write passes through. Memory then stays busy across the
gap between two launches.
"""

from typing import NamedTuple

import triton
import triton.language as tl

from crossgemm.kernels.launch import View
from crossgemm.specs import KernelConfig, Problem


class Prefetch(NamedTuple):
    """The weights as bytes. A line is one output feature's weights, contiguous along K."""

    pointer: tl.tensor
    lines: tl.tensor
    pitch_bytes: tl.tensor  # from one line to the next
    line_bytes: tl.tensor
    step_bytes: tl.tensor  # of a line, that one K step reads


def prefetch_for(b: View, problem: Problem, config: KernelConfig) -> Prefetch | None:
    if not config.prefetch_bytes:
        return None
    if not config.dependent_launch or not problem.can_prefetch or config.prefetch_bytes % 16:
        raise ValueError("a prefetch needs a dependent launch on two aligned K-contiguous matrices")
    (depth, lines), (_, pitch) = b.shape, b.strides
    step_bytes = config.block_k * problem.weight_bits // 8
    return Prefetch(b, lines, pitch * b.itemsize, depth * b.itemsize // 16 * 16, step_bytes)


@triton.jit
def prefetch_weights(
    weights: Prefetch,
    threads: tl.tensor,
    first_line: tl.tensor,
    step: tl.tensor,
    LINES: tl.constexpr,
    BYTES: tl.constexpr,
) -> None:
    """BYTES of each of a tile's lines, from `step` on. `threads` numbers the calling threads."""
    pointer, lines, pitch_bytes, line_bytes, step_bytes = weights
    size = tl.minimum(line_bytes - step * step_bytes, BYTES).to(tl.int32)
    for done in tl.static_range(0, LINES, threads.shape[0]):
        line = first_line + done + threads
        address = pointer.to(tl.int64) + line.to(tl.int64) * pitch_bytes + step * step_bytes
        tl.inline_asm_elementwise(
            "{.reg .pred p; setp.gt.s32 p, $2, 0; "
            "@p cp.async.bulk.prefetch.L2.global [$1], $2;} // $0",
            "=r,l,r", [address, tl.where((done + threads < LINES) & (line < lines), size, 0)],
            tl.int32, is_pure=False, pack=1,
        )  # fmt: skip


@triton.jit
def await_previous_kernel() -> None:
    """Returns once it has finished and flushed, and lets the next kernel start up in turn."""
    tl.extra.cuda.gdc_wait()
    tl.extra.cuda.gdc_launch_dependents()
