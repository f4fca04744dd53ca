"""The tokens and weights of the gated and grouped workloads, as templates and as data."""

import math
from dataclasses import dataclass, replace
from typing import Any

import torch

from crossgemm.backends.configs.tiling import ceil_div
from crossgemm.errors import Unsupported
from crossgemm.ops.fp4 import nvfp4_tensor_scale
from crossgemm.ops.gated import HALF_FORMATS, GatedWeight, Half, interleave_of, pack_swiglu
from crossgemm.ops.packed import PackedWeight, meta_weight
from crossgemm.ops.quantize import quantize, quantize_weight
from crossgemm.ops.scales import block_count
from crossgemm.ops.slicing import in_slices
from crossgemm.specs import ALL_FORMATS, SCALE_BLOCK, Case, Format
from crossgemm.suite.workloads.base import Dataset, Output
from crossgemm.suite.workloads.extremes import Extremes
from crossgemm.suite.workloads.placement import matrix_template, require_packable

Scaled = tuple[Any, torch.Tensor | None]  # an operand, and its FP8 scales unless it holds its own


@dataclass(frozen=True)
class Layer:
    """What a case asks for. Its N counts both halves of a gated weight."""

    case: Case
    dtype: torch.dtype  # 16 bits: of the activations, or of what FP8 ones were made from
    fp8_dtype: torch.dtype | None
    gated: bool
    experts: tuple[int, ...]  # the weight's leading dimension, if it has one
    tokens: int  # the rows of a

    @property
    def format(self) -> str:
        """As a GatedWeight names it."""
        weights = self.case.options.get("weights", "16bit")
        if self.fp8_dtype:
            return "fp8-block"
        return HALF_FORMATS[self.dtype] if weights == "16bit" else weights

    @property
    def operands(self) -> Format:
        return ALL_FORMATS.get(self.format) or ALL_FORMATS[f"matmul-{self.format}"]

    @property
    def width(self) -> int:
        return self.case.n // 2 if self.gated else self.case.n

    @property
    def interleave(self) -> int:
        wanted = self.case.options.get("interleave")
        try:
            return interleave_of(self.format, int(wanted) if wanted else None)
        except ValueError as error:
            raise Unsupported(str(error)) from None

    def token_templates(self) -> Scaled:
        case = self.case
        a = self._matrix(case, self.tokens, case.k, column_major=case.layout[0] == "m")
        return a, _row_scales(self.tokens, case.k) if self.fp8_dtype else None

    def weight_templates(self) -> Scaled:
        case, k = self.case, self.case.k
        if case.batch > 1:
            raise Unsupported(f"{case.workload} has no batched form")
        if self.gated and case.n % 2:
            raise Unsupported("N counts gate and up together, so it must be even")
        if not self.gated and not self.operands.packed:
            stack = replace(case, batch=self.experts[0])
            b = self._matrix(stack, k, case.n, column_major=case.layout[1] == "k")
            return b if b.dim() == 3 else b[None], self._block_scales(case.n, transposed=True)
        require_packable(case)
        if not self.gated:
            return self._rows_template(case.n), None
        n = 2 * (self.width + -self.width % self.interleave)
        shape, rows = (*self.experts, self.width, k), self._rows_template(n)
        return GatedWeight(self.format, shape, self.interleave, rows, self._block_scales(n)), None

    def output_template(self) -> Output:
        m, codes = self.case.m, self.fp8_dtype if self.gated else None
        out = matrix_template(self.case, m, self.width, codes or self.dtype, column_major=False)
        return (out, _row_scales(m, self.width)) if codes else out

    def draw(self, device: str, dataset: Dataset) -> list[torch.Tensor]:
        """Tokens, then each half's [E,N,K] weights. In 16 bits, which needs no temporaries."""
        generator, k = torch.Generator(device).manual_seed(dataset.seed), self.case.k
        sample = torch.rand if dataset.same_sign else torch.randn

        def spread(*shape: int, run: int = 1) -> torch.Tensor:
            """Factors that differ up to twofold, and are equal in runs along the last size."""
            runs = *shape[:-1], ceil_div(shape[-1], run)
            factors = 2 ** (torch.rand(runs, generator=generator, device=device) - 0.5)
            return factors.repeat_interleave(run, -1)[..., : shape[-1]]

        def matrix(*rows: int, size: float) -> torch.Tensor:
            values = sample((*rows, k), generator=generator, device=device, dtype=self.dtype)
            return values.mul_((size * spread(*rows) * spread(*rows, run=SCALE_BLOCK))[..., None])

        # Sums are of order one, where SiLU bends, and their product fits fp16 at any K. Blocks
        # and rows differ in size, so that a scale applied to the wrong one shows.
        root = math.sqrt(k or 1)
        tokens = matrix(self.tokens, size=4 / root if dataset.same_sign else 1.0)
        return [tokens] + [
            matrix(*self.experts, self.width, size=1 / root).mul_(
                spread(*self.experts, 1, k, run=SCALE_BLOCK)
            )
            for _ in range(1 + self.gated)
        ]

    def extreme_tokens(self, extremes: Extremes) -> Scaled:
        a, scales = self.token_templates()
        tokens = extremes.tokens(a.shape, a.dtype, packed=self.operands.packed)
        return tokens, None if scales is None else extremes.scales(scales.shape, "a")

    def extreme_halves(self, extremes: Extremes) -> list[Scaled]:
        like, scales = self._rows_template(self.width), self._block_scales(self.width)
        shifts = (0, 37)[: 1 + self.gated]  # so that gate and up differ
        if isinstance(like, PackedWeight):
            return [(extremes.packed(like, self.dtype, shift), None) for shift in shifts]
        scales = None if scales is None else extremes.scales(scales.shape, "b")
        return [(extremes.weights(like.shape, like.dtype, shift), scales) for shift in shifts]

    def quantized_tokens(self, tokens: torch.Tensor) -> Scaled:
        if not (dtype := self.fp8_dtype):
            return tokens, None
        a, scales = in_slices(lambda rows: quantize(rows, "fp8-block", fp8_dtype=dtype), tokens)
        return a, scales

    def packed_weight(self, halves: list[Scaled]) -> Scaled:
        rows, scales = zip(*halves, strict=True)
        if self.gated:
            pair = scales if self.fp8_dtype else None
            return pack_swiglu(*rows, scales=pair, interleave=self.interleave), None
        if self.operands.packed:
            return rows[0], None
        return rows[0].mT, scales[0].mT if self.fp8_dtype else None

    def quantized_halves(self, halves: list[torch.Tensor]) -> list[Scaled]:
        if not self.operands.has_tensor_scale:
            return [self._quantized_rows(rows) for rows in halves]
        # Gate and up share it, as in checkpoints, since servers keep only one.
        outer = torch.stack([nvfp4_tensor_scale(rows) for rows in halves]).amax(0)
        return [(quantize_weight(rows, self.format, tensor_scale=outer), None) for rows in halves]

    def _quantized_rows(self, rows: torch.Tensor) -> Scaled:
        if not self.fp8_dtype:
            return quantize_weight(rows, self.format) if self.operands.packed else rows, None
        b, scales = quantize(rows.mT, "fp8-block", operand="b", fp8_dtype=self.fp8_dtype)
        return b.mT, scales.mT

    def _matrix(self, case: Case, rows: int, columns: int, column_major: bool) -> torch.Tensor:
        dtype, pad = self.fp8_dtype or self.dtype, int(case.options.get("pad", 0))
        return matrix_template(case, rows, columns, dtype, column_major=column_major, pad=pad)

    def _rows_template(self, n: int) -> Half:
        k = self.case.k
        if not self.operands.packed:
            return _meta((*self.experts, n, k), self.fp8_dtype or self.dtype)
        group_size = self.operands.group_sizes[0]
        return meta_weight(self.format, (*self.experts, n, k), self.dtype, group_size)

    def _block_scales(self, n: int, transposed: bool = False) -> torch.Tensor | None:
        if not self.fp8_dtype:
            return None
        scales = _meta(block_count((*self.experts, n, self.case.k), (SCALE_BLOCK, SCALE_BLOCK)))
        return scales.mT if transposed else scales


def _meta(shape: tuple[int, ...] | list[int], dtype: torch.dtype = torch.float32) -> torch.Tensor:
    return torch.empty(shape, dtype=dtype, device="meta")


def _row_scales(rows: int, columns: int) -> torch.Tensor:
    """Contiguous down the rows, as quantize makes them."""
    return _meta(block_count((rows, columns), (1, SCALE_BLOCK))[::-1]).mT
