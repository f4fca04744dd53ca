"""The gated and the grouped GEMM. Each has a twin that checks its arguments, as in gemm.py."""

from typing import Any

import torch

from crossgemm.ops.calling import Op, call_op
from crossgemm.ops.checks import (
    FP8_TYPES,
    HALF_TYPES,
    require_32_bit,
    require_tensor,
    row_count,
    shaped_output,
)
from crossgemm.ops.dispatch import Product, gemm_slots
from crossgemm.ops.gated import GatedWeight, Half, Pair
from crossgemm.ops.gemm import require_activations, scaled_output_type, unpacking_product
from crossgemm.ops.gradients import without_gradient
from crossgemm.ops.packed import PackedWeight
from crossgemm.ops.problem import dtype_name
from crossgemm.ops.scales import block_count, group_count
from crossgemm.specs import MOST_EXPERTS, SCALE_BLOCK
from crossgemm.wording import counted

Weight = Half | GatedWeight
Output = torch.Tensor | Pair


def swiglu_matmul(
    a: torch.Tensor,
    weight: GatedWeight,
    scale_a: torch.Tensor | None = None,
    *,
    out: Output | None = None,
) -> Any:
    """silu(a @ gate.T) * (a @ up.T) as [..., H], from float32 sums and in one launch.

    16-bit activations give a tensor of their type. FP8 ones need `scale_a`, [..., K/128], and give
    (codes, scales) as quantize(..., "fp8-block") does; `out` is then such a pair.
    """
    return call_op(_SWIGLU_MATMUL, a, weight, scale_a, out=out)


def grouped_matmul(
    a: torch.Tensor,
    b: Weight,
    offsets: torch.Tensor,
    index: torch.Tensor | None = None,
    scale_a: torch.Tensor | None = None,
    scale_b: torch.Tensor | None = None,
    *,
    out_dtype: torch.dtype | None = None,
    out: Output | None = None,
) -> Any:
    """Each run of rows times its expert's weight, in one launch that the host never waits for.

    `offsets` is int32 [E], the row at which each expert's run ends. Rows past the last are zeros.
    With `index`, row r of the result is made from a[index[r]]. `b` is one of:

    - A 16-bit [E,K,N] tensor.
    - An FP8 one, with `scale_a` [rows,K/128] and `scale_b` [E,K/128,N/128]. The result is bfloat16,
      unless `out_dtype` or `out` says float16.
    - A PackedWeight of experts.
    - A GatedWeight of experts. `scale_a` and the result are then as for swiglu_matmul.
    """
    return call_op(
        _GROUPED_MATMUL,
        a,
        b,
        scale_a=scale_a,
        scale_b=scale_b,
        offsets=offsets,
        index=index,
        out_dtype=out_dtype,
        out=out,
    )


def swiglu_product(
    a: torch.Tensor,
    weight: GatedWeight,
    scale_a: torch.Tensor | None = None,
    *,
    out: Output | None,
) -> Product:
    _refuse_transposed(a)
    if not isinstance(weight, GatedWeight):
        raise TypeError(
            f"the weight must be a crossgemm.GatedWeight, not {type(weight).__name__}; "
            "pack_swiglu makes one, which knows how gate and up are interleaved"
        )
    if len(weight.shape) == 3:
        raise ValueError(
            f"the weight holds {counted(weight.shape[0], 'expert')}; use grouped_matmul"
        )
    require_activations(a, weight._rows, weight.shape)
    return _gated_product(a, weight, scale_a, a.shape[:-1], out)


def grouped_product(
    a: torch.Tensor,
    b: Weight,
    offsets: torch.Tensor,
    index: torch.Tensor | None = None,
    scale_a: torch.Tensor | None = None,
    scale_b: torch.Tensor | None = None,
    *,
    out_dtype: torch.dtype | None = None,
    out: Output | None,
) -> Product:
    _refuse_transposed(a)
    _check_experts(a, b, scale_b)
    require_tensor("offsets", offsets, [torch.int32], device=a.device)
    if list(offsets.shape) != [b.shape[0]]:
        raise ValueError(
            f"offsets must be [{b.shape[0]}], the row at which each expert ends, with no leading "
            f"zero; got {list(offsets.shape)}"
        )
    leading = a.shape[:-1]
    if index is not None:
        require_tensor("index", index, [torch.int32, torch.int64], dimensions=1, device=a.device)
        require_32_bit(*index.shape)
        leading, index = index.shape, index.contiguous()

    if isinstance(b, torch.Tensor) and b.dtype in FP8_TYPES:
        out_dtype = scaled_output_type(out_dtype, out, torch.bfloat16)
    elif out_dtype not in (None, a.dtype):
        raise TypeError(
            f"this result has a's type, {dtype_name(a.dtype)}, so out_dtype cannot be {out_dtype}"
        )
    if isinstance(b, GatedWeight):
        product = _gated_product(a, b, scale_a, leading, out)
    else:
        rows = b.mT if isinstance(b, torch.Tensor) else b
        result = shaped_output(a, [*leading, rows.shape[1]], out, out_dtype or a.dtype)
        product = _product(a, rows, result, scale_a, scale_b)
    return product._replace(offsets=offsets.contiguous(), index=index)


