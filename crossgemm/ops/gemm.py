"""The public GEMMs. Each has a twin that checks its arguments and describes the product."""

from typing import Any

import torch

from crossgemm.ops.calling import Op, call_op
from crossgemm.ops.checks import (
    HALF_TYPES,
    as_rows,
    output_for,
    require_32_bit,
    require_tensor,
    require_tensor_scale,
    require_two_levels,
    row_count,
)
from crossgemm.ops.dispatch import Product, gemm_slots
from crossgemm.ops.fp4 import E4M3, PAIRS, Pair
from crossgemm.ops.gated import GatedWeight
from crossgemm.ops.gradients import handed_on, without_gradient
from crossgemm.ops.packed import FORMATS, PackedWeight
from crossgemm.ops.problem import dtype_name
from crossgemm.ops.scales import E8M0, block_count, group_count, swizzled_size
from crossgemm.specs import ALL_FORMATS, MX_BLOCK, SCALE_BLOCK, Scaling
from crossgemm.wording import counted

SCALED_TYPES = (torch.float8_e4m3fn, torch.float8_e4m3fnuz, torch.int8)
FP4_TYPES = (PAIRS, torch.uint8)
GROUP_SIZES = {"block": SCALE_BLOCK, "mx": MX_BLOCK}


def matmul(a: torch.Tensor, b: torch.Tensor, *, out: torch.Tensor | None = None) -> torch.Tensor:
    """[..., K] @ [K,N], or [B,M,K] @ [B,K,N], with any strides. It is differentiable.

    float16 and bfloat16 are summed in float32 and keep their type; int8 gives exact int32.
    """
    return call_op(_MATMUL, a, b, out=out)


def scaled_matmul(
    a: torch.Tensor,
    b: torch.Tensor,
    scale_a: torch.Tensor | Pair,
    scale_b: torch.Tensor | Pair,
    *,
    out_dtype: torch.dtype | None = None,
    use_fast_accum: bool = False,
    out: torch.Tensor | None = None,
) -> torch.Tensor:
    """(a * scale_a) @ (b * scale_b) for FP8 e4m3, FP4 or int8 operands with any strides.

    The scales' shapes and type say what shares one. Sizes round up. For a [K,N] `b`, M
    stands for any leading dimensions.

    - float32, one element each: a tensor.
    - float32 [M,1] and [1,N]: a row of a, a column of b. Either may be one element instead.
    - float32 [M,K/128] and [K/128,N/128]: a block. FP8 only.
    - float8_e8m0fnu [M,K/32] and [K/32,N]: an MX block. FP8 or FP4.
    - Pairs of float8_e4m3fn [M,K/16] or [K/16,N] and one float32: NVFP4.

    FP4 operands are [M,K/2] and [K/2,N], as float4_e2m1fn_x2 or as its bytes. If a is 2-D, both
    MX or NVFP4 block scales may be swizzled: flat, in cuBLASLt's 128×4 tiles, padded with zeros.

    The result is float16 for the first kind and bfloat16 for the others, unless `out_dtype` or
    `out` says otherwise. For the first two, `use_fast_accum` lets the matrix unit keep the whole
    FP8 sum in its own reduced precision.
    """
    return call_op(
        _SCALED_MATMUL,
        a,
        b,
        scale_a,
        scale_b,
        out_dtype=out_dtype,
        use_fast_accum=use_fast_accum,
        out=out,
    )


def dequant_matmul(
    a: torch.Tensor, weight: PackedWeight, *, out: torch.Tensor | None = None
) -> torch.Tensor:
    """a @ weight.dequantize().T for float16 or bfloat16 [..., K] activations with any strides.

    Each weight is unpacked to the activations' type inside the kernel, and summed in float32.
    """
    return call_op(_DEQUANT_MATMUL, a, weight, out=out)


