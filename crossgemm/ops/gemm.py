"""The public GEMMs."""

from contextlib import nullcontext
from functools import lru_cache, partial

import torch

from crossgemm.backends.base import Backend
from crossgemm.backends.registry import live_backend
from crossgemm.kernels.launch import Scales, prepare_gemm
from crossgemm.ops.problem import describe_problem, dtype_name
from crossgemm.ops.selection import choose_config
from crossgemm.specs import Scaling

HALF_TYPES = (torch.float16, torch.bfloat16)
SCALED_TYPES = (torch.float8_e4m3fn, torch.float8_e4m3fnuz, torch.int8)
SHARED_COUNTERS = 4096

_cached_choice = lru_cache(maxsize=4096)(choose_config)
_counters: dict[object, torch.Tensor] = {}


def matmul(a: torch.Tensor, b: torch.Tensor, *, out: torch.Tensor | None = None) -> torch.Tensor:
    """[M,K] @ [K,N], or [B,M,K] @ [B,K,N], with any strides.

    float16 and bfloat16 are summed in float32 and keep their type; int8 gives exact int32.
    """
    _check_operands(a, b, (*HALF_TYPES, torch.int8))
    out = _output(a, b, out, torch.int32 if a.dtype == torch.int8 else a.dtype)
    return _multiply(a, b, out, None, "none", fast_accum=False)


def scaled_matmul(
    a: torch.Tensor,
    b: torch.Tensor,
    scale_a: torch.Tensor,
    scale_b: torch.Tensor,
    *,
    out_dtype: torch.dtype | None = None,
    use_fast_accum: bool = False,
    out: torch.Tensor | None = None,
) -> torch.Tensor:
    """(a * scale_a) @ (b * scale_b) for FP8 e4m3 or int8 operands with any strides.

    The float32 scales are one element each, or [M,1] and [1,N]. The result is float16 for the
    first kind and bfloat16 for the second, unless `out_dtype` or `out` says otherwise.
    `use_fast_accum` lets the matrix unit keep the whole FP8 sum in its own reduced precision.
    """
    _check_operands(a, b, SCALED_TYPES)
    scaling = _scaling(a, b, scale_a, scale_b)
    if out_dtype is None:
        usual = torch.float16 if scaling == "tensor" else torch.bfloat16
        out_dtype = usual if out is None else out.dtype
    if out_dtype not in HALF_TYPES:
        raise TypeError(f"the output must be float16 or bfloat16, not {dtype_name(out_dtype)}")
    out = _output(a, b, out, out_dtype)
    scales = scale_a.contiguous(), scale_b.contiguous()
    return _multiply(a, b, out, scales, scaling, use_fast_accum)


def _multiply(
    a: torch.Tensor,
    b: torch.Tensor,
    out: torch.Tensor,
    scales: Scales | None,
    scaling: Scaling,
    fast_accum: bool,
) -> torch.Tensor:
    backend = live_backend(a.device)
    if out.numel() == 0 or a.shape[-1] == 0:
        return out.zero_()
    problem = describe_problem(a, b, out, scaling, fast_accum)
    config = _cached_choice(backend, problem).config
    # Triton launches on the current device, wherever the tensors are.
    with nullcontext() if backend.interpreted else backend.runtime.device(a.device):
        counters = partial(_zeroed_counters, backend, out)
        return prepare_gemm(a, b, out, scales, problem, config, backend.device.cores, counters)()


def _zeroed_counters(backend: Backend, like: torch.Tensor, count: int) -> torch.Tensor:
    """Launches on one stream run in turn and leave the counters zero, so they can share them."""
    stream = backend.stream_key()
    if stream is None or count > SHARED_COUNTERS:
        return like.new_zeros(count, dtype=torch.int32)
    if stream not in _counters:
        _counters[stream] = like.new_zeros(SHARED_COUNTERS, dtype=torch.int32)
    return _counters[stream]


def _check_operands(a: torch.Tensor, b: torch.Tensor, allowed: tuple[torch.dtype, ...]) -> None:
    if a.dtype != b.dtype or a.dtype not in allowed:
        raise TypeError(
            f"a and b must share one of the types {', '.join(map(dtype_name, allowed))}; "
            f"got {dtype_name(a.dtype)} and {dtype_name(b.dtype)}"
        )
    ranks_match = a.dim() == b.dim() and a.dim() in (2, 3)
    if not ranks_match or a.shape[:-2] != b.shape[:-2] or a.shape[-1] != b.shape[-2]:
        raise ValueError(
            f"expected [M,K] @ [K,N] or [B,M,K] @ [B,K,N]; got {list(a.shape)} @ {list(b.shape)}"
        )
    if max(*a.shape, *b.shape) >= 2**31:
        raise ValueError(
            f"each dimension must be under 2^31; got {list(a.shape)} @ {list(b.shape)}"
        )
    if a.device != b.device:
        raise ValueError(f"a is on {a.device} but b is on {b.device}")


def _scaling(
    a: torch.Tensor, b: torch.Tensor, scale_a: torch.Tensor, scale_b: torch.Tensor
) -> Scaling:
    for name, scale in (("scale_a", scale_a), ("scale_b", scale_b)):
        if not isinstance(scale, torch.Tensor) or scale.dtype != torch.float32:
            found = getattr(scale, "dtype", type(scale).__name__)
            raise TypeError(f"{name} must be a float32 tensor, not {found}")
        if scale.device != a.device:
            raise ValueError(f"{name} must be on {a.device} with the operands, not {scale.device}")
    rows, columns = [*a.shape[:-1], 1], [*b.shape[:-2], 1, b.shape[-1]]
    if list(scale_a.shape) == rows and list(scale_b.shape) == columns:
        return "row"
    if scale_a.numel() == scale_b.numel() == 1:
        return "tensor"
    raise ValueError(
        f"scales must be one element each, or {rows} and {columns}; "
        f"got {list(scale_a.shape)} and {list(scale_b.shape)}"
    )


def _output(
    a: torch.Tensor, b: torch.Tensor, out: torch.Tensor | None, dtype: torch.dtype
) -> torch.Tensor:
    shape = [*a.shape[:-1], b.shape[-1]]
    if out is None:
        return a.new_empty(shape, dtype=dtype)
    if list(out.shape) != shape or out.dtype != dtype or out.device != a.device:
        raise ValueError(
            f"out must be {shape} {dtype_name(dtype)} on {a.device}; "
            f"got {list(out.shape)} {dtype_name(out.dtype)} on {out.device}"
        )
    steps = [step for size, step in zip(shape, out.stride(), strict=True) if size > 1]
    if 0 in steps and out.numel():
        raise ValueError("out is a broadcast view, whose elements share memory")
    return out
