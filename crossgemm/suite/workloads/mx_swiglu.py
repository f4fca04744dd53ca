"""SwiGLU and its gradient with MXFP8 results, on an [M,N] input whose halves are H = N/2 wide."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch

from crossgemm.backends.base import Backend
from crossgemm.errors import Unsupported
from crossgemm.kernels.launch import Launch
from crossgemm.ops.mx_swiglu import (
    MxSwiglu,
    Tensors,
    checked_swiglu,
    swiglu_mxfp8,
    swiglu_mxfp8_backward,
)
from crossgemm.ops.scales import E8M0
from crossgemm.specs import MX_BLOCK, Case, KernelConfig, Problem
from crossgemm.suite.workloads.base import Call, Dataset, Implementation, Operands, Workload
from crossgemm.suite.workloads.edges import Edges, edge
from crossgemm.suite.workloads.mx_swiglu_formula import ExpectedSwiglu, plain_formula
from crossgemm.suite.workloads.placement import matrix_template

INPUT_TYPES = {"bf16": torch.bfloat16, "fp16": torch.float16}
CODE_TYPES = {"e4m3": torch.float8_e4m3fn, "e5m2": torch.float8_e5m2}
TYPICAL_SIZE = 2.0  # so that some elements pass the clamp's limit

IN_EVERY_VARIANT = (
    edge("ragged sizes", 130, 198, 0),
    edge("zero, infinite, NaN, tiny and huge blocks", 40, 448, 0, "data=special"),
)
EVERYWHERE = (
    edge("M of 1", 1, 576, 0),
    edge("one element", 1, 2, 0),
    edge("M of 0", 0, 64, 0),
    edge("N of 0", 16, 0, 0),
    edge("half a block at the end", 70, 96, 0),
    edge("column-major input", 80, 128, 0, layout="mk"),
    edge("no contiguous dimension", 70, 128, 0, "view=strided"),
    edge("base off 16 bytes", 64, 128, 0, "view=offset"),
    edge("rows that end inside 16 bytes", 64, 466, 0, "view=sliced"),
)
ON_A_GPU = (
    edge("ragged sizes, several waves", 3000, 1998, 0),
    edge("ragged tiles, persistent loop", 3001, 5760, 0),
    edge("both axes, several waves", 3001, 5760, 0, "axes=both scales=swizzled"),
    edge("over 65,535 tiles on one axis", 4_500_000, 64, 0),
    edge("offsets over 2^31", 65536, 32832, 0),
)


@dataclass(frozen=True)
class MxSwigluWorkload(Workload):
    name: str
    description: str
    backward: bool

    family = "activation"
    variants = ("axes=rowwise clamped=no dtype=bf16 fp8=e4m3 scales=plain",)
    other_variants = (
        "axes=columnwise clamped=yes dtype=bf16 fp8=e5m2 scales=plain",
        "axes=both clamped=no dtype=fp16 fp8=e4m3 scales=swizzled",
    )
    edges = Edges(IN_EVERY_VARIANT, EVERYWHERE, ON_A_GPU)
    has_library = False
    scratch_bytes_per_element = 0  # they are drawn in their own type

    def baseline(self, case: Case) -> str:
        return self.name

    @property
    def op(self) -> Callable[..., Tensors]:
        return swiglu_mxfp8_backward if self.backward else swiglu_mxfp8

    def keywords(self, case: Case) -> dict[str, Any]:
        options = case.options
        return {
            "axes": options.get("axes", "rowwise"),
            "fp8_dtype": CODE_TYPES[options.get("fp8", "e4m3")],
            "clamped": options.get("clamped") == "yes",
            "swizzled": options.get("scales") == "swizzled",
        }

    def needed_keywords(self, case: Case) -> list[str]:
        usual = self.keywords(replace(case, variant=""))
        return [name for name, value in self.keywords(case).items() if value != usual[name]]

    def templates(self, case: Case, backend: Backend) -> tuple[Operands, Tensors]:
        backend.require_mxfp8()
        if case.k or case.n % 2 or case.batch > 1:
            raise Unsupported(f"{self.name} takes one [M,N] input, with an even N and no K")
        dtype, pad = _input_type(case), int(case.options.get("pad", 0))
        operands = tuple(
            matrix_template(case, case.m, width, dtype, column_major=case.layout[0] == "m", pad=pad)
            for width in self._widths(case)
        )
        out = checked_swiglu(operands, **self.keywords(case)).out
        return operands, tuple(
            matrix_template(case, len(one), one.shape[1], one.dtype, column_major=False)
            if one.dim() == 2
            else one
            for one in out
        )

    def draw(self, case: Case, backend: Backend, dataset: Dataset) -> Operands:
        generator = torch.Generator(backend.torch_device).manual_seed(dataset.seed)
        where: Any = {"generator": generator, "device": generator.device}
        sample = torch.rand if dataset.same_sign else torch.randn
        operands = []
        for width in self._widths(case):
            values = sample(case.m, width, dtype=_input_type(case), **where).mul_(TYPICAL_SIZE)
            # Rows differ up to fourfold, and columns too, so that a misplaced scale shows.
            for shape in ((case.m, 1), (1, width)):
                values.mul_((2 ** (2 * torch.rand(shape, **where) - 1)).to(values.dtype))
            operands.append(values)
        if case.options.get("data") == "special":
            _plant_special_blocks(*operands)
        elif dataset.is_extreme:
            _stretch_blocks(operands[0])
        return tuple(operands)

    def expect(
        self, case: Case, backend: Backend, operands: Operands, dataset: Dataset
    ) -> ExpectedSwiglu:
        return ExpectedSwiglu(operands, **self.keywords(case))

    def problem(self, case: Case, backend: Backend) -> Problem:
        operands, out = self.templates(case, backend)
        return checked_swiglu(operands, **self.keywords(case), out=out).describe()

    def launch(
        self, operands: Operands, out: Tensors, problem: Problem, config: KernelConfig, cores: int
    ) -> Launch:
        grad = operands[1] if self.backward else None
        call = MxSwiglu(
            operands[0], grad, out, problem.scale_axes, problem.clamped, problem.swizzled
        )
        return call.prepare(problem, config, cores)

    def formula(self, case: Case, backend: Backend) -> Callable[..., Tensors]:
        return plain_formula(**self.keywords(case))

    def bind_formula(self, formula: Callable[..., Tensors], operands: Operands) -> Call:
        return lambda: tuple(
            one.view(E8M0) if one.dtype == torch.uint8 else one for one in formula(*operands)
        )

    def eager(self, case: Case, backend: Backend) -> list[Implementation]:
        bind = partial(self.bind_formula, self.formula(case, backend))
        return [Implementation("eager torch", lambda operands, _: bind(operands))]

    def inductor_options(self, case: Case, backend: Backend) -> dict[str, Any]:
        return {
            "coordinate_descent_tuning": not backend.interpreted,
            "realize_opcount_threshold": 200,  # else da and db pass through memory in fp32
        }

    def vendor(self, case: Case, backend: Backend) -> list[Implementation]:
        raise Unsupported("torch reaches no library's MXFP8 SwiGLU; see the inductor row")

    def _widths(self, case: Case) -> tuple[int, ...]:
        return (case.n, case.n // 2) if self.backward else (case.n,)


def _input_type(case: Case) -> torch.dtype:
    return INPUT_TYPES[case.options.get("dtype", "bf16")]


def _stretch_blocks(x: torch.Tensor) -> None:
    """Squares of saturated gates, and of large and small linear halves, all finite."""
    large, small = (2.0**40, 2.0**-40) if x.dtype == torch.bfloat16 else (2.0**6, 2.0**-16)
    factors = x.new_tensor([[64, 1, small, 1, 2.0**9], [large, small, 1, large, small]])
    rows, columns = (torch.arange(size, device=x.device) for size in (len(x), x.shape[1] // 2))
    for half, of_half in zip(x.tensor_split(2, dim=1), factors, strict=True):
        kinds = len(of_half)
        by_row = of_half[
            (torch.arange(kinds, device=x.device)[:, None] + columns // MX_BLOCK) % kinds
        ]
        half.mul_(by_row[rows // MX_BLOCK % kinds])


def _plant_special_blocks(x: torch.Tensor, grad: torch.Tensor | None = None) -> None:
    """Each kind fills a square, so that it makes blocks of both rows and columns."""
    a, b = (half[:MX_BLOCK].split(MX_BLOCK, dim=1) for half in x.chunk(2, dim=1))
    limits = torch.finfo(x.dtype)
    a[0].zero_()
    b[0].zero_()
    b[1][1, 2], b[1][3, 4] = math.inf, -math.inf
    a[2][1, 2] = b[2][3, 4] = math.nan
    a[3].fill_(math.nan)
    b[4].mul_(16 * limits.smallest_normal)
    b[5].mul_(limits.max / 64)  # some results overflow the input's type
    a[6].mul_(40)  # and here exp does
    if grad is not None:
        grad[5, MX_BLOCK + 6], grad[5, 2 * MX_BLOCK + 6] = math.inf, math.nan


WORKLOADS = (
    MxSwigluWorkload("mxfp8-swiglu-fwd", "SwiGLU alone: 16 bits in, MXFP8 out", backward=False),
    MxSwigluWorkload("mxfp8-swiglu-bwd", "SwiGLU's gradient: 16 bits in, MXFP8 out", backward=True),
)
