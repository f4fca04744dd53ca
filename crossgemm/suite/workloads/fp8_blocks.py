"""FP8 GEMMs whose scales vary along K."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch.nn.functional import pad

from crossgemm.backends.base import Backend
from crossgemm.backends.offline.machine_code import Assembly
from crossgemm.errors import Unsupported
from crossgemm.kernels.launch import Launch
from crossgemm.ops.quantize import quantize
from crossgemm.ops.scales import (
    E8M0,
    Block,
    block_count,
    scale_values,
    spread_scales,
    swizzled_scales,
)
from crossgemm.specs import Case, KernelConfig, Problem
from crossgemm.suite.gate.reference import Factor
from crossgemm.suite.gate.rounding import Rounding
from crossgemm.suite.workloads.base import Dataset, Implementation, Operands
from crossgemm.suite.workloads.extremes import Extremes
from crossgemm.suite.workloads.gemm import GemmWorkload, calling, followed_by, random_matrices


class Fp8Block(GemmWorkload):
    expects_native = True
    scratch_bytes_per_element = 16

    @property
    def blocks(self) -> tuple[Block, Block]:
        """What shares a scale in A, and in B."""
        group = self.format.group_sizes[0]
        return (1, group), (group, self.format.rows_per_scale)

    def scale_templates(self, case: Case) -> list[torch.Tensor]:
        """Both column-major, as cuBLASLt takes them."""
        return [torch.empty(shape[::-1], device="meta").mT for shape in self._scale_shapes(case)]

    def draw_random(self, case: Case, backend: Backend, dataset: Dataset) -> Operands:
        a, weight = random_matrices(case, backend, dataset)
        a, scale_a = quantize(a, self.name, fp8_dtype=self.operand_dtype(backend))
        b, scale_b = quantize(weight.mT, self.name, operand="b", fp8_dtype=a.dtype)
        return a, b, scale_a, scale_b

    def factors(self, case: Case, operands: Operands) -> tuple[Factor, Factor]:
        a, b, scale_a, scale_b = operands
        of_a, of_b = self.blocks
        return Factor(a, scale_values(scale_a), of_a), Factor(b, scale_values(scale_b), of_b)

    def formula(self, case: Case, backend: Backend) -> Callable[..., torch.Tensor]:
        return partial(torch._scaled_mm, out_dtype=self.out_dtype)

    def vendor(self, case: Case, backend: Backend) -> list[Implementation]:
        if not backend.takes_block_scales:
            return self._through_bf16(backend)
        if case.m % 4 == self._scale_shapes(case)[1][0] % 4 == 0:
            return super().vendor(case, backend)
        return [
            replace(followed_by(gemm, lambda out: out[: case.m], ", padded"), prepare=_padded)
            for gemm in super().vendor(replace(case, m=case.m + -case.m % 4), backend)
        ]

    def _widened(self, *operands: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        a, b, scale_a, scale_b = operands
        of_a, of_b = self.blocks
        return _in_bf16(a, scale_a, of_a), _in_bf16(b.mT, scale_b.mT, of_b[::-1]).mT

    def _through_bf16(self, backend: Backend) -> list[Implementation]:
        compiles = not backend.interpreted
        widen = torch.compile(self._widened, dynamic=False) if compiles else self._widened
        return [
            Implementation(
                f"widening to bf16 + torch.matmul{suffix}",
                calling(lambda *operands: torch.matmul(*widen(*operands))),
                setting=mode,
                compiles=compiles,
                weakness="the library takes no 128×128 scales on this chip",
                rounding=Rounding(weights=True),
            )
            for suffix, mode in backend.matmul_modes().items()
        ]

    def _scale_shapes(self, case: Case) -> list[list[int]]:
        if case.batch > 1:
            raise Unsupported(f"{self.name} has no batched form")
        of_a, of_b = self.blocks
        return [block_count((case.m, case.k), of_a), block_count((case.k, case.n), of_b)]


class Mxfp8(Fp8Block):
    has_library = False  # before Blackwell and gfx950
    expects_native = False

    def operand_dtype(self, backend: Backend) -> torch.dtype:
        backend.require_mxfp8()
        return torch.float8_e4m3fn

    def scale_templates(self, case: Case) -> list[torch.Tensor]:
        of_a, of_b = self._scale_shapes(case)
        empty = partial(torch.empty, dtype=E8M0, device="meta")
        return [empty(of_a), empty(of_b[::-1]).mT]

    def draw_extremes(self, case: Case, backend: Backend, extremes: Extremes) -> Operands:
        dtype = self.operand_dtype(backend)
        a, scale_a = extremes.with_mx_scales(extremes.tokens((case.m, case.k), dtype), "a")
        b, scale_b = extremes.with_mx_scales(extremes.weights((case.n, case.k), dtype), "b")
        return a, b.mT, scale_a, scale_b.mT

    def formula(self, case: Case, backend: Backend) -> Callable[..., torch.Tensor]:
        return lambda *operands: torch.matmul(*self._widened(*operands))

    def plain_arguments(self, operands: Operands) -> Operands:
        a, b, scale_a, scale_b = operands
        return a, b, scale_a.view(torch.uint8), scale_b.view(torch.uint8)

    def preparation(self, backend: Backend) -> Callable[..., Operands] | None:
        return _with_swizzled_scales if backend.prefers_swizzled_scales else None

    def problem(self, case: Case, backend: Backend) -> Problem:
        return replace(super().problem(case, backend), swizzled=backend.prefers_swizzled_scales)

    def launch(
        self,
        operands: Operands,
        out: torch.Tensor,
        problem: Problem,
        config: KernelConfig,
        cores: int,
    ) -> Launch:
        # Swizzling copies, so a caller that reloads its scales passes them swizzled already.
        if problem.swizzled and not self.product(operands, out, False).swizzled:
            operands = _with_swizzled_scales(*operands)
        return super().launch(operands, out, problem, config, cores)

    def remark(self, case: Case, config: KernelConfig, backend: Backend) -> str:
        if backend.compile_target is None:
            return ""
        assembly = self._assembly(case, config, backend)
        return f"{'native' if assembly.scaled else 'emulated'} MX scaling, on {assembly.family}"

    def _assembly(self, case: Case, config: KernelConfig, backend: Backend) -> Assembly:
        operands, out = self.templates(case, backend)
        problem = self.problem(case, backend)
        launch = self.launch(operands, out, problem, config, backend.device.cores)
        return backend.read_assembly(launch.compile())

    def vendor(self, case: Case, backend: Backend) -> list[Implementation]:
        layout = backend.mx_scale_layout()
        if layout is None:
            raise Unsupported("no library call takes MXFP8 on this chip")
        arrange = swizzled_scales if layout == "swizzled" else in_whole_tiles
        return [
            replace(one, prepare=partial(with_arranged_scales, arrange))
            for one in self.library_calls(case, backend, super().formula(case, backend))
        ]


def with_arranged_scales(
    arrange: Callable[[torch.Tensor], torch.Tensor], *operands: Any
) -> Operands:
    """`arrange` gets each operand's block scales as [lines, groups]. A second level stays."""
    a, b, of_a, of_b = operands
    if torch.is_tensor(of_a):
        return a, b, arrange(of_a), arrange(of_b.mT)
    return a, b, (arrange(of_a[0]), of_a[1]), (arrange(of_b[0].mT), of_b[1])


