"""Grouped GEMMs for a mixture of experts. A case's M counts all routed rows."""

from collections.abc import Callable
from typing import Any

import torch

from crossgemm.backends.base import Backend
from crossgemm.errors import Unsupported
from crossgemm.ops.dispatch import Product
from crossgemm.ops.fused import grouped_matmul, grouped_product
from crossgemm.ops.problem import dtype_name
from crossgemm.specs import MOST_EXPERTS, Case
from crossgemm.suite.workloads.base import (
    TIMED,
    Dataset,
    Implementation,
    Operands,
    Output,
    tensors_of,
)
from crossgemm.suite.workloads.edges import Edges, edge
from crossgemm.suite.workloads.ffn import FfnWorkload, Parts
from crossgemm.suite.workloads.ffn_baselines import (
    activation,
    dense_operand,
    dense_rows,
    with_activation,
)
from crossgemm.suite.workloads.ffn_operands import Layer
from crossgemm.suite.workloads.gemm import calling
from crossgemm.suite.workloads.moe_routing import (
    draw_routing,
    expert_count,
    experts_a_token,
    is_gathered,
    token_count,
)
from crossgemm.wording import counted

NO_BLOCK_SCALES = "torch's scaled grouped GEMM takes row and MX scales, not 128×128 blocks"
FUSED = "act=silu rows=gathered"

IN_EVERY_VARIANT = (
    edge("ragged sizes", 70, 198, 133, "data=ends", experts=3),
    edge("an empty expert, and rows left over", 9, 288, 208, "groups=4+0+3", experts=3),
)
EVERYWHERE = (
    edge("an empty expert", 7, 32, 64, "groups=4+0+3", experts=3),
    edge("all experts empty", 20, 48, 64, "groups=0+0+0", experts=3),
    edge("one expert has all rows", 150, 48, 64, "groups=0+150+0", experts=3),
    edge("more experts than rows", 3, 48, 64, experts=40),
    edge("one element", 1, 1, 1, experts=1),
    edge("M of 0", 0, 16, 16, experts=2),
    edge("N of 0", 16, 0, 16, experts=2),
    edge("K of 0", 16, 16, 0, experts=2),
    edge("row-major B", 40, 96, 112, layout="kn", experts=2),
    edge("column-major A, gathered", 40, 96, 112, "rows=gathered", layout="mk", experts=2),
    edge("no contiguous dimension", 30, 80, 96, "view=strided", experts=2),
    edge("base off 16 bytes", 32, 64, 128, "view=offset", experts=2),
    edge("rows that end inside 16 bytes", 32, 138, 123, "view=sliced", experts=2),
)
IN_EVERY_VARIANT_ON_A_GPU = (
    edge("ragged tiles, persistent loop", 6000, 1568, 1056, experts=12),
    edge("empty among large experts", 2100, 2080, 528, "groups=700+0+1+0+1290", experts=5),
    edge("few rows, a long K", 10, 544, 16416, experts=4),
)
ON_A_GPU = (
    edge("ragged sizes, several waves", 3000, 999, 1001, "routing=skewed", experts=7),
    edge("store overrun, persistent loop", 20000, 466, 128, "view=sliced", experts=5),
    edge("row-major B, persistent loop", 6000, 1552, 528, layout="kn", experts=6),
    edge("the most experts", 5000, 128, 256, experts=MOST_EXPERTS),
    edge("65,536 rows, offsets over 2^31", 65536, 128, 32896, experts=4),
    edge("gathered offsets over 2^31", 131072, 256, 32896, FUSED, experts=4),
    edge("output offsets over 2^31", 32769, 65536, 16, experts=2),
    edge("expert offsets over 2^31", 1100, 4096, 4096, experts=136),
)


