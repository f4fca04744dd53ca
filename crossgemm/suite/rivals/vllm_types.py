"""The numbers by which vLLM's ops name a weight's type (ScalarType.id in vllm/scalar_type.py)."""

from crossgemm.suite.rivals.interface import Gemm


def _type_id(exponent: int, mantissa: int, bias: int = 0, nan_kind: int = 1) -> int:
    is_float = exponent > 0  # and so signed, and with no infinity
    fields = (exponent, 0), (mantissa, 8), (is_float, 16), (bias, 17), (is_float, 49)
    return sum(value << shift for value, shift in (*fields, (nan_kind, 50)))


_IDS = {
    "w4a16": _type_id(0, 4, bias=8),
    "w8a16": _type_id(0, 8, bias=128),
    "wfp8a16": _type_id(4, 3, nan_kind=2),
    **dict.fromkeys(("wmxfp4a16", "wnvfp4a16"), _type_id(2, 1, nan_kind=0)),
}


def weight_type(gemm: Gemm) -> int:
    return _type_id(0, 4) if gemm.zero_points else _IDS[gemm.format]
