"""Four Llama 3 8B layers without attention, in one graph: our ops against F.linear.

python -m scripts.llama_layers

The norms, the activation and the residual additions are torch's own, and are timed too.
"""

import statistics
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch.nn.functional import linear, rms_norm, silu

import crossgemm
from crossgemm.backends.registry import live_backend
from crossgemm.suite.measure.timer import SUSTAINED, Recording, race

TOKENS = (1, 16, 96, 333, 2200)
LAYERS, HIDDEN, INTERMEDIATE = 4, 4096, 14336
SHAPES = ((6144, HIDDEN), (HIDDEN, HIDDEN), (2 * INTERMEDIATE, HIDDEN), (HIDDEN, INTERMEDIATE))
LARGEST_ERROR = 0.05  # relative, after all the layers


def forward(x: torch.Tensor, layers: list[list[Any]], multiply: Callable[..., Any]) -> torch.Tensor:
    for qkv, o, gate_up, down in layers:
        queries = multiply(rms_norm(x, [HIDDEN]), qkv)[:, :HIDDEN]
        x = x + multiply(queries.contiguous(), o)
        gate, up = multiply(rms_norm(x, [HIDDEN]), gate_up).chunk(2, dim=1)
        x = x + multiply(silu(gate) * up, down)
    return x


def main() -> None:
    backend = live_backend()
    if not backend.has_graphs:
        raise SystemExit("llama_layers needs a GPU that can record graphs")
    draw = partial(torch.randn, dtype=torch.bfloat16, device=backend.torch_device)
    with backend.private_stream(), torch.no_grad():
        packed = [
            [crossgemm.quantize_weight(draw(n, k) / k**0.5, "w4a16") for n, k in SHAPES]
            for _ in range(LAYERS)
        ]
        plain = [[one.dequantize(torch.bfloat16) for one in layer] for layer in packed]
        ways = {
            "F.linear": (plain, linear),
            "matmul": (plain, lambda x, weight: crossgemm.matmul(x, weight.T)),
            "dequant_matmul w4a16": (packed, crossgemm.dequant_matmul),
        }
        print(f"Speed-up over F.linear on {backend.device.name}")
        for tokens in TOKENS:
            x = draw(tokens, HIDDEN)
            calls = [partial(forward, x, *way) for way in ways.values()]
            wanted, *results = (call().float() for call in calls)
            if not all((one - wanted).norm() < LARGEST_ERROR * wanted.norm() for one in results):
                raise SystemExit(f"at {tokens} tokens the results differ from F.linear's")
            recordings = [Recording(backend, [call], 1, "graph") for call in calls]
            base_us, *ours = map(statistics.median, race(backend, recordings, SUSTAINED).samples_us)
            named = zip(list(ways)[1:], ours, strict=True)
            speedups = ", ".join(f"{name} {base_us / time_us:.3f}" for name, time_us in named)
            print(f"{tokens:5} tokens, {base_us:7.0f} us: {speedups}")


if __name__ == "__main__":
    main()