_with_swizzled_scales = partial(with_arranged_scales, swizzled_scales)


def _padded(
    a: torch.Tensor, b: torch.Tensor, scale_a: torch.Tensor, scale_b: torch.Tensor
) -> Operands:
    """cuBLASLt wants each column of scales to hold a multiple of 4. A server allocates them so."""
    a = pad(a.view(torch.uint8), (0, 0, 0, -len(a) % 4)).view(a.dtype)
    of_a, of_b = (pad(one.mT, (0, -len(one) % 4)).contiguous().mT for one in (scale_a, scale_b))
    return a, b, of_a, of_b[: len(scale_b)]


def in_whole_tiles(scales: torch.Tensor) -> torch.Tensor:
    """torch asks for 128×4 tiles of [lines, groups] even where it leaves them unswizzled."""
    lines, groups = scales.shape
    padded = pad(scales.view(torch.uint8), (0, -groups % 4, 0, -lines % 128))
    return padded.contiguous().view(scales.dtype)


def _in_bf16(values: torch.Tensor, scales: torch.Tensor, block: Block) -> torch.Tensor:
    spread = spread_scales(scale_values(scales), block, values.shape)
    return (values.float() * spread).bfloat16()


WORKLOADS = (
    Fp8Block("fp8-block", "e4m3 in, 1×128 and 128×128 scales, bf16 out", torch.bfloat16),
    Mxfp8("mxfp8", "e4m3 in, a power of two for each 32, bf16 out", torch.bfloat16),
)
