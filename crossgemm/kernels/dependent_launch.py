"""What a program may do while the previous kernel is still running, on NVIDIA from sm_90 on.

It may read nothing, because that kernel might yet write it. But it may ask for its first operands
to be brought to the L2 cache, which every write passes through. Memory then stays busy across the
gap between two launches.
"""

import triton
import triton.language as tl


@triton.jit
def _prefetch_lines(
    matrix: tl.tuple,
    threads: tl.tensor,
    first_line: tl.tensor,
    step: tl.tensor,
    LINES: tl.constexpr,
    BYTES: tl.constexpr,
) -> None:
    pointer, lines, pitch_bytes, line_bytes, step_bytes = matrix
    size = tl.minimum(line_bytes - step * step_bytes, BYTES // 128 * 128).to(tl.int32)
    GRAIN: tl.constexpr = 64 if BYTES % 64 == 32 else 128
    EACH: tl.constexpr = BYTES // 128 * 128 // GRAIN
    for done in tl.static_range(0, LINES * EACH if BYTES % 64 else 0, threads.shape[0]):
        line, byte = (done + threads) // EACH, (done + threads) % EACH * GRAIN
        wanted = (line < LINES) & (first_line + line < lines) & (byte < size)
        address = pointer.to(tl.int64) + (first_line + line).to(tl.int64) * pitch_bytes + step * step_bytes + byte
        tl.inline_asm_elementwise(
            "{.reg .pred p; setp.ne.s32 p, $2, 0; @p prefetch.global.L2 [$1];} // $0",
            "=r,l,r", [address, wanted.to(tl.int32)], tl.int32, is_pure=False, pack=1,
        )  # fmt: skip
    for done in tl.static_range(0, 0 if BYTES % 64 else LINES, threads.shape[0]):
        line = first_line + done + threads
        address = pointer.to(tl.int64) + line.to(tl.int64) * pitch_bytes + step * step_bytes
        tl.inline_asm_elementwise(
            "{.reg .pred p; setp.gt.s32 p, $2, 0; "
            "@p cp.async.bulk.prefetch.L2.global [$1], $2;} // $0",
            "=r,l,r", [address, tl.where((done + threads < LINES) & (line < lines), size, 0)],
            tl.int32, is_pure=False, pack=1,
        )  # fmt: skip


@triton.jit
def prefetch_tile(
    ahead: tl.tuple,
    threads: tl.tensor,
    place: tl.tuple,
    step: tl.tensor,
    WALK: tl.constexpr,
    BYTES: tl.constexpr,
) -> None:
    """BYTES of each of a tile's lines from `step` on. `threads` numbers the calling threads."""
    _prefetch_lines(ahead[1], threads, place[2], step, WALK.block_n, BYTES)
    if BYTES % 128 < 64:
        _prefetch_lines(ahead[0], threads, place[1], step, WALK.block_m, BYTES)


@triton.jit
def await_previous_kernel() -> None:
    tl.extra.cuda.gdc_wait()
    tl.extra.cuda.gdc_launch_dependents()
