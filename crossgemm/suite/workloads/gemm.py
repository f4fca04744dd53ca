"""What all plain and scaled GEMM workloads share."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch

from crossgemm.backends.base import Backend, Multiply
from crossgemm.kernels.launch import Launch
from crossgemm.ops.dispatch import Product
from crossgemm.ops.gemm import matmul, plain_product, scaled_matmul, scaled_product
from crossgemm.results.schema import OUTLIER_SIZE, OUTLIER_SPACING
from crossgemm.specs import ALL_FORMATS, Case, Format, KernelConfig, Problem, Scaling
from crossgemm.suite.gate.reference import Expected, Factor, product
from crossgemm.suite.gate.rounding import PRECISE_CHAIN, Data, Summation
from crossgemm.suite.workloads.base import (
    TIMED,
    Call,
    Dataset,
    Expectation,
    Implementation,
    Operands,
    Workload,
)
from crossgemm.suite.workloads.extremes import Extremes
from crossgemm.suite.workloads.placement import matrix_template


@dataclass(frozen=True)
class GemmWorkload(Workload):
    name: str
    description: str
    out_dtype: torch.dtype

    @property
    def format(self) -> Format:
        return ALL_FORMATS[self.name]

    @property
    def scaling(self) -> Scaling:
        return self.format.scaling

    def baseline(self, case: Case) -> str:
        return "matmul-bf16" if self.result_dtype(case) == torch.bfloat16 else "matmul-fp16"

    @property
    def op(self) -> Callable[..., torch.Tensor]:
        return matmul if self.scaling == "none" else scaled_matmul

    def product(self, operands: Operands, out: torch.Tensor, fast_accum: bool) -> Product:
        if self.scaling == "none":
            return plain_product(*operands, out=out)
        return scaled_product(*operands, use_fast_accum=fast_accum, out=out)

    def result_dtype(self, case: Case) -> torch.dtype:
        return self.out_dtype

    def operand_dtype(self, backend: Backend) -> torch.dtype:
        element = self.format.element
        return getattr(torch, backend.fp8_dtype if element.startswith("float8") else element)

    def templates(self, case: Case, backend: Backend) -> tuple[Operands, torch.Tensor]:
        operand = partial(
            matrix_template, dtype=self.operand_dtype(backend), pad=int(case.options.get("pad", 0))
        )
        a = operand(case, case.m, case.k, column_major=case.layout[0] == "m")
        b = operand(case, case.k, case.n, column_major=case.layout[1] == "k")
        out = matrix_template(case, case.m, case.n, self.out_dtype, column_major=False)
        return (a, b, *self.scale_templates(case)), out

    def scale_templates(self, case: Case) -> list[torch.Tensor]:
        batch = (case.batch,) if case.batch > 1 else ()
        shapes = {"none": [], "tensor": [(), ()], "row": [(*batch, case.m, 1), (*batch, 1, case.n)]}
        return [torch.empty(shape, device="meta") for shape in shapes[self.scaling]]

    def draw(self, case: Case, backend: Backend, dataset: Dataset) -> Operands:
        if dataset.is_extreme:
            return self.draw_extremes(case, backend, Extremes(case, dataset, backend.torch_device))
        return self.draw_random(case, backend, dataset)

    def draw_extremes(self, case: Case, backend: Backend, extremes: Extremes) -> Operands:
        a, b, *scales = self.templates(case, backend)[0]
        matrices = extremes.tokens(a.shape, a.dtype), extremes.weights(b.mT.shape, b.dtype).mT
        if self.scaling == "tensor":
            scales = extremes.tensor_scales()
        elif scales:
            of_a, of_b = scales
            scales = [extremes.scales(of_a.shape, "a"), extremes.scales(of_b.mT.shape, "b").mT]
        return *matrices, *scales

    def draw_random(self, case: Case, backend: Backend, dataset: Dataset) -> Operands:
        a, weight = random_matrices(case, backend, dataset)
        dtype = self.operand_dtype(backend)
        if self.scaling == "none":
            return a.to(dtype), weight.to(dtype).mT
        a, scale_a = _quantize(a, dtype, self.scaling)
        weight, scale_b = _quantize(weight, dtype, self.scaling)
        return a, weight.mT, scale_a, scale_b.mT if self.scaling == "row" else scale_b

    def factors(self, case: Case, operands: Operands) -> tuple[Factor, Factor]:
        """The two matrices that the operands stand for."""
        return Factor(*operands[0::2]), Factor(*operands[1::2])

    def expect(
        self, case: Case, backend: Backend, operands: Operands, dataset: Dataset
    ) -> Expected:
        summation = self.summation(case, dataset)
        return Expected.of(product(*self.factors(case, operands), summation), summation)

    def summation(self, case: Case, dataset: Dataset) -> Summation:
        return summation_of(self.format, case.k, self.result_dtype(case), dataset.data)

    def quantization_loss(self, case: Case, backend: Backend, timed: Expectation) -> float | None:
        if self.scaling == "none" or not isinstance(timed, Expected):
            return None
        a, weight = random_matrices(case, backend, TIMED)
        exact = Expected.of(product(Factor(a), Factor(weight.mT), timed.summation), timed.summation)
        return exact.distance(timed.reference)

    def problem(self, case: Case, backend: Backend) -> Problem:
        fast_accum = case.options.get("accum") == "fast"
        return self.product(*self.templates(case, backend), fast_accum).describe()

    def launch(
        self,
        operands: Operands,
        out: torch.Tensor,
        problem: Problem,
        config: KernelConfig,
        cores: int,
    ) -> Launch:
        return self.product(operands, out, problem.fast_accum).prepare(problem, config, cores)

    def vendor(self, case: Case, backend: Backend) -> list[Implementation]:
        return self.library_calls(case, backend, self.formula(case, backend))

    def library_calls(
        self, case: Case, backend: Backend, by_torch: Multiply
    ) -> list[Implementation]:
        (a, b, *_), out = self.templates(case, backend)
        return [
            Implementation(
                name, partial(_bind, multiply), takes_out, may_refuse=True, weakness=weakness
            )
            for name, multiply, takes_out, weakness in backend.libraries(
                self.problem(case, backend), by_torch, a, b, out
            )
        ]


def _bind(multiply: Multiply, arguments: Operands, out: torch.Tensor | None) -> partial:
    return partial(multiply, *arguments, **({} if out is None else {"out": out}))


def followed_by(
    gemm: Implementation, finish: Callable[..., Any], suffix: str, operands: int | None = None
) -> Implementation:
    """`finish` gets the product, and the arguments after the GEMM's own `operands`."""

    def bind(arguments: Operands, _: None) -> Call:
        own = arguments[:operands]
        multiply = gemm.bind(own, None)
        return lambda: finish(multiply(), *arguments[len(own) :])

    return replace(gemm, name=gemm.name + suffix, bind=bind, writes_out=False)


