"""Argument checks whose messages say what was expected."""

import math
from collections.abc import Sequence
from itertools import combinations, product
from numbers import Integral
from typing import Any, TypeGuard

import torch

from crossgemm.ops.overlap import overlaps, overlaps_itself
from crossgemm.ops.problem import dtype_name
from crossgemm.wording import counted

HALF_TYPES = (torch.float16, torch.bfloat16)
FP8_TYPES = (torch.float8_e4m3fn, torch.float8_e4m3fnuz)


def require_tensor(
    name: str,
    tensor: object,
    dtypes: Sequence[torch.dtype],
    *,
    dimensions: int | tuple[int, ...] = (),
    shape: Sequence[int] | None = None,
    device: torch.device | None = None,
) -> torch.Tensor:
    if not isinstance(tensor, torch.Tensor) or tensor.dtype not in dtypes:
        found = dtype_name(tensor.dtype) if torch.is_tensor(tensor) else type(tensor).__name__
        raise TypeError(
            f"{name} must be a {' or '.join(map(dtype_name, dtypes))} tensor, not {found}"
        )
    if tensor.layout != torch.strided or tensor.is_nested:
        raise TypeError(f"{name} must be a dense tensor, not a sparse or nested one")
    ranks = (dimensions,) if isinstance(dimensions, int) else dimensions
    if ranks and tensor.dim() not in ranks:
        wanted = " or ".join([*map(str, ranks[:-1]), counted(ranks[-1], "dimension")])
        raise ValueError(f"{name} must have {wanted}, not {list(tensor.shape)}")
    if shape is not None and list(tensor.shape) != list(shape):
        raise ValueError(f"{name} must have the shape {list(shape)}, not {list(tensor.shape)}")
    if device is not None and tensor.device != device:
        raise ValueError(f"{name} must be on {device} with the operands, not {tensor.device}")
    return tensor


def is_pair(value: object) -> TypeGuard[Sequence[Any]]:
    return isinstance(value, (tuple, list)) and len(value) == 2


def require_two_levels(name: str, scales: object) -> Sequence[Any]:
    if not is_pair(scales):
        raise TypeError(f"{name} must be NVFP4's pair (the blocks' scales, the tensor's scale)")
    return scales


def require_tensor_scale(
    name: str, scale: object, experts: Sequence[int], device: torch.device
) -> torch.Tensor:
    """As [] or [E], however the checkpoint shaped it."""
    scale = require_tensor(name, scale, [torch.float32], device=device)
    if scale.numel() != math.prod(experts):
        wanted = f"an element for each expert ({experts[0]})" if experts else "one element"
        raise ValueError(f"{name} must have {wanted}, not {list(scale.shape)}")
    return scale.reshape(experts)


def require_writable(outputs: dict[str, torch.Tensor], inputs: dict[str, torch.Tensor]) -> None:
    """What only real tensors can show, and so not torch.compile's."""
    for name, output in outputs.items():
        if output.is_neg():
            raise ValueError(f"{name} is a lazily negated view, which a kernel cannot write")
        if overlaps_itself(output):
            raise ValueError(f"{name} is a view whose elements share memory")
    for (name, output), (other, tensor) in product(outputs.items(), inputs.items()):
        if overlaps(output, tensor):
            raise ValueError(
                f"{name} shares memory with {other}, which is read while {name} is written"
            )
    for (name, output), (other, tensor) in combinations(outputs.items(), 2):
        if overlaps(output, tensor):
            raise ValueError(f"{name} shares memory with {other}, and both are written")


def as_rows(tensor: torch.Tensor) -> torch.Tensor:
    """[..., K] as [M,K]. It is copied if the rows are not evenly spaced."""
    return tensor if tensor.dim() == 2 else tensor.reshape(row_count(tensor), tensor.shape[-1])


def output_rows(out: torch.Tensor) -> torch.Tensor:
    if (rows := as_rows(out)).data_ptr() != out.data_ptr():
        raise ValueError(f"the rows of out must be evenly spaced; its strides are {out.stride()}")
    return rows


def row_count(tensor: torch.Tensor) -> int:
    return math.prod(tensor.shape[:-1])


def require_32_bit(*sizes: int) -> None:
    """The kernels count rows and columns in int32."""
    if max(sizes) >= 2**31:
        raise ValueError(
            f"each dimension, and the rows in all, must be under 2^31, not {max(sizes)}"
        )


def optional_integer(name: str, value: object) -> int | None:
    if value is None:
        return None
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise TypeError(f"{name} must be an integer or None, not {value!r}")
    return int(value)


def output_for(
    a: torch.Tensor, n: int, out: torch.Tensor | None, dtype: torch.dtype
) -> torch.Tensor:
    return shaped_output(a, [*a.shape[:-1], n], out, dtype)


def shaped_output(
    a: torch.Tensor, shape: list[int], out: object, dtype: torch.dtype, name: str = "out"
) -> torch.Tensor:
    if out is None:
        return a.new_empty(shape, dtype=dtype)
    if not isinstance(out, torch.Tensor) or out.layout != torch.strided:
        raise TypeError(f"{name} must be a dense tensor or None, not {type(out).__name__}")
    if list(out.shape) != shape or out.dtype != dtype or out.device != a.device:
        raise ValueError(
            f"{name} must be {shape} {dtype_name(dtype)} on {a.device}; "
            f"got {list(out.shape)} {dtype_name(out.dtype)} on {out.device}"
        )
    refuse_broadcast(name, out)
    return out


def refuse_broadcast(name: str, out: torch.Tensor) -> None:
    steps = [step for size, step in zip(out.shape, out.stride(), strict=True) if size > 1]
    if 0 in steps and out.numel():
        raise ValueError(f"{name} is a broadcast view, whose elements share memory")
