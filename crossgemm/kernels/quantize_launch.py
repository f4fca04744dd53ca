"""The launcher of the quantizing kernels. A problem's M and N are its rows and their length."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import torch
from triton import cdiv, next_power_of_2

from crossgemm.kernels.launch import View
from crossgemm.kernels.quantize import long_rows_kernel, peaks_kernel, quantize_kernel
from crossgemm.kernels.triton_launch import TritonLauncher
from crossgemm.specs import KernelConfig, Problem

ELEMENTS_A_WARP = 1024  # 32 a thread: four loads of 16-bit values in flight
MOST_WARPS = 16
TILE = 4 * ELEMENTS_A_WARP
TILE_K = 512  # with eight rows, whose column-major scales fill a 32-byte sector
LONGEST_ROW = MOST_WARPS * ELEMENTS_A_WARP
MOST_PEAKS = 1024


class QuantizeTensors(NamedTuple):
    """All three have rows along K, and may have experts. One scale may have no dimensions."""

    x: Any
    codes: Any
    scales: Any


def quantize_config(problem: Problem, block: tuple[int, int], dependent: bool) -> KernelConfig:
    """A tile of whole blocks, if it can hold them, in which `block_k` columns share a scale."""
    width = min(next_power_of_2(problem.n), LONGEST_ROW)
    if problem.scaling == "row":
        rows, shared = max(1, TILE // width), width
    elif problem.scaling == "tensor":
        width = shared = min(width, TILE_K)
        rows = TILE // width
    elif block[0] > 1:
        rows, width, shared = *block, block[1]
    else:
        rows, width, shared = TILE // TILE_K, TILE_K, block[1]
    warps = rows * width // ELEMENTS_A_WARP
    return KernelConfig(rows, width, shared, warps, dependent_launch=dependent, kernel="quantize")


class _Pass(TritonLauncher):
    epilogues = frozenset({"tensor scale", "row scales"})  # which it makes, and does not apply


class QuantizeLauncher(_Pass):
    def __init__(
        self, views: QuantizeTensors, problem: Problem, config: KernelConfig, cores: int
    ) -> None:
        super().__init__(views, problem, config, cores)
        x, codes, scales = map(_matrix, views)
        m, k, dtype = problem.m, problem.n, views.codes.dtype
        largest = (torch.finfo if dtype.is_floating_point else torch.iinfo)(dtype).max
        tile = {"BLOCK_K": config.block_n, "DEPENDENT_LAUNCH": config.dependent_launch}
        self._first_pass: _Pass | None = None
        if problem.scaling == "row" and k > config.block_n:
            options = tile | {"LARGEST": float(largest)}
            self.declare(long_rows_kernel, m, (x, codes, scales, k), options, config)
            return

        tile["BLOCK_M"] = config.block_m
        tiles_m, tiles_k = cdiv(m, config.block_m), cdiv(k, config.block_n)
        tiles, peaks, count = tiles_m * tiles_k * problem.batch, None, 0
        if problem.scaling == "tensor":
            count = min(next_power_of_2(tiles), MOST_PEAKS)
            peaks = self.scratch(count, torch.int32)
            self._first_pass = _Pass(views, problem, config, cores)
            arguments = x, peaks, m, k, tiles, tiles_k
            self._first_pass.declare(peaks_kernel, count, arguments, tile, config)
        shares_rows = peaks is not None or views.scales.shape[-2] < m
        options = tile | {
            "SHARED_M": config.block_m if shares_rows else 1,
            "SHARED_K": config.block_k,
            "PEAKS": count,
            "LARGEST": float(largest),
        }
        sizes = m, k, tiles_m, tiles_k
        self.declare(quantize_kernel, tiles, (x, codes, scales, peaks, *sizes), options, config)

    def launch(self, tensors: Sequence[Any], addresses: Sequence[int], stream: Any) -> None:
        if self._first_pass:
            self._first_pass.launch(tensors, addresses, stream)
        super().launch(tensors, addresses, stream)


def _matrix(view: View) -> tuple[Any, ...]:
    typed = replace(view, dtype=torch.uint8) if view.dtype == torch.float8_e8m0fnu else view
    return typed, *(0, 0, 0, *view.strides)[-3:]