def calling(function: Callable[..., object]) -> Callable[[tuple[object, ...], object], partial]:
    """The `bind` of a function that allocates its own output."""
    return lambda arguments, _: partial(function, *arguments)


def summation_of(format: Format, k: int, dtype: torch.dtype, data: Data) -> Summation:
    """What every provider of a format may round."""
    multiplies = "16 bits" if format.packed else format.element
    return Summation(
        terms=0 if multiplies == "int8" else k,
        data=data,
        dtype=dtype,
        fp8_chain=min(k, PRECISE_CHAIN) if multiplies.startswith("float8") else 0,
        rounds_weights=format.packed and format.scaling != "mx",  # a power of two scales exactly
    )


def random_matrices(case: Case, backend: Backend, dataset: Dataset) -> Operands:
    """Activations [M,K] and weights [N,K] in fp32, whose product is of order one."""
    device = backend.torch_device
    generator = torch.Generator(device).manual_seed(dataset.seed)
    sample = torch.rand if dataset.same_sign else torch.randn
    batch = (case.batch,) if case.batch > 1 else ()
    matrices = []
    for rows, size in ((case.m, 1.0), (case.n, 1 / math.sqrt(case.k or 1))):
        values = sample((*batch, rows, case.k), generator=generator, device=device)
        # Rows differ up to fourfold, so that a scale applied to the wrong one shows.
        spread = torch.rand((*batch, rows, 1), generator=generator, device=device)
        matrices.append(values.mul_(size * 2 ** (2 * spread - 1)))
    if dataset.outliers:
        matrices[0][..., ::OUTLIER_SPACING] *= OUTLIER_SIZE
    return tuple(matrices)


def _quantize(values: torch.Tensor, dtype: torch.dtype, scaling: Scaling) -> Operands:
    """Symmetric, by the largest magnitude. `values` is overwritten."""
    largest = torch.finfo(dtype).max if dtype.is_floating_point else torch.iinfo(dtype).max
    by_row = scaling == "row"
    order = math.inf if values.numel() else 1  # an empty tensor has a sum but no maximum
    peak = torch.linalg.vector_norm(values, order, dim=-1 if by_row else None, keepdim=by_row)
    scale = peak.clamp_(min=1e-12) / largest
    values.div_(scale).clamp_(-largest, largest)
    return (values if dtype.is_floating_point else values.round_()).to(dtype), scale
