"""From checked arguments to a launch."""

from collections.abc import Callable
from contextlib import nullcontext
from functools import lru_cache, partial
from typing import Any, NamedTuple

import torch

from crossgemm.backends.base import Backend
from crossgemm.backends.registry import live_backend
from crossgemm.kernels.epilogue import SMALLEST_PEAK
from crossgemm.kernels.gemm_launch import prepare_gemm
from crossgemm.kernels.launch import Launch, Tensors
from crossgemm.ops.problem import dtype_name, is_aligned, overlaps, runs_along_last, span
from crossgemm.ops.selection import fastest_config
from crossgemm.specs import KernelConfig, Problem, Scaling

SHARED_COUNTERS = 4096

_cached_config = lru_cache(maxsize=4096)(fastest_config)
_counters: dict[object, torch.Tensor] = {}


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

    def run(self) -> Any:
        if torch.compiler.is_compiling():
            torch.ops.crossgemm.gemm(*self)
        else:
            _launch(self)
        return self.out if self.out_scales is None else (self.out, self.out_scales)


def _launch(product: Product) -> None:
    a, out = product.a, product.out
    backend = live_backend(a.device)
    if out.numel() == 0 or a.numel() == 0 or product.b.numel() == 0:
        out.zero_()
        if product.out_scales is not None:
            product.out_scales.fill_(SMALLEST_PEAK.value / torch.finfo(out.dtype).max)
        return
    for name, operand in (("a", a), ("b", product.b)):
        if overlaps(operand, out):
            raise ValueError(f"out shares memory with {name}, which is read while out is written")
    if a.is_neg() or product.b.is_neg():  # the sign is not in their memory
        product = product._replace(a=a.resolve_neg(), b=product.b.resolve_neg())
    problem = product.describe()
    config = _cached_config(backend, problem)
    # Triton launches on the current device, wherever the tensors are.
    with nullcontext() if backend.interpreted else backend.runtime.device(a.device):
        counters = partial(_zeroed_counters, backend, out)
        product.prepare(problem, config, backend.device.cores, counters)()


# torch.compile sees one opaque operator, because a launch depends on addresses that it cannot know.
torch.library.custom_op(
    "crossgemm::gemm",
    lambda *fields: _launch(Product(*fields)),
    mutates_args=["out", "out_scales"],
    schema="(Tensor a, Tensor b, Tensor(a!) out, Tensor? scale_a, Tensor? scale_b, Tensor? zeros, "
    "str scaling, bool fast_accum, int group_size, str packed_type, int interleave, "
    "Tensor(b!)? out_scales, Tensor? offsets, Tensor? index) -> ()",
)


def _zeroed_counters(backend: Backend, like: torch.Tensor, count: int) -> torch.Tensor:
    """Launches on one stream run in turn and leave the counters zero, so they can share them."""
    stream = backend.stream_key()
    if stream is None or count > SHARED_COUNTERS:
        return like.new_zeros(count, dtype=torch.int32)
    if stream not in _counters:
        _counters[stream] = like.new_zeros(SHARED_COUNTERS, dtype=torch.int32)
    return _counters[stream]
