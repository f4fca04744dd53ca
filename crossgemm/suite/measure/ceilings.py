"""Measures the device's own bandwidths and matrix rates, for the roofline."""

import statistics
from contextlib import suppress
from functools import partial
from itertools import chain

import torch

from crossgemm.backends.base import Backend
from crossgemm.backends.datasheets import peaks
from crossgemm.errors import Unsupported
from crossgemm.kernels.probes import copy_kernel, matrix_kernel, read_kernel
from crossgemm.results.schema import Ceilings
from crossgemm.specs import ALL_FORMATS, ELEMENT_BITS
from crossgemm.suite.gate.bench import CACHE_MULTIPLE
from crossgemm.suite.measure.timer import (
    FINAL_PASS,
    MAX_CALLS,
    SUSTAINED,
    Pace,
    Recording,
    TimerKind,
    calls_per_sample,
    race,
)
from crossgemm.suite.workloads.base import Call

READ_MIB = (2, 8, 16, 32, 64, 128, 256, 1024)  # a short launch cannot reach the full bandwidth
READ_SHAPES = ((4096, 4), (8192, 8), (16384, 8))  # fp32 elements a program, warps
COPY_SHAPES = ((1024, 4), (2048, 8), (8192, 8))
MATRIX_BLOCK = 128
MATRIX_STEPS = 1024
MXFP4 = ALL_FORMATS["mxfp4"]  # every chip that multiplies FP4 takes it, and no other form faster


def measure_ceilings(backend: Backend, timer: TimerKind, spaced: bool) -> Ceilings:
    sizes = [mib << 20 for mib in READ_MIB if mib << 20 < backend.free_bytes() // 4]
    read_gbps = [(size, _gbps(backend, size, timer, spaced, copying=False)) for size in sizes]
    copy_gbps = [(size, _gbps(backend, size, timer, spaced, copying=True)) for size in sizes]
    matrix_tflops = {dtype: _matrix_tflops(backend, dtype, timer) for dtype in _dtypes(backend)}
    backend.release_memory()
    return Ceilings(read_gbps, matrix_tflops, *peaks(backend.device.name), copy_gbps=copy_gbps)


def compile_probes(backend: Backend) -> None:
    rivals = [_matrix_rivals(backend, dtype)[0] for dtype in _dtypes(backend)]
    rivals += [_memory_rivals(backend, READ_MIB[0] << 20, copying) for copying in (False, True)]
    for calls in chain(*rivals):
        calls[0]()
    backend.synchronize()


def _dtypes(backend: Backend) -> list[str]:
    dtypes = ["float16", "bfloat16", "int8"]
    with suppress(Unsupported):
        dtypes.append(backend.fp8_dtype)
    if backend.multiplies_fp4(MXFP4):
        dtypes.append(MXFP4.element)
    return dtypes


def _gbps(backend: Backend, size: int, timer: TimerKind, spaced: bool, copying: bool) -> float:
    rivals = _memory_rivals(backend, size, copying)
    count = calls_per_sample(0, size, len(rivals[0]))
    pace = FINAL_PASS._replace(warm_s=0.05)
    return round(size / _fastest_us(backend, rivals, count, timer, pace, spaced) / 1e3, 1)


def _memory_rivals(backend: Backend, size: int, copying: bool) -> list[list[Call]]:
    """Launches that move `size` bytes. A copy reads half of them and writes the rest."""
    copies = max(1, min(MAX_CALLS, -(-CACHE_MULTIPLE * backend.device.cache_bytes // size)))
    data = torch.randn(copies, size // (8 if copying else 4), device=backend.torch_device)
    if copying:
        kernel, shapes, targets = copy_kernel, COPY_SHAPES, list(torch.empty_like(data))
    else:
        sums = data.new_empty(size // 4 // READ_SHAPES[0][0])
        kernel, shapes, targets = read_kernel, READ_SHAPES, [sums] * copies
    # Our kernels may overlap their launches, so the ceiling must too.
    overlap = backend.has_dependent_launch
    options = {"launch_pdl": True} if overlap else {}
    return [
        [
            partial(
                kernel[(len(source) // block,)],
                source,
                target,
                block,
                overlap,
                num_warps=warps,
                **options,
            )
            for source, target in zip(data, targets, strict=True)
        ]
        for block, warps in shapes
    ]


def _matrix_tflops(backend: Backend, name: str, timer: TimerKind) -> float:
    rivals, flops = _matrix_rivals(backend, name)
    pace = SUSTAINED._replace(rounds=24)
    return round(flops / _fastest_us(backend, rivals, 1, timer, pace, spaced=False) / 1e6, 1)


def _matrix_rivals(backend: Backend, name: str) -> tuple[list[list[Call]], int]:
    """With the FLOPs of one launch."""
    dtype = torch.uint8 if name == MXFP4.element else getattr(torch, name)
    block_k, depth = 128 // dtype.itemsize, 1024 // ELEMENT_BITS[name]
    values = torch.randn(2, MATRIX_BLOCK, block_k, device=backend.torch_device)
    if name == "int8":
        values = (values * 32).clamp(-127, 127)
    a, b = (values.uniform_(0, 255) if dtype == torch.uint8 else values).to(dtype)
    programs = backend.device.cores * 6
    sums_dtype = torch.int32 if name == "int8" else torch.float32
    sums = a.new_empty(programs * MATRIX_BLOCK, dtype=sums_dtype)
    launch = partial(matrix_kernel[(programs,)], a, b, sums, MATRIX_STEPS, MATRIX_BLOCK, block_k)
    rivals: list[list[Call]] = [[partial(launch, **one)] for one in backend.matrix_probes(name)]
    return rivals, programs * MATRIX_STEPS * 2 * MATRIX_BLOCK**2 * depth


def _fastest_us(
    backend: Backend,
    rivals: list[list[Call]],
    count: int,
    timer: TimerKind,
    pace: Pace,
    spaced: bool,
) -> float:
    for calls in rivals:
        calls[0]()  # compiles
    recordings = [Recording(backend, calls, count, timer, spaced=spaced) for calls in rivals]
    return min(map(statistics.median, race(backend, recordings, pace).samples_us))
