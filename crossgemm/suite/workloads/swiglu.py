"""silu(gate) · up in the epilogue of one GEMM. A case's N counts both halves."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import torch

from crossgemm.backends.base import Backend
from crossgemm.errors import Unsupported
from crossgemm.ops.dispatch import Product
from crossgemm.ops.fused import swiglu_matmul, swiglu_product
from crossgemm.ops.gated import GatedWeight
from crossgemm.specs import SCALE_BLOCK, Case
from crossgemm.suite.workloads import dense, dequant, fp8_blocks
from crossgemm.suite.workloads.base import Implementation, Operands, Output, Workload
from crossgemm.suite.workloads.edges import Edges, edge
from crossgemm.suite.workloads.ffn import FfnWorkload, Parts
from crossgemm.suite.workloads.ffn_baselines import (
    activation,
    concatenated,
    dense_operand,
    dense_rows,
    with_activation,
)
from crossgemm.suite.workloads.ffn_operands import Layer

# The formats that a library multiplies, by the workload that knows how to call it.
LIBRARY_GEMMS: dict[str, Workload] = {
    one.name.removeprefix("matmul-"): one
    for one in (*dense.WORKLOADS, *fp8_blocks.WORKLOADS, *dequant.WORKLOADS)
    if one.has_library
}

IN_EVERY_VARIANT = (
    edge("ragged sizes", 130, 198, 133),
    edge("ragged tiles of aligned rows", 70, 288, 208, "data=ends"),
)
EVERYWHERE = (
    edge("M of 1", 1, 288, 208),
    edge("one element", 1, 2, 1),
    edge("M of 0", 0, 32, 16),
    edge("K that no group divides", 9, 128, 1088),
    edge("column-major A", 80, 96, 112, layout="mk"),
    edge("no contiguous dimension", 70, 80, 96, "view=strided"),
    edge("base off 16 bytes", 64, 128, 128, "view=offset"),
    edge("rows that end inside 16 bytes", 20, 276, 128, "view=sliced"),
)
IN_EVERY_VARIANT_ON_A_GPU = (
    edge("ragged tiles, persistent loop", 3000, 3040, 1056),
    edge("few rows, a long K", 5, 1056, 16416),
)
ON_A_GPU = (
    edge("ragged sizes, several waves", 1000, 1998, 1001),
    edge("store overrun, persistent loop", 20000, 932, 128, "view=sliced"),
    edge("split-K", 130, 544, 16400),
    edge("few tokens, many tiles", 9, 57360, 1040),
    edge("65,536 tokens, offsets over 2^31", 65536, 256, 32896),
    edge("weight offsets over 2^31", 16, 65792, 32768),
)


class Swiglu(FfnWorkload):
    family = "swiglu"
    op = staticmethod(swiglu_matmul)
    edges = Edges(IN_EVERY_VARIANT, EVERYWHERE, ON_A_GPU, IN_EVERY_VARIANT_ON_A_GPU)

    def layer(self, case: Case, backend: Backend) -> Layer:
        return Layer(case, *self.types(case, backend), gated=True, experts=(), tokens=case.m)

    def product(self, operands: Operands, out: Output) -> Product:
        return swiglu_product(*operands, out=out)

    def arguments(self, parts: Parts) -> Operands:
        return (parts.a, parts.b, parts.scale_a) if self.is_fp8 else (parts.a, parts.b)

    def parts(self, operands: Operands) -> Parts:
        return Parts(operands[0], operands[1], scale_a=operands[2] if self.is_fp8 else None)

    def formula(self, case: Case, backend: Backend) -> Callable[..., Output]:
        layer = self.layer(case, backend)
        activate = activation(layer, layer.interleave)
        if not self.is_fp8:
            return lambda a, weight: activate(a @ dense_rows(weight._rows, a.dtype).mT)
        multiply = LIBRARY_GEMMS[layer.format].formula(case, backend)
        return lambda a, weight, scale_a: activate(
            multiply(a, weight._rows.mT, scale_a, weight._scales.mT)
        )

    def eager(self, case: Case, backend: Backend) -> list[Implementation]:
        gemms = [
            replace(gemm, prepare=lambda a, weight: (a, dense_operand(weight, a.dtype)))
            for gemm in LIBRARY_GEMMS["bf16"].eager(case, backend)
        ]
        return with_activation(gemms, self.layer(case, backend), backend, compiled=False)

    def vendor(self, case: Case, backend: Backend) -> list[Implementation]:
        layer = self.layer(case, backend)
        if layer.format not in LIBRARY_GEMMS:
            raise Unsupported(f"no library call takes {layer.format} weights; see the torch row")
        padding = -layer.width % SCALE_BLOCK if self.is_fp8 else 0
        plain = replace(case, n=case.n + 2 * padding)
        gemms = [
            replace(gemm, prepare=partial(_library_arguments, gemm))
            for gemm in LIBRARY_GEMMS[layer.format].vendor(plain, backend)
        ]
        return with_activation(gemms, layer, backend, compiled=True)


def _library_arguments(
    gemm: Implementation, a: torch.Tensor, weight: GatedWeight, *scale_a: torch.Tensor
) -> Operands:
    rows, scales = concatenated(weight)
    b = rows.mT if isinstance(rows, torch.Tensor) else rows
    operands = (a, b) if scales is None else (a, b, *scale_a, scales.mT)
    return gemm.prepare(*operands) if gemm.prepare else operands


WORKLOADS = (
    Swiglu(
        "swiglu-bf16",
        "silu(gate) · up, fused into a 16-bit GEMM",
        is_fp8=False,
        variants=("dtype=bf16 interleave=8 weights=16bit",),
        other_variants=(
            "dtype=bf16 interleave=1 weights=16bit",
            "dtype=fp16 interleave=128 weights=16bit",
            "dtype=fp16 interleave=64 weights=w8a16",
            "dtype=bf16 interleave=128 weights=wfp8a16",
            "dtype=bf16 interleave=8 weights=w4a16",
            "dtype=bf16 interleave=1 weights=wmxfp4a16",
            "dtype=bf16 interleave=8 weights=wnvfp4a16",
        ),
    ),
    Swiglu(
        "swiglu-fp8",
        "silu(gate) · up from block-scaled e4m3, to e4m3 with 1×128 scales",
        is_fp8=True,
        variants=("",),
        other_variants=(),
    ),
)
