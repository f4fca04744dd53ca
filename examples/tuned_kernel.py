"""The kernel of autotuned_kernel.py, with crossgemm's tuner in place of Triton's:

crossgemm tune --plugin examples/tuned_kernel.py --workload matmul-fp16 --shape 4096x4096x4096
"""

import triton
from autotuned_kernel import tiles

import crossgemm

CONFIGS = [
    {"ROWS": rows, "COLUMNS": columns, "num_warps": warps, "num_stages": 3}
    for rows, columns, warps in [(128, 128, 4), (64, 128, 4), (128, 256, 8)]
]


@crossgemm.provider(
    "tuned", workloads=["matmul-fp16"], needs=["2d", "contiguous", "int32-offsets"], configs=CONFIGS
)
def tuned(a, b, config):
    (m, k), n = a.shape, b.shape[1]
    out = a.new_empty(m, n)
    grid = triton.cdiv(m, config["ROWS"]), triton.cdiv(n, config["COLUMNS"])
    tiles.fn[grid](a, b, out, m, n, k, *b.stride(), **config)  # fn is under the autotuner
    return out