_SWIGLU_MATMUL = Op(swiglu_product, gemm_slots, without_gradient("swiglu_matmul"))
_GROUPED_MATMUL = Op(grouped_product, gemm_slots, without_gradient("grouped_matmul"))


def _refuse_transposed(a: object) -> None:
    if isinstance(a, GatedWeight | PackedWeight):
        raise TypeError(
            f"a is a {type(a).__name__}, and there is no transposed form: "
            "pass the activations first and the weight second"
        )


def _check_experts(a: torch.Tensor, b: Weight, scale_b: torch.Tensor | None) -> None:
    if isinstance(b, GatedWeight | PackedWeight):
        if len(b.shape) != 3:
            op = "swiglu_matmul" if isinstance(b, GatedWeight) else "dequant_matmul"
            raise ValueError(f"this {list(b.shape)} weight has no expert dimension; use {op}")
        if scale_b is not None:
            raise ValueError(f"a {type(b).__name__} holds its own scales, so scale_b must be None")
        require_activations(a, b._rows if isinstance(b, GatedWeight) else b, b.shape)
    else:
        require_tensor("b", b, (*HALF_TYPES, *FP8_TYPES))
        require_tensor("a", a, [b.dtype], device=b.device)
        if b.dim() != 3 or a.shape[-1:] != b.shape[1:2]:
            found = f"{list(a.shape)} and {list(b.shape)}"
            raise ValueError(f"a and b must be [...,K] and [E,K,N]; got {found}")
        require_32_bit(row_count(a), *b.shape)
        if b.dtype in FP8_TYPES:
            shape = block_count(b.shape, (SCALE_BLOCK, SCALE_BLOCK))
            require_tensor("scale_b", scale_b, [torch.float32], shape=shape, device=b.device)
        elif scale_b is not None:
            raise ValueError(f"scale_b is for FP8 weights, and b is {dtype_name(b.dtype)}")
    if not 1 <= b.shape[0] <= MOST_EXPERTS:
        raise ValueError(f"there must be from 1 to {MOST_EXPERTS} experts, not {b.shape[0]}")


def _gated_product(
    a: torch.Tensor,
    weight: GatedWeight,
    scale_a: torch.Tensor | None,
    leading: torch.Size,
    out: Output | None,
) -> Product:
    shape = [*leading, weight.shape[-2]]
    if weight._scales is None:
        product = _product(a, weight._rows, shaped_output(a, shape, out, a.dtype), scale_a, None)
        return product._replace(interleave=weight.interleave)
    blocks = group_count(shape, SCALE_BLOCK)
    if out is None:
        # M-contiguous, as quantize makes them.
        by_group = a.new_empty(blocks[-1], *leading, dtype=torch.float32)
        codes, scales = a.new_empty(shape), by_group.movedim(0, -1)
    elif isinstance(out, tuple | list) and len(out) == 2 and all(map(torch.is_tensor, out)):
        codes = shaped_output(a, shape, out[0], a.dtype, "out[0]")
        scales = shaped_output(a, blocks, out[1], torch.float32, "out[1]")
    else:
        raise TypeError("the result is FP8, so out must be a pair (codes, scales) or None")
    product = _product(a, weight._rows, codes, scale_a, weight._scales.mT)
    return product._replace(interleave=weight.interleave, out_scales=scales)


def _product(
    a: torch.Tensor,
    rows: Half,
    out: torch.Tensor,
    scale_a: torch.Tensor | None,
    scale_b: torch.Tensor | None,
) -> Product:
    """a @ rows.mT, where all but `scale_a` is already checked."""
    if a.dtype in HALF_TYPES and scale_a is not None:
        raise ValueError(f"scale_a is for FP8 activations, and a is {dtype_name(a.dtype)}")
    if isinstance(rows, PackedWeight):
        return unpacking_product(a, rows, out)
    if a.dtype in HALF_TYPES:
        return Product(a, rows.mT, out)
    shape = group_count(a.shape, SCALE_BLOCK)
    require_tensor("scale_a", scale_a, [torch.float32], shape=shape, device=a.device)
    return Product(a, rows.mT, out, scale_a, scale_b, scaling="block", group_size=SCALE_BLOCK)
