"""What the gated and the grouped workloads share."""

from abc import abstractmethod
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import torch
from torch.utils._pytree import tree_flatten, tree_leaves, tree_unflatten

from crossgemm.backends.base import Backend
from crossgemm.kernels.launch import Launch
from crossgemm.ops.dispatch import Product
from crossgemm.ops.gated import BLOCK_FORMATS, GatedWeight
from crossgemm.ops.packed import PackedWeight
from crossgemm.specs import SCALE_BLOCK, Case, KernelConfig, Problem
from crossgemm.suite.gate.accuracy import Bounded
from crossgemm.suite.gate.guarded import bits
from crossgemm.suite.gate.reference import Expected, Factor
from crossgemm.suite.gate.rounding import Data
from crossgemm.suite.workloads.base import TIMED, Dataset, Expectation, Operands, Output, Workload
from crossgemm.suite.workloads.dequant import ACTIVATIONS
from crossgemm.suite.workloads.extremes import Extremes
from crossgemm.suite.workloads.ffn_operands import Layer
from crossgemm.suite.workloads.ffn_reference import (
    ExpectedFp8Swiglu,
    ExpectedSwiglu,
    expect_swiglu,
    grouped_sums,
)
from crossgemm.suite.workloads.gemm import summation_of

ROW_BLOCK = 1, SCALE_BLOCK


class Parts(NamedTuple):
    """Operands in grouped_matmul's order."""

    a: torch.Tensor
    b: Any
    offsets: torch.Tensor | None = None
    row_index: torch.Tensor | None = None
    scale_a: torch.Tensor | None = None
    scale_b: torch.Tensor | None = None


@dataclass(frozen=True)
class FfnWorkload(Workload):
    name: str
    description: str
    is_fp8: bool
    variants: tuple[str, ...]
    other_variants: tuple[str, ...]

    expects_native = True
    scratch_bytes_per_element = 12

    @abstractmethod
    def layer(self, case: Case, backend: Backend) -> Layer: ...

    @abstractmethod
    def product(self, operands: Operands, out: Output) -> Product: ...

    @abstractmethod
    def arguments(self, parts: Parts) -> Operands:
        """Those that the public op takes."""

    @abstractmethod
    def parts(self, operands: Operands) -> Parts:
        """The reverse of `arguments`."""

    def routes(self, layer: Layer, device: str, dataset: Dataset) -> tuple[Any, Any]:
        """The offsets and the index."""
        return None, None

    def types(self, case: Case, backend: Backend) -> tuple[torch.dtype, torch.dtype | None]:
        fp8_dtype = getattr(torch, backend.fp8_dtype) if self.is_fp8 else None
        return ACTIVATIONS[case.options.get("dtype", "bf16")], fp8_dtype

    def implied_options(self, chosen: dict[str, str]) -> dict[str, str]:
        return {"interleave": str(SCALE_BLOCK)} if chosen.get("weights") in BLOCK_FORMATS else {}

    def baseline(self, case: Case) -> str:
        return f"{self.family}-bf16"

    def templates(self, case: Case, backend: Backend) -> tuple[Operands, Output]:
        layer = self.layer(case, backend)
        (b, scale_b), (a, scale_a) = layer.weight_templates(), layer.token_templates()
        parts = Parts(a, b, *self.routes(layer, "meta", TIMED), scale_a, scale_b)
        return self.arguments(parts), layer.output_template()

    def draw(self, case: Case, backend: Backend, dataset: Dataset) -> Operands:
        layer, device = self.layer(case, backend), backend.torch_device
        routes = self.routes(layer, device, dataset)
        if layer.experts and _experts_share_weights(dataset.data):
            layer = replace(layer, experts=(1,))
        if dataset.is_extreme:
            extremes = Extremes(case, dataset, device, layer.gated)
            (a, scale_a), halves = layer.extreme_tokens(extremes), layer.extreme_halves(extremes)
        else:
            tokens, *weights = layer.draw(device, dataset)
            a, scale_a = layer.quantized_tokens(tokens)
            halves = layer.quantized_halves(weights)
        templates, structure = tree_flatten(self.layer(case, backend).weight_templates())
        drawn = zip(tree_leaves(layer.packed_weight(halves)), templates, strict=True)
        expanded = [None if one is None else one.expand(like.shape) for one, like in drawn]
        b, scale_b = tree_unflatten(expanded, structure)
        return self.arguments(Parts(a, b, *routes, scale_a, scale_b))

    def expect(
        self, case: Case, backend: Backend, operands: Operands, dataset: Dataset
    ) -> Expectation:
        layer, parts = self.layer(case, backend), self.parts(operands)
        expected = _expected(layer, parts, _halves(parts), dataset.data)
        if not (layer.fp8_dtype and isinstance(expected, ExpectedSwiglu)):
            return expected
        return ExpectedFp8Swiglu(expected, layer.fp8_dtype)

    def quantization_loss(self, case: Case, backend: Backend, timed: Expectation) -> float | None:
        layer, device = self.layer(case, backend), backend.torch_device
        if not layer.fp8_dtype and not layer.operands.packed:
            return None
        tokens, *halves = layer.draw(device, TIMED)
        parts = Parts(tokens, None, *self.routes(layer, device, TIMED))
        exact = _expected(layer, parts, [(half, None) for half in halves], TIMED.data)
        if isinstance(timed, ExpectedFp8Swiglu):
            return exact.distance(timed.values.reference)
        return exact.distance(timed.reference) if isinstance(timed, Bounded) else None

    def problem(self, case: Case, backend: Backend) -> Problem:
        return self.product(*self.templates(case, backend)).describe()

    def launch(
        self, operands: Operands, out: Output, problem: Problem, config: KernelConfig, cores: int
    ) -> Launch:
        return self.product(operands, out).prepare(problem, config, cores)


def _experts_share_weights(data: Data) -> bool:
    """The timed data shows whose weights a row met, and hundreds of experts are slow to draw."""
    return data != "random"


def _halves(parts: Parts) -> list[tuple[Any, Any]]:
    """The [E,N,K] weights, or those of gate and of up, each with its FP8 scales."""
    if isinstance(parts.b, GatedWeight):
        gate, up, scales = parts.b.unpack()
        return list(zip((gate, up), scales or (None, None), strict=True))
    if isinstance(parts.b, PackedWeight):
        return [(parts.b, None)]
    return [(parts.b.mT, None if parts.scale_b is None else parts.scale_b.mT)]


def _expected(
    layer: Layer, parts: Parts, halves: list[tuple[Any, Any]], data: Data
) -> Expected | ExpectedSwiglu:
    a, scale_a, index, k = parts.a, parts.scale_a, parts.row_index, layer.case.k
    if index is not None:
        a, scale_a = bits(a)[index].view(a.dtype), None if scale_a is None else scale_a[index]
    ends = [len(a)] if parts.offsets is None else parts.offsets.tolist()
    ends = ends[-1:] if _experts_share_weights(data) else ends
    summation = summation_of(layer.operands, k, layer.dtype, data)
    sums = [grouped_sums(Factor(a, scale_a, ROW_BLOCK), *half, ends, summation) for half in halves]
    if layer.gated:
        return expect_swiglu(sums[0], sums[1], summation)
    return Expected.of(sums[0], summation)
