"""16-bit activations on 8-bit and 4-bit weights that the kernel unpacks."""

from collections.abc import Callable

import torch

from crossgemm.backends.base import Backend
from crossgemm.errors import Unsupported
from crossgemm.ops.dispatch import Product
from crossgemm.ops.gemm import dequant_matmul, packed_product
from crossgemm.ops.packed import PackedWeight, decode, meta_weight
from crossgemm.ops.quantize import quantize_weight
from crossgemm.specs import Case
from crossgemm.suite.gate.reference import Factor
from crossgemm.suite.workloads.base import Dataset, Implementation, Operands
from crossgemm.suite.workloads.extremes import Extremes
from crossgemm.suite.workloads.gemm import GemmWorkload, calling, random_matrices
from crossgemm.suite.workloads.placement import matrix_template, require_packable

ACTIVATIONS = {"bf16": torch.bfloat16, "fp16": torch.float16}


class Dequant(GemmWorkload):
    variants: tuple[str, ...] = ("dtype=bf16",)
    other_variants: tuple[str, ...] = ("dtype=fp16",)
    has_library = False
    expects_native = True
    scratch_bytes_per_element = 24
    op = staticmethod(dequant_matmul)

    def product(self, operands: Operands, out: torch.Tensor, fast_accum: bool) -> Product:
        return packed_product(*operands, out=out)

    def result_dtype(self, case: Case) -> torch.dtype:
        return ACTIVATIONS[case.options.get("dtype", "bf16")]

    def templates(self, case: Case, backend: Backend) -> tuple[Operands, torch.Tensor]:
        if case.batch > 1:
            raise Unsupported(f"{self.name} has no batched form")
        require_packable(case)
        kind, dtype, n, k = self.format, self.result_dtype(case), case.n, case.k
        group_size = int(case.options.get("group", kind.group_sizes[0]))
        pad = int(case.options.get("pad", 0))
        a = matrix_template(case, case.m, k, dtype, column_major=case.layout[0] == "m", pad=pad)
        weight = meta_weight(
            self.name, (n, k), dtype, group_size, case.options.get("zeros") == "yes"
        )
        return (a, weight), matrix_template(case, case.m, n, dtype, column_major=False)

    def draw_random(self, case: Case, backend: Backend, dataset: Dataset) -> Operands:
        a, weight = (
            one.to(self.result_dtype(case)) for one in random_matrices(case, backend, dataset)
        )
        group_size = int(case.options["group"]) if "group" in case.options else None
        zero_points = case.options.get("zeros") == "yes"
        return a, quantize_weight(weight, self.name, group_size=group_size, zero_points=zero_points)

    def draw_extremes(self, case: Case, backend: Backend, extremes: Extremes) -> Operands:
        a, weight = self.templates(case, backend)[0]
        return extremes.tokens(a.shape, a.dtype, packed=True), extremes.packed(weight, a.dtype)

    def factors(self, case: Case, operands: Operands) -> tuple[Factor, Factor]:
        values, scales, block = decode(operands[1])
        return Factor(operands[0]), Factor(values.mT, scales.mT, block[::-1])

    def formula(self, case: Case, backend: Backend) -> Callable[..., torch.Tensor]:
        return lambda a, weight: a @ weight.dequantize(a.dtype).mT

    def vendor(self, case: Case, backend: Backend) -> list[Implementation]:
        raise Unsupported(f"no library call takes {self.name} weights")


class Int4(Dequant):
    variants = ("dtype=bf16 group=128 zeros=no",)
    other_variants = (
        "dtype=bf16 group=32 zeros=yes",
        "dtype=fp16 group=64 zeros=no",
        "dtype=fp16 group=128 zeros=yes",
    )
    has_library = True

    def vendor(self, case: Case, backend: Backend) -> list[Implementation]:
        name, repack, multiply, most_tokens = backend.int4_library()
        group_size = int(case.options.get("group", 128))
        if case.k % group_size or case.n % 16:
            raise Unsupported("torch's int4 kernel needs whole groups, and N a multiple of 16")

        def prepare(a: torch.Tensor, weight: PackedWeight) -> tuple[object, ...]:
            codes, scales, zeros = weight.unpack()
            zeros = torch.full_like(scales, 8) if zeros is None else zeros
            words, *groups = repack(codes, scales.mT, zeros.mT)
            return a, words, group_size, *groups

        is_weak = most_tokens is not None and case.m > most_tokens
        weakness = "torch's int4 kernel is built for a few tokens" if is_weak else ""
        bind = calling(multiply)
        return [Implementation(name, bind, prepare=prepare, may_refuse=True, weakness=weakness)]


WORKLOADS = (
    Dequant("w8a16", "int8 weights, a scale a channel", torch.bfloat16),
    Dequant("wfp8a16", "e4m3 weights, a scale a 128×128 block", torch.bfloat16),
    Int4("w4a16", "int4 weights, a scale and perhaps a zero point a group", torch.bfloat16),
    Dequant("wmxfp4a16", "e2m1 weights, a power of two for each 32", torch.bfloat16),
    Dequant("wnvfp4a16", "e2m1 weights, an e4m3 scale for each 16 and one in all", torch.bfloat16),
)
