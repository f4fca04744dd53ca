"""What the rivals of the gated workloads do around their library's GEMM."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
from torch.nn.functional import pad, silu

from crossgemm.backends.base import Backend
from crossgemm.ops.gated import GatedWeight, Half
from crossgemm.ops.packed import PackedWeight, from_rows, stored_rows
from crossgemm.specs import SCALE_BLOCK
from crossgemm.suite.gate.quantized_output import LEAST_PEAK
from crossgemm.suite.workloads.base import Implementation, Output
from crossgemm.suite.workloads.ffn_operands import Layer
from crossgemm.suite.workloads.gemm import followed_by

Activation = Callable[[torch.Tensor], Output]


def activation(layer: Layer, interleave: int = 0) -> Activation:
    """From the GEMM's 16-bit result, in which gate and up are halves unless they interleave."""
    h, fp8_dtype = layer.width, layer.fp8_dtype

    def activate(sums: torch.Tensor) -> Output:
        runs = sums.unflatten(1, (-1, 2, interleave or sums.shape[1] // 2))
        gate, up = (runs[:, :, side].flatten(1)[:, :h] for side in (0, 1))
        if fp8_dtype is None:
            return silu(gate) * up
        return _quantized(silu(gate.float()) * up.float(), fp8_dtype)

    return activate


def _quantized(values: torch.Tensor, dtype: torch.dtype) -> Output:
    h, largest = values.shape[1], torch.finfo(dtype).max
    whole = pad(values, (0, -h % SCALE_BLOCK)) if h % SCALE_BLOCK else values
    blocks = whole.unflatten(1, (-1, SCALE_BLOCK))
    peaks = blocks.abs().amax(2, keepdim=True).clamp(min=LEAST_PEAK)
    codes = (blocks * (largest / peaks)).clamp(-largest, largest).to(dtype)
    # Inductor fuses this copy, where a transpose would become a second kernel.
    scales = torch.empty_strided(blocks.shape[:2], (1, len(blocks)), device=blocks.device)
    return codes.flatten(1)[:, :h], scales.copy_(peaks.squeeze(2) / largest)


def with_activation(
    gemms: list[Implementation], layer: Layer, backend: Backend, *, compiled: bool
) -> list[Implementation]:
    compiled = compiled and not backend.interpreted
    activate = torch.compile(activation(layer), dynamic=False) if compiled else activation(layer)
    work = "activation and quantizer" if layer.fp8_dtype else "activation"
    suffix = f" + {'compiled' if compiled else 'eager'} {work}"
    return [replace(followed_by(gemm, activate, suffix), compiles=compiled) for gemm in gemms]


def concatenated(weight: GatedWeight) -> tuple[Half, torch.Tensor | None]:
    """All of gate's rows and then all of up's, and their FP8 scales."""
    gate, up, scales = weight.unpack()
    if isinstance(gate, torch.Tensor) and isinstance(up, torch.Tensor):
        if scales is None:
            return torch.cat([gate, up], -2), None
        tail = (0, 0, 0, -weight.shape[-2] % SCALE_BLOCK)  # up's blocks must start afresh
        codes = torch.cat([pad(half.view(torch.uint8), tail) for half in (gate, up)], -2)
        return codes.view(gate.dtype), torch.cat(scales, -2)
    assert isinstance(gate, PackedWeight) and isinstance(up, PackedWeight)
    pairs: Any = zip(stored_rows(gate), stored_rows(up), strict=True)
    rows: list[Any] = [None if pair[0] is None else torch.cat(pair, -2) for pair in pairs]
    return from_rows(weight.format, weight.shape[-1], gate.group_size, *rows), None


def dense_operand(weight: Half | GatedWeight, dtype: torch.dtype) -> torch.Tensor:
    """A 16-bit [K,N] or [E,K,N] operand, with gate's columns before up's."""
    if isinstance(weight, torch.Tensor):
        return weight
    if isinstance(weight, PackedWeight):
        return weight.dequantize(dtype).mT
    return torch.cat([dense_rows(half, dtype) for half in weight.unpack()[:2]], -2).mT


def dense_rows(rows: Half, dtype: torch.dtype) -> torch.Tensor:
    return rows if isinstance(rows, torch.Tensor) else rows.dequantize(dtype)