def plain_product(a: torch.Tensor, b: torch.Tensor, *, out: torch.Tensor | None) -> Product:
    _check_operands(a, b, (*HALF_TYPES, torch.int8))
    out = output_for(a, b.shape[-1], out, torch.int32 if a.dtype == torch.int8 else a.dtype)
    return Product(a, b, out)


def scaled_product(
    a: torch.Tensor,
    b: torch.Tensor,
    scale_a: torch.Tensor,
    scale_b: torch.Tensor,
    *,
    out_dtype: torch.dtype | None = None,
    use_fast_accum: bool = False,
    out: torch.Tensor | None,
) -> Product:
    _check_operands(a, b, (*SCALED_TYPES, *FP4_TYPES))
    if a.dtype in FP4_TYPES:
        out = output_for(a, b.shape[-1], out, scaled_output_type(out_dtype, out, torch.bfloat16))
        return _fp4_product(a.view(torch.uint8), b.view(torch.uint8), scale_a, scale_b, out)
    scaling = _scaling(a, b, scale_a, scale_b)
    usual = torch.float16 if scaling == "tensor" else torch.bfloat16
    out = output_for(a, b.shape[-1], out, scaled_output_type(out_dtype, out, usual))
    group_size = GROUP_SIZES.get(scaling, 0)
    if scaling == "mx":
        scale_a, scale_b = _as_bytes(scale_a), _as_bytes(scale_b)
    elif scaling == "row":  # one element is read where it lies, for every row
        scale_a, scale_b = (
            one.reshape(()).expand(shape) if one.numel() == 1 else one.contiguous()
            for one, shape in zip((scale_a, scale_b), _row_shapes(a, b), strict=True)
        )
    fast_accum = bool(use_fast_accum) and not group_size
    return Product(
        a, b, out, scale_a, scale_b, scaling=scaling, fast_accum=fast_accum, group_size=group_size
    )


