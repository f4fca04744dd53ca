"""Joins an op's result to autograd, so that no gradient is dropped in silence.

The kernel has already run. An autograd Function then takes the result and the op's inputs, and
hands the result on unchanged.
"""

from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch.autograd import forward_ad

# Gives one tensor of the result a gradient function, from it and the op's input tensors.
Attach = Callable[..., torch.Tensor]


def wants_gradient(tensors: Iterable[Any]) -> bool:
    found = (one.requires_grad for one in tensors if isinstance(one, torch.Tensor))
    return torch.is_grad_enabled() and any(found)


def refuse_tangents(tensors: Iterable[Any]) -> None:
    for one in tensors:
        if isinstance(one, torch.Tensor) and forward_ad.unpack_dual(one).tangent is not None:
            raise NotImplementedError("crossgemm's ops have no forward-mode derivative")


def stand_in(out: Any) -> Any:
    """Fresh memory like `out`. What is no tensor stays, for the op's checks to name."""
    if isinstance(out, (tuple, list)):
        return tuple(stand_in(one) for one in out)
    return torch.empty_like(out) if isinstance(out, torch.Tensor) else out


def attached(result: Any, attach: Attach, inputs: list[torch.Tensor], out: Any) -> Any:
    """The result with its gradient function, in `out` if there is one."""
    if isinstance(result, tuple):
        pairs = zip(result, out or [None] * len(result), strict=True)
        return tuple(attached(one, attach, inputs, target) for one, target in pairs)
    if result.dtype != torch.float8_e8m0fnu:  # a power of two is flat wherever it is smooth
        result = attach(result, *inputs)
    if out is None:
        return result
    if not torch.compiler.is_compiling() and out.grad_fn is not None and not out._is_view():
        out.detach_()  # else a buffer that a loop reuses would keep every earlier call's inputs
    return out.copy_(result)


def handed_on(result: torch.Tensor) -> torch.Tensor:
    """For a Function to return. An input as it is could not be changed in place afterwards."""
    return result.clone() if torch.compiler.is_compiling() else result.detach()


def without_gradient(op_name: str) -> Attach:
    return lambda result, *inputs: _NoGradient.apply(result, op_name, *inputs)


class _NoGradient(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, result: torch.Tensor, op_name: str, *inputs: torch.Tensor) -> Any:
        ctx.op_name, ctx.layouts = op_name, [(one.shape, one.dtype) for one in inputs]
        return handed_on(result)

    @staticmethod
    def backward(ctx: Any, grad: torch.Tensor) -> Any:
        never = _refuse_gradient(grad, ctx.op_name)
        grads = [
            never.to(dtype).expand(shape) if is_wanted else None
            for (shape, dtype), is_wanted in zip(ctx.layouts, ctx.needs_input_grad[2:], strict=True)
        ]
        return None, None, *grads


# An operator, because torch.compile traces the backward pass even if it never runs.
@torch.library.custom_op("crossgemm::refuse_gradient", mutates_args=())
def _refuse_gradient(grad: torch.Tensor, op_name: str) -> torch.Tensor:
    raise NotImplementedError(
        f"crossgemm.{op_name} has no gradient; detach its inputs, or call it under torch.no_grad()"
    )


_refuse_gradient.register_fake(lambda grad, op_name: grad.new_empty((), dtype=torch.float32))
