"""Prints the host's microseconds for one call of each op, its output's allocation included.

python -m scripts.host_time
"""

import statistics
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import torch

import crossgemm
from crossgemm.backends.base import Backend
from crossgemm.backends.registry import live_backend

SHAPES = ((16, 1024, 8192), (1024, 4096, 1024))  # the first splits K
BATCHES, BATCH = 21, 50  # a batch never fills the launch queue
EXPERTS = 2


def op_arguments(m: int, n: int, k: int, backend: Backend) -> dict[str, tuple[Any, ...]]:
    """New random arguments for each op, by its name."""
    draw = partial(torch.randn, dtype=torch.bfloat16, device=backend.torch_device)
    x, weights = draw(m, k), draw(EXPERTS, n, k)
    quantize = partial(
        crossgemm.quantize, format="fp8-row", fp8_dtype=getattr(torch, backend.fp8_dtype)
    )
    (a, scale_a), (b, scale_b) = quantize(x), quantize(weights[0].T, operand="b")
    offsets = torch.tensor([m // 2, m], dtype=torch.int32, device=x.device)
    return {
        "matmul": (x, weights[0].T),
        "scaled_matmul": (a, b, scale_a, scale_b),
        "dequant_matmul": (x, crossgemm.quantize_weight(weights[0], "w4a16")),
        "swiglu_matmul": (x, crossgemm.pack_swiglu(*weights)),
        "grouped_matmul": (x, weights.mT, offsets),
        "swiglu_mxfp8": (x,),
        "swiglu_mxfp8_backward": (x, draw(m, k // 2)),
    }


def host_microseconds(call: Callable[[], object], synchronize: Callable[[], None]) -> float:
    seconds = []
    for _ in range(BATCHES):
        synchronize()
        start = time.perf_counter()
        for _ in range(BATCH):
            call()
        seconds.append(time.perf_counter() - start)
    return statistics.median(seconds) / BATCH * 1e6


def main() -> None:
    backend = live_backend()
    if backend.interpreted:
        raise SystemExit("host_time needs a GPU: the interpreter runs the kernels on the host")
    rows: dict[str, list[Callable[[], object]]] = {}
    for shape in SHAPES:
        arguments = op_arguments(*shape, backend)
        rows.setdefault("torch.matmul", []).append(partial(torch.matmul, *arguments["matmul"]))
        for name, given in arguments.items():
            rows.setdefault(name, []).append(partial(getattr(crossgemm, name), *given))

    rows["matmul"][0]()  # Triton must start its driver in one thread
    with ThreadPoolExecutor(len(rows), initializer=backend.synchronize) as compiling:
        list(compiling.map(lambda calls: [call() for call in calls], rows.values()))

    print(f"Host microseconds a call on {backend.device.name}, by MxNxK")
    print(" " * 22, *("{}x{}x{}".format(*shape).rjust(15) for shape in SHAPES))
    for name, calls in rows.items():
        times = [host_microseconds(call, backend.synchronize) for call in calls]
        print(name.ljust(22), *(f"{one:15.1f}" for one in times))


if __name__ == "__main__":
    main()
