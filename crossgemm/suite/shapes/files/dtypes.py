"""Element types under their many names, and the workload that a combination asks for."""

import re
from functools import lru_cache

# torch's name, then the short name that workloads use, then other spellings in lower case.
_SPELLINGS = {
    "float16": "fp16 f16 half h 16f",
    "bfloat16": "bf16 16bf",
    "float32": "fp32 f32 float single s 32f",
    "tf32": "tf32 xf32",
    "float64": "fp64 f64 double d 64f",
    "int4": "int4 uint4 i4 s4 u4 4i",
    "int8": "int8 i8 s8 8i signedchar",
    "int32": "int32 i32 s32 32i",
    "float8_e4m3fn": "fp8 f8 float8 e4m3 e4m3fn fp8e4m3 fp8e4m3fn fp8e4nv float8e4m3 8fe4m3 f8e4m3",
    "float8_e4m3fnuz": "fp8 f8fnuz fp8fnuz e4m3fnuz fp8e4m3fnuz fp8e4b8 8fe4m3fnuz",
    "float8_e5m2": "e5m2 bf8 fp8e5 fp8e5m2 8fe5m2 f8e5m2",
    "float8_e5m2fnuz": "e5m2 bf8fnuz e5m2fnuz 8fe5m2fnuz",
    "float4_e2m1fn_x2": "fp4 f4 e2m1 4fe2m1 f4e2m1 fp4x2",
    "complex64": "complex64 c f32c c32f complexfloat",
    "complex128": "complex128 z f64c c64f complexdouble",
}
_SHORT = {dtype: spellings.split()[0] for dtype, spellings in _SPELLINGS.items()}
# Reversed, so that a spelling which two types share means the first.
_DTYPES = {
    spelling: dtype
    for dtype, spellings in reversed(_SPELLINGS.items())
    for spelling in (dtype.replace("_", ""), *spellings.split())
}
_HALVES = ("fp16", "bf16")
_WEIGHT_ONLY = {
    "int8": "w8a16",
    "fp8": "wfp8a16",
    "int4": "w4a16",
    "mxfp4": "wmxfp4a16",
    "nvfp4": "wnvfp4a16",
}
# Tables often name a format where they mean a type.
_WORKLOAD_NAME = re.compile(r"(matmul|int8|fp8|mxfp8|swiglu|moe)-.+|w\w+a16|mxfp[48]|nvfp4")
_MICROSCALED = {("fp8", "mx"): "mxfp8", ("fp4", "mx"): "mxfp4", ("fp4", "nv"): "nvfp4"}


@lru_cache
def known_dtype(text: str) -> str:
    """torch's name for a type as any library spells it, or nothing."""
    bare = re.sub(
        r"^(torch\.|dtypes\.|tl\.|np\.|jnp\.|c10::|(cuda_|hip_)?r_)|_r$", "", text.strip().lower()
    )
    return _DTYPES.get(re.sub(r"[\W_]", "", bare), "")


@lru_cache
def describe_types(a: str, b: str, out: str = "", scaling: str = "tensor") -> tuple[str, str]:
    """Shape's workload and dtype for operands A and B. Scaling is tensor, row, block, mx or nv."""
    a, b, out = (known_dtype(text) or text.strip().lower() for text in (a or b, b or a, out))
    if not a:
        return "", ""
    short_a, short_b, short_out = (_SHORT.get(dtype, dtype) for dtype in (a, b, out))
    workload, outputs = _workload(short_a, short_b, short_out, scaling)
    # One 16-bit output stands for the other, as it moves the same bytes.
    if short_out and short_out not in outputs:
        workload += f"-to-{short_out}"
    return workload, a if a == b else f"{a}*{b}"


def _workload(a: str, b: str, out: str, scaling: str) -> tuple[str, tuple[str, ...]]:
    """The workload's name, and the output types that the name covers."""
    if a != b:
        weights = b if b != "fp4" else "nvfp4" if scaling == "nv" else "mxfp4"
        if a in _HALVES and weights in _WEIGHT_ONLY:
            return _WEIGHT_ONLY[weights], _HALVES
        return f"matmul-{a}-{b}", (out,)
    if _WORKLOAD_NAME.fullmatch(a):
        return a, _HALVES
    if (a, scaling) in _MICROSCALED:
        return _MICROSCALED[a, scaling], _HALVES
    if a == "fp8":
        return f"fp8-{scaling}", _HALVES
    if a == "int8":
        scaled = out in _HALVES or (scaling == "row" and not out)
        return ("int8-scaled", _HALVES) if scaled else ("int8", ("int32",))
    return f"matmul-{a}", _HALVES if a in _HALVES else (out,)
