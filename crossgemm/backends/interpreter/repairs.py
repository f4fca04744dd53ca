"""Corrects what Triton's interpreter gets wrong, so that kernels and the gate need no exceptions.

From 3.6 to 3.9 it multiplies the bit patterns of bf16 values, truncates when it narrows to bf16,
misrounds FP8, and rounds an fma twice. In 3.6 its minimum and maximum keep NaNs that a GPU drops.
NumPy also warns of the infinities and NaNs that a GPU makes in silence. Users' interpreted kernels
get the same corrections.
"""

import warnings
from functools import cache
from typing import Any

import numpy as np
import torch
import triton.language as tl
from triton.runtime import interpreter

# The types that NumPy lacks, which the interpreter holds as unsigned integers.
PACKED_TYPES = {
    "bf16": torch.bfloat16,
    "fp8e4nv": torch.float8_e4m3fn,
    "fp8e4b8": torch.float8_e4m3fnuz,
    "fp8e5": torch.float8_e5m2,
    "fp8e5b16": torch.float8_e5m2fnuz,
}


@cache
def repair_interpreter() -> None:
    builder = interpreter.InterpreterBuilder
    dot, binary_op = builder.create_dot, builder.binary_op
    cast, float_cast = builder.cast_impl, builder.create_fp_to_fp
    fma, patch_tensor = builder.create_fma, interpreter._patch_lang_tensor
    patch_core, launch = interpreter._patch_lang_core, interpreter.GridExecutor.__call__

    def repaired_dot(self: Any, a: Any, b: Any, *rest: Any) -> Any:
        return dot(self, _widen(a), _widen(b), *rest)

    def repaired_binary_op(self: Any, lhs: Any, rhs: Any, op: Any) -> Any:
        if not _is_packed(lhs.dtype):
            return binary_op(self, lhs, rhs, op)
        result = op(_widen(lhs).data, _widen(rhs).data)
        if result.dtype == bool:
            return interpreter.TensorHandle(result, tl.int1)
        return _narrow(result, lhs.dtype.scalar)

    def repaired_fma(self: Any, *terms: Any) -> Any:
        dtype = terms[2].dtype.scalar
        if dtype.primitive_bitwidth > 32:
            return fma(self, *terms)
        x, y, z = (_widen(term).data.astype(np.float64) for term in terms)  # rounds only once
        return repaired_cast(self, interpreter.TensorHandle(x * y + z, tl.float64), dtype)

    def repaired_cast(self: Any, source: Any, target: Any) -> Any:
        if _is_packed(target):
            return _narrow(_widen(source).data, target.scalar)
        return cast(self, _widen(source), target)

    def repaired_float_cast(self: Any, source: Any, target: Any, rounding: Any) -> Any:
        toward_zero = rounding == interpreter._ir.ROUNDING_MODE.RTZ
        if not toward_zero and (_is_packed(source.dtype) or _is_packed(target)):
            return repaired_cast(self, source, target)
        return float_cast(self, source, target, rounding)

    def repaired_patch_tensor(tensor: Any, scope: Any) -> None:
        patch_tensor(tensor, scope)
        # Triton 3.6 calls int() on a one-element array for loop bounds, which NumPy 2.4 refuses.
        scope.set_attr(tensor, "__index__", lambda self: int(self.handle.data.item()))

    def repaired_patch_core(lang: Any, scope: Any) -> None:
        patch_core(lang, scope)
        to_ir = lang.dtype.to_ir  # Triton 3.6 leaves gfx942's FP8 out of it
        scope.set_attr(
            lang.dtype, "to_ir", lambda self, ir: self if self.is_fp8e4b8() else to_ir(self, ir)
        )

    def quiet_launch(self: Any, /, *arguments: Any, **options: Any) -> Any:
        with np.errstate(over="ignore", invalid="ignore"), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "All-NaN slice")
            return launch(self, *arguments, **options)

    builder.create_dot, builder.binary_op = repaired_dot, repaired_binary_op
    builder.cast_impl, builder.create_fp_to_fp = repaired_cast, repaired_float_cast
    builder.create_fma = repaired_fma
    builder.create_minnumf = lambda self, lhs, rhs: self.binary_op(lhs, rhs, np.fmin)
    builder.create_maxnumf = lambda self, lhs, rhs: self.binary_op(lhs, rhs, np.fmax)
    interpreter._patch_lang_tensor = repaired_patch_tensor
    interpreter._patch_lang_core = repaired_patch_core
    interpreter.GridExecutor.__call__ = quiet_launch


def _is_packed(dtype: Any) -> bool:
    return dtype.scalar.name in PACKED_TYPES


def _widen(handle: Any) -> Any:
    if not _is_packed(handle.dtype):
        return handle
    values = torch.from_numpy(np.array(handle.data)).view(PACKED_TYPES[handle.dtype.scalar.name])
    return interpreter.TensorHandle(values.float().numpy(), tl.float32)


def _narrow(data: Any, dtype: Any) -> Any:
    target = PACKED_TYPES[dtype.name]
    values = torch.from_numpy(np.array(data, dtype=np.float32))
    if target.itemsize == 1:  # GPUs saturate
        values = values.clamp(torch.finfo(target).min, torch.finfo(target).max)
    bits = values.to(target).view(torch.uint8 if target.itemsize == 1 else torch.uint16)
    return interpreter.TensorHandle(bits.numpy(), dtype)
