"""A kernel with @triton.autotune, whose configs are each checked:

crossgemm check --plugin examples/autotuned_kernel.py --provider autotuned
"""

import torch
import triton
import triton.language as tl

import crossgemm

DEVICE = triton.runtime.driver.active.get_active_torch_device()
WARPS = 4 if triton.runtime.driver.active.get_current_target().backend == "cuda" else 8
TILES = [(128, 128), (64, 128)]


@triton.autotune(
    [triton.Config({"ROWS": rows, "COLUMNS": columns}, WARPS) for rows, columns in TILES],
    key=["M", "N", "K"],
)
@triton.jit
def tiles(
    a_ptr, b_ptr, c_ptr, M, N, K, b_step_k, b_step_n, ROWS: tl.constexpr, COLUMNS: tl.constexpr
):
    rows = tl.program_id(0) * ROWS + tl.arange(0, ROWS)[:, None]
    columns = tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    acc = tl.zeros((ROWS, COLUMNS), tl.float32)
    for step in range(tl.cdiv(K, 64)):
        depth = step * 64 + tl.arange(0, 64)
        ka, kb = depth[None, :], depth[:, None]
        a = tl.load(a_ptr + rows * K + ka, (rows < M) & (ka < K), other=0.0)
        b = tl.load(b_ptr + kb * b_step_k + columns * b_step_n, (columns < N) & (kb < K), other=0.0)
        acc = tl.dot(a, b, acc)
    tl.store(c_ptr + rows * N + columns, acc, (rows < M) & (columns < N))


@crossgemm.provider(
    "autotuned", workloads=["matmul-fp16"], needs=["2d", "contiguous", "int32-offsets"]
)
def autotuned(a, b):
    (m, k), n = a.shape, b.shape[1]
    out = torch.empty(m, n, dtype=a.dtype, device=DEVICE)

    def grid(config):
        return triton.cdiv(m, config["ROWS"]), triton.cdiv(n, config["COLUMNS"])

    tiles[grid](a, b, out, m, n, k, *b.stride())
    return out
