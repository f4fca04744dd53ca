"""Checks and times crossgemm.quantize on each layer's activations, as a server would call it."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, partial

import torch

from crossgemm.backends.base import Backend
from crossgemm.ops.quantize import quantize
from crossgemm.results.schema import FormatCosts
from crossgemm.suite.advice.formats import gemm_workload
from crossgemm.suite.gate.accuracy import Incorrect
from crossgemm.suite.gate.bench import CACHE_MULTIPLE
from crossgemm.suite.gate.guarded import bits, poison
from crossgemm.suite.measure import timer
from crossgemm.suite.measure.case import timer_kind
from crossgemm.suite.reasons import failure_from
from crossgemm.suite.settings import Settings
from crossgemm.suite.workloads.base import tensors_of

DISTINCT_ROWS = 61  # so that the CPU soon has the right answer; no tile's height divides it
# A GPU may divide by a reciprocal, which moves a scale by one place and a tie to its other side.
MOST_UNLIKE_CODES, SCALE_TOLERANCE = 0.02, 1e-5
EAGER = "quantizing runs in eager torch here, so a server's kernel would take far less"

Quantizer = Callable[[torch.Tensor], object]


def time_quantizing(costs: FormatCosts, backend: Backend, settings: Settings) -> FormatCosts:
    @cache
    def timed(rows: int, k: int) -> tuple[list[float], str]:
        try:
            with backend.private_stream(), torch.no_grad():
                return _samples_us(costs.workload, rows, k, backend, settings), ""
        except Incorrect as error:
            return [], str(error)
        except Exception as error:
            return [], failure_from(error).reason

    layers = []
    for layer in costs.quantizing:
        samples_us, failure = timed(layer.rows, layer.k)
        layers.append(replace(layer, samples_us=samples_us, failure=failure))
    format = gemm_workload(costs.workload).format
    has_kernel = format.bits == 8 and (format.element == "int8" or backend.rounds_fp8_once)
    return replace(costs, quantizing=layers, weakness=EAGER if layers and not has_kernel else "")


def _samples_us(
    format: str, rows: int, k: int, backend: Backend, settings: Settings
) -> list[float]:
    workload = gemm_workload(format)
    quantizer: Quantizer = partial(quantize, format=format)
    if workload.format.element.startswith("float8"):
        quantizer = partial(quantize, format=format, fp8_dtype=workload.operand_dtype(backend))
    generator = torch.Generator().manual_seed(0)
    distinct = torch.randn(min(rows, DISTINCT_ROWS), k, generator=generator).bfloat16()
    which = torch.arange(rows, device=backend.torch_device) % DISTINCT_ROWS
    moved_bytes = rows * k * (16 + workload.format.bits) // 8
    copies = min(timer.MAX_CALLS, CACHE_MULTIPLE * backend.device.cache_bytes // moved_bytes + 1)
    on_device = distinct.to(backend.torch_device)
    calls = [partial(quantizer, on_device[which]) for _ in range(copies)]
    calls[0]()  # which compiles
    count, kind = timer.calls_per_sample(0, moved_bytes, copies), timer_kind(backend, settings)
    recording = timer.Recording(backend, calls, count, kind, spaced=settings.launch == "spaced")
    (samples_us,) = timer.race(backend, [recording], timer.FINAL_PASS).samples_us
    for tensor in tensors_of(list(recording.outputs)):
        poison(tensor)
    recording.replay()
    _check(tensors_of(recording.outputs[-1]), tensors_of(quantizer(distinct)), which)
    return [float(f"{sample:.6g}") for sample in samples_us]


def _check(
    made: Sequence[torch.Tensor], formula: Sequence[torch.Tensor], which: torch.Tensor
) -> None:
    for found, right in zip(made, formula, strict=True):
        expected = bits(right).to(found.device)
        expected = expected[which] if right.dim() == 2 else expected
        if found.dtype == torch.float32:
            if not torch.allclose(found, expected.view(found.dtype), SCALE_TOLERANCE, atol=0):
                raise Incorrect("its scales are not the formula's")
        elif (bits(found) != expected).count_nonzero() > MOST_UNLIKE_CODES * found.numel():
            raise Incorrect("its codes are not the formula's")
