"""From checked arguments to a launch."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch

from crossgemm.backends.base import Backend
from crossgemm.kernels.epilogue import SMALLEST_PEAK
from crossgemm.kernels.gemm_launch import prepare_gemm
from crossgemm.kernels.launch import Launch, Tensors
from crossgemm.ops.calling import call_eagerly, config_for
from crossgemm.ops.checks import require_apart
from crossgemm.ops.problem import dtype_name, is_aligned, runs_along_last, span
from crossgemm.specs import KernelConfig, Problem, Scaling


class Product(NamedTuple):
    """out = a @ b, as the kernels take it."""

    a: torch.Tensor
    b: torch.Tensor
    out: torch.Tensor
    scale_a: torch.Tensor | None = None
    scale_b: torch.Tensor | None = None
    zeros: torch.Tensor | None = None
    scaling: Scaling = "none"
    fast_accum: bool = False
    group_size: int = 0
    packed_type: str = ""  # of the codes, if b holds packed words
    interleave: int = 0  # of b's gate and up columns
    out_scales: torch.Tensor | None = None  # of an FP8 result
    offsets: torch.Tensor | None = None  # where each expert's rows end, if b is [E,K,N]
    # The row of a for each row of out.
    index: torch.Tensor | None = None  # type: ignore[assignment]

    def describe(self) -> Problem:
        a, b, out = self[:3]
        a_by_k, b_by_k = runs_along_last(a), runs_along_last(b.mT)
        grouped = self.offsets is not None
        return Problem(
            m=out.shape[-2],
            n=b.shape[-1],
            k=a.shape[-1],
            a_dtype=dtype_name(a.dtype),
            b_dtype=self.packed_type or dtype_name(b.dtype),
            out_dtype=dtype_name(out.dtype),
            scaling=self.scaling,
            fast_accum=self.fast_accum and a.dtype.is_floating_point,
            layout=("k" if a_by_k else "m") + ("k" if b_by_k else "n"),
            aligned=is_aligned(a if a_by_k else a.mT) and is_aligned(b.mT if b_by_k else b),
            # A descriptor stores whole 16-byte pieces, and would overrun a row that ends in one.
            out_aligned=is_aligned(out) and out.shape[-1] * out.element_size() % 16 == 0,
            wide_offsets=any(span(matrix) >= 2**31 for matrix in (a, b, out)),
            batch=a.shape[0] if a.dim() == 3 else 1,
            experts=len(b) if grouped else 0,
            group_size=self.group_size,
            zero_points=self.zeros is not None,
            interleave=self.interleave,
            gathered=self.index is not None,
            experts_apart=grouped and b.stride(0) != b.shape[2] * b.stride(2),
        )

    @property
    def tensors(self) -> Tensors:
        return Tensors(*self[:6], self.out_scales, self.offsets, self.index)

    def prepare(
        self,
        problem: Problem,
        config: KernelConfig,
        cores: int,
        zeroed_counters: Callable[[int], torch.Tensor] | None = None,
    ) -> Launch:
        if config.native:
            # Not every vendor's Triton has Gluon.
            from crossgemm.kernels.native.launch import prepare_native

            return prepare_native(self.tensors, problem, config, cores)
        return prepare_gemm(self.tensors, problem, config, cores, zeroed_counters)

    @property
    def result(self) -> Any:
        return self.out if self.out_scales is None else (self.out, self.out_scales)

    @property
    def inputs(self) -> dict[str, torch.Tensor]:
        is_weight = self.packed_type or self.interleave
        named = {
            "a": self.a,
            "the weight" if is_weight else "b": self.b,
            "scale_a": self.scale_a,
            "the weight's scales" if is_weight else "scale_b": self.scale_b,
            "the weight's zero points": self.zeros,
            "offsets": self.offsets,
            "index": self.index,
        }
        return {name: tensor for name, tensor in named.items() if tensor is not None}

    def trace(self) -> None:
        torch.ops.crossgemm.gemm(*self)

    def bind(self, backend: Backend, counters: Callable[[int], torch.Tensor]) -> Launch | None:
        a, b, out = self[:3]
        scales = self.out_scales
        if out.numel() == 0 or a.numel() == 0 or b.numel() == 0:
            out.zero_()
            if scales is not None:
                scales.fill_(SMALLEST_PEAK.value / torch.finfo(out.dtype).max)
            return None
        outputs = {"out": out} if scales is None else {"out[0]": out, "out[1]": scales}
        require_apart(outputs, self.inputs)
        for name, output in outputs.items():
            if output.is_neg():
                raise ValueError(f"{name} is a lazily negated view, which a kernel cannot write")
        # A negative view's sign is not in its memory.
        fields: list[Any] = [one.resolve_neg() if torch.is_tensor(one) else one for one in self]
        product = Product(*fields)
        problem = product.describe()
        config = config_for(backend, problem)
        return product.prepare(problem, config, backend.device.cores, counters)


def _operator(*fields: Any) -> None:
    call_eagerly(Product, fields, {})


torch.library.custom_op(
    "crossgemm::gemm",
    _operator,
    mutates_args=["out", "out_scales"],
    schema="(Tensor a, Tensor b, Tensor(a!) out, Tensor? scale_a, Tensor? scale_b, Tensor? zeros, "
    "str scaling, bool fast_accum, int group_size, str packed_type, int interleave, "
    "Tensor(b!)? out_scales, Tensor? offsets, Tensor? index) -> ()",
)
