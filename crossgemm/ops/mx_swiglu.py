"""SwiGLU and its gradient, with MXFP8 results."""

from collections.abc import Callable
from typing import Any, NamedTuple, get_args

import torch

from crossgemm.backends.base import Backend
from crossgemm.kernels.launch import Launch
from crossgemm.kernels.mx_swiglu_launch import SwigluTensors
from crossgemm.kernels.registry import launcher_class
from crossgemm.ops.calling import Op, call_op, config_for
from crossgemm.ops.checks import (
    HALF_TYPES,
    as_rows,
    output_rows,
    refuse_broadcast,
    require_32_bit,
    require_tensor,
    require_writable,
    row_count,
)
from crossgemm.ops.gradients import without_gradient
from crossgemm.ops.problem import dtype_name, span
from crossgemm.ops.scales import E8M0, Block, block_count, swizzled_size
from crossgemm.ops.signature import Slots
from crossgemm.specs import MX_BLOCK, KernelConfig, Problem, ScaleAxes
from crossgemm.wording import counted

Tensors = tuple[torch.Tensor, ...]

FP8_TYPES = (torch.float8_e4m3fn, torch.float8_e5m2)
BLOCKS: dict[str, tuple[Block, ...]] = {
    "rowwise": ((1, MX_BLOCK),),
    "columnwise": ((MX_BLOCK, 1),),
    "both": ((1, MX_BLOCK), (MX_BLOCK, 1)),
}
NARROW_SPAN = 2**31 - 2**16  # leaves 32-bit indices room for a tile that overhangs the edge


def swiglu_mxfp8(
    x: torch.Tensor,
    *,
    axes: ScaleAxes = "rowwise",
    fp8_dtype: torch.dtype | None = None,
    clamped: bool = False,
    swizzled: bool = False,
    out: Tensors | None = None,
) -> Tensors:
    """silu(a) * b as [M,H] MXFP8, for a float16 or bfloat16 x = [a, b] of [M,2H] with any strides.

    M stands for any leading dimensions, which columnwise and swizzled scales have as one.

    Returns codes and float8_e8m0fnu scales. 32 elements share a scale: of a row if `axes` is
    "rowwise", which is how scaled_matmul takes its first operand, or of a column if "columnwise".
    "both" returns the rowwise pair and then the columnwise one.

    The codes are float8_e4m3fn, unless `fp8_dtype` or `out` says float8_e5m2. `clamped` selects
    gpt-oss's form of SwiGLU. `swizzled` scales are flat, in cuBLASLt's padded 128×4 tiles.
    """
    return call_op(_FORWARD, (x,), axes, fp8_dtype, clamped, swizzled, out=out)


def swiglu_mxfp8_backward(
    x: torch.Tensor,
    grad: torch.Tensor,
    *,
    axes: ScaleAxes = "rowwise",
    fp8_dtype: torch.dtype | None = None,
    clamped: bool = False,
    swizzled: bool = False,
    out: Tensors | None = None,
) -> Tensors:
    """The gradient of x as [M,2H] MXFP8, from the [M,H] gradient of SwiGLU's result.

    The keywords and the results are those of swiglu_mxfp8.
    """
    return call_op(_BACKWARD, (x, grad), axes, fp8_dtype, clamped, swizzled, out=out)


class MxSwiglu(NamedTuple):
    """One call, as the kernel takes it."""

    x: torch.Tensor
    grad: torch.Tensor | None
    out: Tensors
    axes: ScaleAxes
    clamped: bool
    swizzled: bool

    def describe(self) -> Problem:
        inputs = [self.x] if self.grad is None else [self.x, self.grad]
        m, n = self.x.shape
        return Problem(
            *(m, n, 0, dtype_name(self.x.dtype), dtype_name(self.x.dtype)),
            out_dtype=dtype_name(self.out[0].dtype),
            scaling="mx",
            aligned=n % 32 == 0 and all(map(_vectorises, inputs)),
            out_aligned=all(map(_vectorises, self.out[::2])),
            wide_offsets=any(span(tensor) >= NARROW_SPAN for tensor in (*inputs, *self.out)),
            activation="forward" if self.grad is None else "backward",
            scale_axes=self.axes,
            clamped=self.clamped,
            swizzled=self.swizzled,
        )

    def prepare(self, problem: Problem, config: KernelConfig, cores: int) -> Launch:
        tensors = SwigluTensors(self.x, self.grad, *_by_axis(self.out, self.axes))
        return Launch(launcher_class(config.kernel), tensors, problem, config, cores, self.out)

    @property
    def outputs(self) -> dict[int, torch.Tensor]:
        slots = enumerate((None, None, *_by_axis(self.out, self.axes)))
        return {slot: one for slot, one in slots if one is not None}

    @property
    def result(self) -> Tensors:
        return self.out

    @property
    def inputs(self) -> dict[str, torch.Tensor]:
        return {"x": self.x} if self.grad is None else {"x": self.x, "grad": self.grad}

    def trace(self) -> None:
        # Inductor cannot compile an operator that writes E8M0.
        out = [one.view(torch.uint8) if one.dtype == E8M0 else one for one in self.out]
        torch.ops.crossgemm.mx_swiglu(self.x, self.grad, out, *self[3:])

    def bind(self, backend: Backend, counters: Callable[[int], torch.Tensor]) -> Launch | None:
        x, grad = self.x, self.grad
        if x.numel() == 0:
            return None
        require_writable({f"out[{index}]": one for index, one in enumerate(self.out)}, self.inputs)
        # A negative view's sign is not in its memory.
        x, grad = as_rows(x.resolve_neg()), None if grad is None else as_rows(grad.resolve_neg())
        out = tuple(
            one if self.swizzled and index % 2 else output_rows(one)
            for index, one in enumerate(self.out)
        )
        call = self._replace(x=x, grad=grad, out=out)
        problem = call.describe()
        return call.prepare(problem, config_for(backend, problem), backend.device.cores)