def _fp4_product(
    a: torch.Tensor, b: torch.Tensor, scale_a: Any, scale_b: Any, out: torch.Tensor
) -> Product:
    if b.dim() != 2:
        raise ValueError(f"FP4 has no batched form, so b must be [K/2,N], not {list(b.shape)}")
    require_32_bit(2 * len(b))
    is_mx = torch.is_tensor(scale_a) and scale_a.dtype != E4M3
    kind = ALL_FORMATS["mxfp4" if is_mx else "nvfp4"]
    group_size, scale_type = kind.group_sizes[0], getattr(torch, kind.scale_type)
    shapes = group_count(a.shape, group_size // 2), block_count(b.shape, (group_size // 2, 1))
    blocks, tensors = [], []
    for name, scales in (("scale_a", scale_a), ("scale_b", scale_b)):
        outer = None
        if kind.has_tensor_scale:
            scales, outer = require_two_levels(name, scales)
            outer = require_tensor_scale(f"{name}[1]", outer, (), a.device)
        blocks.append(_as_bytes(require_tensor(name, scales, [scale_type], device=a.device)))
        tensors.append(outer)
    if not _are_swizzled(a, b, blocks[0], blocks[1], group_size // 2):
        for name, scales, shape in zip(("scale_a", "scale_b"), blocks, shapes, strict=True):
            require_tensor(name, scales, [torch.uint8], shape=shape)
    return Product(
        a,
        b,
        out,
        scale_a=blocks[0],
        scale_b=blocks[1],
        tensor_scale_a=tensors[0],
        tensor_scale_b=tensors[1],
        scaling=kind.scaling,
        group_size=group_size,
        packed_type=kind.element,
    )


def _as_bytes(scales: torch.Tensor) -> torch.Tensor:
    """Swizzled scales are addressed without a stride."""
    scales = scales.view(torch.uint8)
    return scales.contiguous() if scales.dim() == 1 else scales


def _are_swizzled(
    a: torch.Tensor, b: torch.Tensor, scale_a: torch.Tensor, scale_b: torch.Tensor, group_bytes: int
) -> bool:
    if scale_b.dim() != 1 and (scale_a.dim() != 1 or a.dim() == 1):  # a lone row's are flat anyway
        return False
    groups = -(-len(b) // group_bytes)
    wanted = [[swizzled_size(lines, groups)] for lines in (row_count(a), b.shape[1])]
    found = [list(scale_a.shape), list(scale_b.shape)]
    if a.dim() != 2 or found != wanted:
        raise ValueError(
            f"flat scales are swizzled, which needs 2-D operands and both scales flat, here "
            f"{wanted[0]} and {wanted[1]}; got {found[0]} and {found[1]} "
            f"for {list(a.shape)} @ {list(b.shape)}"
        )
    return True


def packed_product(a: torch.Tensor, weight: PackedWeight, *, out: torch.Tensor | None) -> Product:
    _refuse_gated(a, weight)
    if not isinstance(weight, PackedWeight):
        raise TypeError(f"the weight must be a crossgemm.PackedWeight, not {type(weight).__name__}")
    if len(weight.shape) == 3:
        raise ValueError(
            f"the weight holds {counted(weight.shape[0], 'expert')}; use grouped_matmul"
        )
    require_activations(a, weight, weight.shape)
    return unpacking_product(a, weight, output_for(a, weight.shape[0], out, a.dtype))


class _MatmulGradient(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, result: torch.Tensor, a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
        ctx.save_for_backward(a if b.requires_grad else None, b if a.requires_grad else None)
        ctx.is_batched, ctx.b_by_k = b.dim() == 3, b.stride(-2) == 1
        return handed_on(result)

    @staticmethod
    def backward(ctx: Any, grad: torch.Tensor) -> Any:
        a, b = ctx.saved_tensors
        grad_a, grad_b = None if b is None else _times(grad, b.mT), None
        if a is not None:
            if not ctx.is_batched:
                a, grad = as_rows(a), as_rows(grad)
            # In b's own layout, which spares autograd a copy.
            grad_b = _times(grad.mT, a).mT if ctx.b_by_k else _times(a.mT, grad)
        return None, grad_a, grad_b


def _times(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    """matmul in a backward pass, where torch.compile forbids the checks to look at a layout."""
    if not torch.compiler.is_compiling():
        return matmul(a, b)
    product = Product(a, b, output_for(a, b.shape[-1], None, a.dtype))
    product.trace()
    return product.out


_MATMUL = Op(plain_product, gemm_slots, lambda *tensors: _MatmulGradient.apply(*tensors))
_SCALED_MATMUL = Op(scaled_product, gemm_slots, without_gradient("scaled_matmul"))
_DEQUANT_MATMUL = Op(packed_product, gemm_slots, without_gradient("dequant_matmul"))


def scaled_output_type(wanted: torch.dtype | None, out: object, usual: torch.dtype) -> torch.dtype:
    if wanted is None:
        wanted = out.dtype if isinstance(out, torch.Tensor) else usual
    if wanted not in HALF_TYPES:
        raise TypeError(f"the output must be float16 or bfloat16, not {dtype_name(wanted)}")
    return wanted


def require_activations(
    a: torch.Tensor, weight: torch.Tensor | PackedWeight, shape: tuple[int, ...]
) -> None:
    """`shape` is the weight's as the caller knows it, and ends in K."""
    types = HALF_TYPES if isinstance(weight, PackedWeight) else [weight.dtype]
    require_tensor("a", a, types, device=weight.device)
    if isinstance(weight, PackedWeight) and not FORMATS[weight.format].scale_type:
        require_tensor(f"for this {weight.format} weight's scales, a", a, [weight._scales.dtype])
    if not a.dim() or a.shape[-1] != shape[-1]:
        raise ValueError(
            f"a must be [...,{shape[-1]}] for a {list(shape)} weight, not {list(a.shape)}"
        )
    require_32_bit(row_count(a), *shape)


def unpacking_product(a: torch.Tensor, weight: PackedWeight, out: torch.Tensor) -> Product:
    """Of arguments that are already checked."""
    kind = FORMATS[weight.format]
    words, scales, zeros = weight._words, weight._scales, weight._zeros
    by_group = scales if kind.is_group_major else scales.mT
    return Product(
        a,
        words.mT,
        out,
        scale_b=by_group,
        zeros=zeros,
        scaling=kind.scaling,
        group_size=weight.group_size,
        packed_type=kind.element,
        tensor_scale_b=None if weight._tensor_scales is None else weight._tensor_scales.mT,
        tiny_scales=weight._has_tiny_scales and a.dtype == torch.bfloat16,
    )


def _refuse_gated(a: object, b: object) -> None:
    if isinstance(a, GatedWeight) or isinstance(b, GatedWeight):
        raise TypeError(
            "a GatedWeight interleaves gate and up, so only swiglu_matmul and grouped_matmul "
            "can multiply by it"
        )


def _check_operands(a: torch.Tensor, b: torch.Tensor, allowed: tuple[torch.dtype, ...]) -> None:
    _refuse_gated(a, b)
    if torch.is_tensor(a) and torch.is_tensor(b) and a.dtype != b.dtype:
        raise TypeError(
            f"a and b must share a type; got {dtype_name(a.dtype)} and {dtype_name(b.dtype)}"
        )
    require_tensor("a", a, allowed)
    require_tensor("b", b, allowed)
    is_batch = a.dim() == b.dim() == 3 and a.shape[0] == b.shape[0]
    if not (is_batch or (a.dim() and b.dim() == 2)) or a.shape[-1] != b.shape[-2]:
        raise ValueError(
            f"expected [...,K] @ [K,N] or [B,M,K] @ [B,K,N]; got {list(a.shape)} @ {list(b.shape)}"
        )
    require_32_bit(a.shape[1] if is_batch else row_count(a), *b.shape)
    if a.device != b.device:
        raise ValueError(f"a is on {a.device} but b is on {b.device}")


def _row_shapes(a: torch.Tensor, b: torch.Tensor) -> tuple[list[int], list[int]]:
    return [*a.shape[:-1], 1], [*b.shape[:-2], 1, b.shape[-1]]


def _scaling(
    a: torch.Tensor, b: torch.Tensor, scale_a: torch.Tensor, scale_b: torch.Tensor
) -> Scaling:
    takes_blocks = b.dim() == 2 and a.dtype.is_floating_point
    types = (
        (torch.float32, E8M0) if b.dim() == 2 and a.dtype == SCALED_TYPES[0] else [torch.float32]
    )
    require_tensor("scale_a", scale_a, types, device=a.device)
    require_tensor("scale_b", scale_b, [scale_a.dtype], device=a.device)
    shapes: dict[Scaling, tuple[list[int], list[int]]] = {}
    if scale_a.dtype == E8M0:
        if _are_swizzled(a, b, scale_a, scale_b, MX_BLOCK):
            return "mx"
        shapes["mx"] = group_count(a.shape, MX_BLOCK), block_count(b.shape, (MX_BLOCK, 1))
    else:
        shapes["row"] = _row_shapes(a, b)
        if takes_blocks:
            square = SCALE_BLOCK, SCALE_BLOCK
            shapes["block"] = group_count(a.shape, SCALE_BLOCK), block_count(b.shape, square)
    found = list(scale_a.shape), list(scale_b.shape)
    is_scalar = scale_a.dtype != E8M0 and scale_a.numel() == scale_b.numel() == 1
    if is_scalar and found != shapes["row"]:
        return "tensor"
    for scaling, wanted in shapes.items():
        if found == wanted:
            return scaling
    if scale_a.dtype != E8M0:
        rows, columns = shapes["row"]
        if (scale_a.numel(), found[1]) == (1, columns) or (found[0], scale_b.numel()) == (rows, 1):
            return "row"
    choices = ["one element each"] * (scale_a.dtype != E8M0)
    choices += ["{} and {}".format(*wanted) for wanted in shapes.values()]
    raise ValueError("scales must be {}; got {} and {}".format(", or ".join(choices), *found))
