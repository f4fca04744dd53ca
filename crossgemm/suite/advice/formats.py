"""Which formats a model can be served in, their weights' size and loss, and what to time."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import torch

from crossgemm.backends.base import Backend
from crossgemm.errors import InputError, Unsupported
from crossgemm.results.reports.forward_pass import LAYER_NAME
from crossgemm.results.schema import FormatCosts, Quantizing
from crossgemm.specs import ALL_FORMATS, Case, Format
from crossgemm.suite.gate.reference import Factor, product
from crossgemm.suite.measure.planning import plan_case
from crossgemm.suite.measure.providers import Provider
from crossgemm.suite.settings import PlannedCase, PlannedFormat, Settings
from crossgemm.suite.shapes.shape import Shape
from crossgemm.suite.workloads.base import Dataset, tensors_of
from crossgemm.suite.workloads.cases import expand_cases
from crossgemm.suite.workloads.gemm import GemmWorkload, random_matrices
from crossgemm.suite.workloads.moe_routing import token_count
from crossgemm.suite.workloads.registry import WORKLOADS

# Each costs as long to time as any other, and has a near relative among the rest.
TIMED_IF_NAMED = ("fp8-tensor", "w8a16", "wfp8a16", "wmxfp4a16", "wnvfp4a16")
OUTLIERS = Dataset("activations with outliers", 4, outliers=True)
LOSS_M, LOSS_N, LONGEST_LOSS_K = 64, 256, 32768


def plan_formats(
    shapes: Sequence[Shape],
    names: Sequence[str],
    variant: str,
    providers: Sequence[Provider],
    backend: Backend,
    settings: Settings,
) -> list[PlannedFormat]:
    """`shapes` are one model's. With no `names`, every format that can serve it."""
    parsed = list(filter(None, (LAYER_NAME.fullmatch(shape.name) for shape in shapes)))
    layers = list(
        {name["layer"]: shape for name, shape in zip(parsed, shapes, strict=True)}.values()
    )
    model, parallelism = parsed[0]["model"], parsed[0]["settings"].partition(" ")[2]
    # Where a workload has several variants the last stays. For FP8 that is accum=fast, as served.
    samples = expand_cases([Shape(LOSS_M, LOSS_N, _commonest_k(layers))], _formats(names), variant)
    planned = []
    for name, sample in {case.workload: case for case, _ in samples}.items():
        costs, cases = FormatCosts(model, parallelism, name, sample.variant), []
        try:
            weight_bytes = sum(_weight_bytes(sample, layer, backend) for layer in layers)
            costs = replace(costs, weight_bytes=weight_bytes, loss=_loss(sample, backend))
            if not backend.interpreted and (names or _is_usual(sample, backend)):
                cases = [
                    plan_case(case, providers, backend, settings, refusal)
                    for case, refusal in expand_cases(shapes, [name], sample.variant)
                ]
        except Unsupported as reason:
            costs = replace(costs, refusal=str(reason))
        cases = [one for one in cases if one.providers]
        if quantizes_activations(ALL_FORMATS[name]):
            costs = replace(costs, quantizing=[_input_of(one) for one in cases if not one.refusal])
        planned.append(PlannedFormat(costs, cases))
    return planned


def quantizes_activations(format: Format) -> bool:
    return format.scaling != "none" and not format.packed


def gemm_workload(name: str) -> GemmWorkload:
    workload = WORKLOADS[name]
    assert isinstance(workload, GemmWorkload)
    return workload


def _formats(names: Sequence[str]) -> list[str]:
    """Integers with no scales stand for no model's weights, and one 16-bit type is enough."""
    known = [name for name, one in ALL_FORMATS.items() if one.scaling != "none" or one.bits == 16]
    for name in names:
        if name not in known:
            raise InputError(f"{name!r} is no format to serve in; choose from {', '.join(known)}")
    return list(names) or [name for name in known if name != "matmul-fp16"]


def _is_usual(sample: Case, backend: Backend) -> bool:
    """Raises Unsupported for 8-bit scales that the chip's matrix unit cannot apply."""
    format = ALL_FORMATS[sample.workload]
    if quantizes_activations(format) and format.scale_type.startswith("float8"):
        try:
            WORKLOADS[format.name].vendor(sample, backend)  # which has a call wherever it can
        except Unsupported:
            raise Unsupported("this chip would emulate it, so it is timed only if named") from None
    return format.name not in TIMED_IF_NAMED


def _matrices(layer: Shape) -> int:
    return layer.count * (layer.grouped.experts if layer.grouped else 1)


def _commonest_k(layers: Sequence[Shape]) -> int:
    """That of the most weights."""
    weights: Counter[int] = Counter()
    for layer in layers:
        weights[layer.k] += layer.n * layer.k * _matrices(layer)
    return min(LONGEST_LOSS_K, weights.most_common(1)[0][0])


def _weight_bytes(sample: Case, layer: Shape, backend: Backend) -> int:
    """With no tokens, all that is left of the operands is the weight and its scales."""
    if layer.n * layer.k >= 2**58:  # torch could not count its bytes
        raise InputError(f"{layer.name} has more weights than any memory holds")
    empty = replace(sample, m=0, n=layer.n, k=layer.k)
    operands, _ = WORKLOADS[sample.workload].templates(empty, backend)
    return _matrices(layer) * sum(tensor.nbytes for tensor in tensors_of(operands))


def _loss(sample: Case, backend: Backend) -> float | None:
    workload = gemm_workload(sample.workload)
    if workload.scaling == "none":
        return None
    summation = workload.summation(sample, OUTLIERS)
    a, weight = random_matrices(sample, backend, OUTLIERS)
    exact = product(Factor(a), Factor(weight.mT), summation).values
    rounded = workload.factors(sample, workload.draw(sample, backend, OUTLIERS))
    return float(torch.dist(product(*rounded, summation).values, exact) / exact.norm())


def _input_of(planned: PlannedCase) -> Quantizing:
    case = planned.case
    return Quantizing(case.name, case.batch * token_count(case), case.k, case.count)
