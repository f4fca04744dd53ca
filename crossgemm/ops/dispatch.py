"""From checked arguments to a launch."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch

from crossgemm.backends.base import Backend
from crossgemm.kernels.epilogue import SMALLEST_PEAK
from crossgemm.kernels.launch import Launch, Tensors
from crossgemm.kernels.registry import launcher_class
from crossgemm.ops.calling import Op, call_op, config_for
from crossgemm.ops.checks import as_rows, is_pair, output_rows, require_writable
from crossgemm.ops.gated import GatedWeight
from crossgemm.ops.packed import PackedWeight
from crossgemm.ops.problem import dtype_name, is_aligned, runs_along_last, span
from crossgemm.ops.signature import Slots
from crossgemm.specs import KernelConfig, Problem, Scaling

SLOTS = len(Tensors._fields)
WRITTEN = Tensors._fields.index("out"), Tensors._fields.index("out_scales")


class Product(NamedTuple):
    """out = a @ b, as the kernels take it. It begins with the fields of Tensors."""

    a: torch.Tensor
    b: torch.Tensor
    out: torch.Tensor
    scale_a: torch.Tensor | None = None
    scale_b: torch.Tensor | None = None
    zeros: torch.Tensor | None = None
    out_scales: torch.Tensor | None = None
    offsets: torch.Tensor | None = None
    index: torch.Tensor | None = None  # type: ignore[assignment]
    tensor_scale_a: torch.Tensor | None = None
    tensor_scale_b: torch.Tensor | None = None
    scaling: Scaling = "none"
    fast_accum: bool = False
    group_size: int = 0
    packed_type: str = ""  # of the codes, if b holds packed words, or a and b pairs in bytes
    interleave: int = 0  # of b's gate and up columns
    tiny_scales: bool = False

    @property
    def swizzled(self) -> bool:
        return self.group_size > 0 and self.scale_b is not None and self.scale_b.dim() == 1

    def describe(self) -> Problem:
        a, b, out = self[:3]
        # Their padding can make swizzled scales the largest tensors.
        addressed: Any = self[:5] if self.swizzled else self[:3]
        a_by_k, b_by_k = runs_along_last(a), runs_along_last(b.mT)
        grouped = self.offsets is not None
        is_fp4 = a.dtype == torch.uint8
        return Problem(
            m=out.shape[-2],
            n=b.shape[-1],
            k=a.shape[-1] * (2 if is_fp4 else 1),
            a_dtype=self.packed_type if is_fp4 else dtype_name(a.dtype),
            b_dtype=self.packed_type or dtype_name(b.dtype),
            out_dtype=dtype_name(out.dtype),
            scaling=self.scaling,
            fast_accum=self.fast_accum and a.dtype.is_floating_point,
            layout=("k" if a_by_k else "m") + ("k" if b_by_k else "n"),
            aligned=is_aligned(a if a_by_k else a.mT) and is_aligned(b.mT if b_by_k else b),
            # A descriptor stores whole 16-byte pieces, and would overrun a row that ends in one.
            out_aligned=is_aligned(out) and out.shape[-1] * out.element_size() % 16 == 0,
            wide_offsets=any(span(matrix) >= 2**31 for matrix in addressed),
            batch=a.shape[0] if a.dim() == 3 else 1,
            experts=len(b) if grouped else 0,
            group_size=self.group_size,
            zero_points=self.zeros is not None,
            interleave=self.interleave,
            tiny_scales=self.tiny_scales,
            swizzled=self.swizzled,
            gathered=self.index is not None,
            experts_apart=grouped and b.stride(0) != b.shape[2] * b.stride(2),
        )

    def prepare(
        self,
        problem: Problem,
        config: KernelConfig,
        cores: int,
        counters: Callable[[int], torch.Tensor] | None = None,
    ) -> Launch:
        tensors, kind = Tensors._make(self[:SLOTS]), launcher_class(config.kernel)
        return Launch(kind, tensors, problem, config, cores, self.result, counters)

    @property
    def outputs(self) -> dict[int, torch.Tensor]:
        return {slot: self[slot] for slot in WRITTEN if self[slot] is not None}  # type: ignore[misc]

    @property
    def result(self) -> Any:
        return self.out if self.out_scales is None else (self.out, self.out_scales)

    @property
    def inputs(self) -> dict[str, torch.Tensor]:
        is_weight = self.b.dtype != self.a.dtype or self.interleave
        named = {
            "a": self.a,
            "the weight" if is_weight else "b": self.b,
            "scale_a": self.scale_a,
            "the weight's scales" if is_weight else "scale_b": self.scale_b,
            "the weight's zero points": self.zeros,
            "offsets": self.offsets,
            "index": self.index,
            "a's tensor scale": self.tensor_scale_a,
            "the weight's tensor scale" if is_weight else "b's tensor scale": self.tensor_scale_b,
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
        require_writable(outputs, self.inputs)
        # A negative view's sign is not in its memory.
        fields: list[Any] = [one.resolve_neg() if torch.is_tensor(one) else one for one in self]
        product = Product(*fields)._flattened()
        problem = product.describe()
        config = config_for(backend, problem)
        return product.prepare(problem, config, backend.device.cores, counters)

    def _flattened(self) -> "Product":
        """With the leading dimensions of the activations as one, unless they are a batch."""
        if self.b.dim() == 3 and self.offsets is None:
            return self
        scale_a, out_scales = self.scale_a, self.out_scales
        has_rows = self.scaling != "tensor" and not self.swizzled
        return self._replace(
            a=as_rows(self.a),
            out=output_rows(self.out),
            scale_a=as_rows(scale_a) if scale_a is not None and has_rows else scale_a,
            out_scales=None if out_scales is None else output_rows(out_scales),
        )


def gemm_slots(
    a: Any,
    b: Any,
    scale_a: Any = None,
    scale_b: Any = None,
    *,
    out: Any,
    offsets: Any = None,
    index: Any = None,
    out_dtype: Any = None,
    use_fast_accum: Any = False,
) -> Slots:
    """The arguments of any public GEMM, in the order of Tensors."""
    others = [out_dtype, bool(use_fast_accum)]
    zeros = out_scales = tensor_a = tensor_b = None
    if type(b) is not torch.Tensor:
        others.append(scale_b is None)
        if isinstance(b, GatedWeight):
            others += (b.format, b.shape, b.interleave)
            b, scale_b = b._rows, b._scales
        if isinstance(b, PackedWeight):
            others += (b.format, b.shape, b.group_size, b._has_tiny_scales)
            b, scale_b, zeros, tensor_b = b._words, b._scales, b._zeros, b._tensor_scales
    elif scale_a is not None and is_pair(scale_a) and is_pair(scale_b):
        others.append("two levels")
        (scale_a, tensor_a), (scale_b, tensor_b) = scale_a, scale_b
    if out is not None and is_pair(out):
        others.append("a pair")
        out, out_scales = out
    return [
        a,
        b,
        out,
        scale_a,
        scale_b,
        zeros,
        out_scales,
        offsets,
        index,
        tensor_a,
        tensor_b,
    ], others


_TRACED = Op(Product, lambda *fields: (list(fields[:SLOTS]), list(fields[SLOTS:])))


def _operator(*fields: Any) -> None:
    call_op(_TRACED, *fields)


torch.library.custom_op(
    "crossgemm::gemm",
    _operator,
    mutates_args=["out", "out_scales"],
    schema="(Tensor a, Tensor b, Tensor(a!) out, Tensor? scale_a, Tensor? scale_b, Tensor? zeros, "
    "Tensor(b!)? out_scales, Tensor? offsets, Tensor? index, "
    "Tensor? tensor_scale_a, Tensor? tensor_scale_b, "
    "str scaling, bool fast_accum, int group_size, str packed_type, int interleave, "
    "bool tiny_scales) -> ()",
)
