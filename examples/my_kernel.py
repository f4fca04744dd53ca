"""Your own kernel in the suite:

crossgemm check --plugin examples/my_kernel.py --provider mine
crossgemm run --plugin examples/my_kernel.py --workload matmul-fp16
"""

import triton
import triton.language as tl

import crossgemm

BLOCK = 64


@triton.jit
def square_tiles(a_ptr, w_ptr, c_ptr, M, N, K, BLOCK: tl.constexpr):
    rows = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)[:, None]
    columns = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)[None, :]
    depth = tl.arange(0, BLOCK)
    acc = tl.zeros((BLOCK, BLOCK), tl.float32)
    for k in range(0, K, BLOCK):
        ka, kw = k + depth[None, :], k + depth[:, None]
        a = tl.load(a_ptr + rows * K + ka, (rows < M) & (ka < K), other=0.0)
        w = tl.load(w_ptr + columns * K + kw, (columns < N) & (kw < K), other=0.0)
        acc = tl.dot(a, w, acc)
    tl.store(c_ptr + rows * N + columns, acc, (rows < M) & (columns < N))


def pack(a, b):
    """Untimed, as a server lays out its weights once."""
    return a, b.T.contiguous()


@crossgemm.provider(
    "mine",
    workloads=["matmul-fp16", "matmul-bf16"],
    needs=["2d", "contiguous", "int32-offsets"],
    prepare=pack,
)
def mine(a, weight):
    (m, k), n = a.shape, len(weight)
    out = a.new_empty(m, n)
    square_tiles[triton.cdiv(m, BLOCK), triton.cdiv(n, BLOCK)](a, weight, out, m, n, k, BLOCK)
    return out
