"""A library's declared rounding widens its own bounds, by what that rounding explains."""

import pytest
from torch.nn.functional import silu

import crossgemm
from crossgemm.ops.scales import spread_scales
from crossgemm.specs import Case
from crossgemm.suite.gate.accuracy import Incorrect
from crossgemm.suite.gate.bench import Bench
from crossgemm.suite.gate.contender import Contender
from crossgemm.suite.gate.rounding import Rounding
from crossgemm.suite.workloads.base import Implementation
from crossgemm.suite.workloads.gemm import calling
from crossgemm.suite.workloads.registry import WORKLOADS


def passed(bench, kernel, rounding):
    contender = Contender(Implementation("", calling(kernel), rounding=rounding), bench, "none")
    contender.record(None)
    return contender


def split_k_in_bf16(a, b):
    parts = zip(a.float().chunk(16, 1), b.float().chunk(16), strict=True)
    return sum((left @ right).bfloat16() for left, right in parts)


def test_partial_sums_pass_only_for_who_declares_them(backend):
    bench = Bench(WORKLOADS["matmul-bf16"], Case("matmul-bf16", 64, 64, 1024), backend, 1)
    declared = Rounding(partial_sums=16)
    assert passed(bench, split_k_in_bf16, declared).allowances == [
        "its bound allows that it adds up to 16 partial sums in 16 bits"
    ]
    with pytest.raises(Incorrect):
        passed(bench, split_k_in_bf16, Rounding())
    with pytest.raises(Incorrect):
        passed(bench, lambda a, b: split_k_in_bf16(a[:, :-16], b[:-16]), declared)


def test_an_activation_that_is_rounded_before_it_is_quantized(backend):
    def kernel(a, weight, scale_a):
        *halves, scales = weight.unpack()
        tokens = a.float() * spread_scales(scale_a, (1, 128), a.shape)
        gate, up = (
            (tokens @ (half.float() * spread_scales(scale, (128, 128), half.shape)).T).bfloat16()
            for half, scale in zip(halves, scales, strict=True)
        )
        return crossgemm.quantize(silu(gate) * up, "fp8-block", fp8_dtype=a.dtype)

    bench = Bench(WORKLOADS["swiglu-fp8"], Case("swiglu-fp8", 64, 512, 128), backend, 1)
    declared = passed(bench, kernel, Rounding(activation=True))
    assert declared.bound_used < passed(bench, kernel, Rounding()).bound_used
