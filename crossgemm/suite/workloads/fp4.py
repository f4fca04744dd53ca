"""GEMMs with FP4 on both sides. The operands are bytes, each with two codes along K."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch.nn import functional

from crossgemm.backends.base import Backend
from crossgemm.errors import Unsupported
from crossgemm.ops.fp4 import E4M3, PAIRS, e2m1_codes, e2m1_values, from_pairs, in_pairs
from crossgemm.ops.quantize import quantize
from crossgemm.ops.scales import block_count, scale_values, spread_scales, swizzled_scales
from crossgemm.specs import Case, KernelConfig
from crossgemm.suite.gate.reference import Factor
from crossgemm.suite.workloads.base import Dataset, Implementation, Operands
from crossgemm.suite.workloads.extremes import Extremes
from crossgemm.suite.workloads.fp8_blocks import Mxfp8, in_whole_tiles, with_arranged_scales
from crossgemm.suite.workloads.gemm import calling, random_matrices


class Mxfp4(Mxfp8):
    scratch_bytes_per_element = 28

    def is_usual(self, backend: Backend) -> bool:
        return backend.multiplies_fp4(self.format)

    def operand_dtype(self, backend: Backend) -> torch.dtype:
        return torch.uint8

    def templates(self, case: Case, backend: Backend) -> tuple[Operands, torch.Tensor]:
        (a, b, *_), out = super().templates(replace(case, k=-(-case.k // 2)), backend)
        return (a, b, *self._scales(case)), out

    def _scales(self, case: Case) -> list[Any]:
        return self.scale_templates(case)

    def draw_random(self, case: Case, backend: Backend, dataset: Dataset) -> Operands:
        a, weight = random_matrices(case, backend, dataset)
        (a, scale_a), (b, scale_b) = (
            quantize(a, self.name),
            quantize(weight.mT, self.name, operand="b"),
        )
        return a.view(torch.uint8), b.view(torch.uint8), scale_a, scale_b

    def draw_extremes(self, case: Case, backend: Backend, extremes: Extremes) -> Operands:
        a, b = map(e2m1_values, extremes.e2m1_operands())
        (a, scale_a), (b, scale_b) = (
            extremes.with_mx_scales(a, "a"),
            extremes.with_mx_scales(b, "b"),
        )
        return in_pairs(e2m1_codes(a)), in_pairs(e2m1_codes(b)).mT, scale_a, scale_b.mT

    def factors(self, case: Case, operands: Operands) -> tuple[Factor, Factor]:
        a, b, scale_a, scale_b = operands
        of_a, of_b = self.blocks
        return (
            Factor(_values(a), self._scale_values(scale_a, torch.float64), of_a),
            Factor(_values(b.mT).mT, self._scale_values(scale_b, torch.float64), of_b),
        )

    def _scale_values(self, scales: Any, exact: torch.dtype) -> torch.Tensor:
        return scale_values(scales)

    def _widened(self, *operands: Any) -> tuple[torch.Tensor, torch.Tensor]:
        a, b = _values(operands[0]), _values(operands[1].mT)
        of_a, of_b = (self._scale_values(one, torch.float32) for one in operands[2:])
        a, b = (
            (values * spread_scales(scales, self.blocks[0], values.shape)).bfloat16()
            for values, scales in ((a, of_a), (b, of_b.mT))
        )
        return a, b.mT

    def remark(self, case: Case, config: KernelConfig, backend: Backend) -> str:
        if backend.compile_target is None:
            return "emulated FP4, in bf16"
        assembly = self._assembly(case, config, backend)
        return f"{'native' if assembly.scaled else 'emulated'} FP4, on {assembly.family}"

    def vendor(self, case: Case, backend: Backend) -> list[Implementation]:
        self._require_library(backend)
        is_swizzled = backend.mx_scale_layout() == "swizzled"
        calls = self.library_calls(
            case, backend, partial(torch._scaled_mm, out_dtype=self.out_dtype)
        )
        prepare = partial(_arranged, swizzled_scales if is_swizzled else in_whole_tiles)
        if is_swizzled:  # some builds of torch bring a CUTLASS kernel, which only this call reaches
            by_recipe = calling(partial(_scaled_mm, ["BlockWise1x32"]))
            calls.append(Implementation("torch's scaled_mm", by_recipe, may_refuse=True))
        return [replace(one, prepare=prepare) for one in calls]

    def _require_library(self, backend: Backend) -> None:
        if not (backend.multiplies_fp4(self.format) and backend.mx_scale_layout()):
            raise Unsupported(f"no library call takes {self.name.upper()} on this chip")


class Nvfp4(Mxfp4):
    def _scales(self, case: Case) -> list[Any]:
        tensor = partial(torch.empty, (), device="meta")
        return [(blocks.view(E4M3), tensor()) for blocks in self.scale_templates(case)]

    def draw_extremes(self, case: Case, backend: Backend, extremes: Extremes) -> Operands:
        a, b = extremes.e2m1_operands()
        of_a, of_b = (
            extremes.nvfp4_scales(tuple(block_count(codes.shape, self.blocks[0])), shift)
            for codes, shift in ((a, 0), (b, 1))
        )
        tensor_a, tensor_b = extremes.tensor_scales()
        return in_pairs(a), in_pairs(b).mT, (of_a, tensor_a.abs()), (of_b.mT, tensor_b.abs())

    def _scale_values(self, scales: Any, exact: torch.dtype) -> torch.Tensor:
        blocks, tensor = scales
        return blocks.to(exact) * tensor

    def plain_arguments(self, operands: Operands) -> Operands:
        return operands

    def formula(self, case: Case, backend: Backend) -> Callable[..., torch.Tensor]:
        def multiply(a: torch.Tensor, b: torch.Tensor, scale_a: Any, scale_b: Any) -> torch.Tensor:
            # bf16 holds a code times its block's scale, but not times the tensor's as well.
            a, b = self._widened(a, b, (scale_a[0], 1), (scale_b[0], 1))
            tensor = scale_a[1] * scale_b[1]
            if backend.interpreted:  # on a CPU, torch has no fp32 result of bf16 operands
                return (a.float() @ b.float() * tensor).bfloat16()
            return (torch.mm(a, b, out_dtype=torch.float32) * tensor).bfloat16()

        return multiply

    def vendor(self, case: Case, backend: Backend) -> list[Implementation]:
        self._require_library(backend)

        def prepare(*operands: Any) -> Operands:
            a, b, of_a, of_b = _arranged(swizzled_scales, *operands)
            return a, b, list(of_a), list(of_b)

        multiply = partial(_scaled_mm, ["BlockWise1x16", "TensorWise"])
        return [
            replace(one, prepare=prepare) for one in self.library_calls(case, backend, multiply)
        ]


def _values(pairs: torch.Tensor) -> torch.Tensor:
    return e2m1_values(from_pairs(pairs))


def _arranged(arrange: Callable[[torch.Tensor], torch.Tensor], *operands: Any) -> Operands:
    a, b, of_a, of_b = with_arranged_scales(arrange, *operands)
    return a.view(PAIRS), b.view(PAIRS), of_a, of_b


def _scaled_mm(levels: list[str], *arguments: Any) -> torch.Tensor:
    """The first level of scales is swizzled."""
    a, b, scale_a, scale_b = arguments
    recipe = [getattr(functional.ScalingType, level) for level in levels]
    kinds = functional.SwizzleType
    swizzle = [kinds.SWIZZLE_32_4_4, kinds.NO_SWIZZLE][: len(levels)]
    return functional.scaled_mm(a, b, scale_a, recipe, scale_b, recipe, swizzle, swizzle)


WORKLOADS = (
    Mxfp4("mxfp4", "e2m1 in, a power of two for each 32, bf16 out", torch.bfloat16),
    Nvfp4("nvfp4", "e2m1 in, an e4m3 scale for each 16 and one in all, bf16 out", torch.bfloat16),
)