class Moe(FfnWorkload):
    family = "moe"
    op = staticmethod(grouped_matmul)
    edges = Edges(IN_EVERY_VARIANT, EVERYWHERE, ON_A_GPU, IN_EVERY_VARIANT_ON_A_GPU)
    scratch_bytes_per_element = 8

    def layer(self, case: Case, backend: Backend) -> Layer:
        if expert_count(case) > MOST_EXPERTS:
            raise Unsupported(f"the grouped kernel takes at most {MOST_EXPERTS} experts")
        if experts_a_token(case) > expert_count(case):
            raise Unsupported(f"top_k is above the {counted(expert_count(case), 'expert')}")
        gated, experts = case.options.get("act") == "silu", (expert_count(case),)
        return Layer(case, *self.types(case, backend), gated, experts, token_count(case))

    def product(self, operands: Operands, out: Output) -> Product:
        return grouped_product(*operands, out=out)

    def arguments(self, parts: Parts) -> Operands:
        return tuple(parts) if self.is_fp8 else parts[:4]

    def parts(self, operands: Operands) -> Parts:
        return Parts(*operands)

    def routes(self, layer: Layer, device: str, dataset: Dataset) -> tuple[Any, Any]:
        case = layer.case
        if device == "meta":
            offsets, index = (torch.empty(size, device=device) for size in (*layer.experts, case.m))
        else:
            sizes, index = draw_routing(case, dataset.seed)
            offsets = sizes.cumsum(0)
        index = index.to(device, torch.int32)
        return offsets.to(device, torch.int32), index if is_gathered(case) else None

    def bytes_moved(self, case: Case, backend: Backend) -> int:
        parts = self.parts(self.templates(case, backend)[0])
        weights = sum(tensor.nbytes for tensor in tensors_of((parts.b, parts.scale_b)))
        empty = int((draw_routing(case, TIMED.seed).sizes == 0).sum())
        return super().bytes_moved(case, backend) - weights // expert_count(case) * empty

    def formula(self, case: Case, backend: Backend) -> Callable[..., Output]:
        layer = self.layer(case, backend)
        _require_library(layer)
        if not layer.gated:
            return lambda a, b, *routes: _grouped_mm(a, dense_operand(b, a.dtype), *routes)
        activate = activation(layer, layer.interleave)
        return lambda a, b, *routes: activate(
            _grouped_mm(a, dense_rows(b._rows, a.dtype).mT, *routes)
        )

    def eager(self, case: Case, backend: Backend) -> list[Implementation]:
        return _library(self.layer(case, backend), backend, compiled=False)

    def vendor(self, case: Case, backend: Backend) -> list[Implementation]:
        layer = self.layer(case, backend)
        if layer.operands.packed:
            raise Unsupported(f"no grouped call takes {layer.format} weights; see the torch row")
        return _library(layer, backend, compiled=True)


def _library(layer: Layer, backend: Backend, *, compiled: bool) -> list[Implementation]:
    _require_library(layer)
    name = ("gather + " if is_gathered(layer.case) else "") + "torch._grouped_mm"
    gemms = [
        Implementation(
            name + suffix,
            calling(_grouped_mm),
            prepare=lambda a, b, *routes: (a, dense_operand(b, a.dtype), *routes),
            setting=mode,
            may_refuse=True,
            weakness=weakness,
        )
        for suffix, mode, weakness in backend.grouped_libraries(dtype_name(layer.dtype))
    ]
    return with_activation(gemms, layer, backend, compiled=compiled) if layer.gated else gemms


def _require_library(layer: Layer) -> None:
    case = layer.case
    if layer.fp8_dtype:
        raise Unsupported(f"{NO_BLOCK_SCALES}; see the torch row")
    if case.layout[0] == "m" and not is_gathered(case):  # it would assert on the device
        raise Unsupported("torch._grouped_mm needs row-major A, unless every group is aligned")
    if int(draw_routing(case, TIMED.seed).sizes.sum()) < case.m:
        raise Unsupported("torch._grouped_mm leaves the rows past the last offset unwritten")


def _grouped_mm(
    a: torch.Tensor, b: torch.Tensor, offsets: torch.Tensor, index: torch.Tensor | None
) -> torch.Tensor:
    return torch._grouped_mm(a if index is None else a.index_select(0, index), b, offsets)


WORKLOADS = (
    Moe(
        "moe-bf16",
        "each expert's rows times its 16-bit weight, in one launch",
        is_fp8=False,
        variants=("act=none dtype=bf16 interleave=8 routing=uniform rows=sorted weights=16bit",),
        other_variants=(
            "act=silu dtype=bf16 interleave=8 routing=skewed rows=gathered weights=16bit",
            "act=none dtype=fp16 interleave=64 routing=skewed rows=gathered weights=16bit",
            "act=none dtype=fp16 interleave=64 routing=uniform rows=sorted weights=w8a16",
            "act=silu dtype=bf16 interleave=128 routing=uniform rows=sorted weights=wfp8a16",
            "act=none dtype=bf16 interleave=64 routing=skewed rows=sorted weights=w4a16",
            "act=silu dtype=bf16 interleave=1 routing=uniform rows=gathered weights=wmxfp4a16",
            "act=silu dtype=fp16 interleave=8 routing=skewed rows=gathered weights=wnvfp4a16",
        ),
    ),
    Moe(
        "moe-fp8",
        "the same in e4m3 with 1×128 and 128×128 scales, bf16 out",
        is_fp8=True,
        variants=("act=none routing=uniform rows=sorted",),
        other_variants=(
            "act=silu routing=skewed rows=gathered",
            "act=silu routing=uniform rows=sorted",
        ),
    ),
)