def checked_swiglu(
    inputs: Tensors,
    axes: ScaleAxes = "rowwise",
    fp8_dtype: torch.dtype | None = None,
    clamped: bool = False,
    swizzled: bool = False,
    out: Tensors | None = None,
) -> MxSwiglu:
    """`inputs` is x, with its result's gradient in the backward direction."""
    x, grad = require_tensor("x", inputs[0], HALF_TYPES), None
    if not x.dim() or x.shape[-1] % 2:
        raise ValueError(f"x must be [...,2H], two halves side by side, not {list(x.shape)}")
    *leading, n = x.shape
    require_32_bit(row_count(x), n)
    if len(inputs) > 1:
        grad = require_tensor(
            "grad", inputs[1], [x.dtype], shape=[*leading, n // 2], device=x.device
        )
    if axes not in get_args(ScaleAxes):
        raise ValueError(f'axes must be "rowwise", "columnwise" or "both", not {axes!r}')
    for name, flag in (("clamped", clamped), ("swizzled", swizzled)):
        if flag not in (False, True):  # a limit such as 5.0 would count as true
            raise TypeError(f"{name} must be True or False, not {flag!r}")
    if fp8_dtype is not None and fp8_dtype not in FP8_TYPES:
        raise TypeError(f"fp8_dtype must be {' or '.join(map(str, FP8_TYPES))}, not {fp8_dtype!r}")
    shapes = output_shapes(row_count(x), n // 2 if grad is None else n, axes, swizzled)
    for index, shape in enumerate(shapes):  # codes and rowwise scales keep the leading dimensions
        if index % 2 == 0 or (index == 1 and axes != "columnwise" and not swizzled):
            shapes[index] = [*leading, shape[-1]]
    if out is None:
        dtypes = (fp8_dtype or FP8_TYPES[0], E8M0) * 2
        out = tuple(x.new_empty(shape, dtype=dtypes[i]) for i, shape in enumerate(shapes))
    else:
        _check_out(out, shapes, fp8_dtype, x.device)
    return MxSwiglu(x, grad, tuple(out), axes, bool(clamped), bool(swizzled))


def output_shapes(m: int, width: int, axes: str, swizzled: bool) -> list[list[int]]:
    """Of the codes and the scales, for each axis."""
    shapes = []
    for block in BLOCKS[axes]:
        scales = block_count((m, width), block)
        lines, groups = scales if block[0] == 1 else scales[::-1]
        shapes += [[m, width], [swizzled_size(lines, groups)] if swizzled else scales]
    return shapes


def _check_out(
    out: Tensors, shapes: list[list[int]], fp8_dtype: torch.dtype | None, device: torch.device
) -> None:
    if not isinstance(out, tuple | list) or len(out) != len(shapes):
        found = counted(len(out), "item") if isinstance(out, tuple | list) else type(out).__name__
        names = ", ".join(["codes, scales"] * (len(shapes) // 2))
        raise TypeError(f"out must be ({names}) or None, not {found}")
    code_types = [fp8_dtype] if fp8_dtype else list(FP8_TYPES)
    for index, shape in enumerate(shapes):
        name, dtypes = f"out[{index}]", [E8M0] if index % 2 else code_types
        refuse_broadcast(name, require_tensor(name, out[index], dtypes, shape=shape, device=device))
        code_types = [out[0].dtype]


def _vectorises(matrix: torch.Tensor) -> bool:
    """Triton knows only whether 16 divides a stride, whatever the element's size."""
    return matrix.stride(1) == 1 and matrix.stride(0) % 16 == matrix.data_ptr() % 16 == 0


def _by_axis(out: Any, axes: Any) -> list[Any]:
    """The rowwise codes and scales and then the columnwise ones, with None for those absent."""
    return [None, None, *out] if axes == "columnwise" else [*out, None, None][:4]


def _slots(inputs: Any, axes: Any, fp8_dtype: Any, clamped: Any, swizzled: Any, out: Any) -> Slots:
    grad = inputs[1] if len(inputs) > 1 else None
    others = [len(inputs), axes, fp8_dtype, clamped, swizzled]
    if out is None or not isinstance(out, (tuple, list)):
        return [inputs[0], grad, out, None, None, None], others
    return [inputs[0], grad, *_by_axis(out, axes)], [*others, len(out)]


_FORWARD = Op(checked_swiglu, _slots, without_gradient("swiglu_mxfp8"))
_BACKWARD = Op(checked_swiglu, _slots, without_gradient("swiglu_mxfp8_backward"))
_TRACED = Op(MxSwiglu, lambda x, grad, out, *rest: ([x, grad, *_by_axis(out, rest[0])], [*rest]))


def _operator(x: torch.Tensor, grad: torch.Tensor | None, out: Any, *options: Any) -> None:
    call_op(_TRACED, x, grad, tuple(out), *options)


torch.library.custom_op(
    "crossgemm::mx_swiglu",
    _operator,
    mutates_args=["out"],
    schema="(Tensor x, Tensor? grad, Tensor(a!)[] out, "
    "str axes, bool clamped, bool swizzled) -> ()",
)
