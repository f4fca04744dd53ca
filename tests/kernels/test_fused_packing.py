"""Gated and expert weights: their layout, their way back, and the ops' refusals."""

import pytest
import torch
from torch.utils._pytree import tree_leaves, tree_map

import crossgemm
from crossgemm import grouped_matmul, pack_swiglu, quantize_weight, swiglu_matmul
from crossgemm.ops import slicing

PACKED = ["w8a16", "wfp8a16", "w4a16", "wmxfp4a16"]


def random(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed)).bfloat16()


def fp8_rows(rows):
    return [one.mT for one in crossgemm.quantize(rows.mT, "fp8-block", operand="b")]


def assert_same(found, wanted):
    for one, other in zip(tree_leaves(found), tree_leaves(wanted), strict=True):
        assert one is other or (one.dtype == other.dtype and one.float().equal(other.float()))


@pytest.mark.parametrize("run", [1, 8, 64, 128])
def test_rows_alternate_in_runs_and_zeros_fill_the_last(run):
    gate = torch.arange(1, 131.0)[:, None].half()
    numbers = [*range(1, 131), *[0] * (-130 % run)]
    runs = [numbers[start : start + run] for start in range(0, 130, run)]
    (rows,) = tree_leaves(pack_swiglu(gate, -gate, interleave=run))
    assert rows.flatten().tolist() == [sign * x for one in runs for sign in (1, -1) for x in one]


@pytest.mark.parametrize("experts", [(), (2,)])
@pytest.mark.parametrize("format", ["bf16", "fp8-block", *PACKED])
def test_a_gated_weight_gives_back_what_it_was_made_from(format, experts):
    halves, scales = [random(*experts, 150, 70, seed=seed) for seed in (1, 2)], None
    if format == "fp8-block":
        halves, scales = zip(*map(fp8_rows, halves), strict=True)
    elif format != "bf16":
        halves = [quantize_weight(one, format, zero_points=format == "w4a16") for one in halves]
    weight = tree_map(torch.clone, pack_swiglu(*halves, scales=scales))
    assert (weight.format, weight.shape) == (format, (*experts, 150, 70))
    assert weight.interleave == (128 if "fp8" in format else 8)
    assert_same(weight.unpack(), (*halves, scales))
    assert all(one.is_meta for one in tree_leaves(weight.to("meta")))


def test_one_half_may_lack_zero_points():
    gate = quantize_weight(random(20, 64), "w4a16")
    up = quantize_weight(random(20, 64) + 1, "w4a16", zero_points=True)
    found = pack_swiglu(gate, up).unpack()[:2]
    assert_same([one.dequantize() for one in found], [gate.dequantize(), up.dequantize()])


@pytest.mark.parametrize("format", ["fp8-block", *PACKED])
def test_experts_are_quantized_in_slices_as_each_would_be_alone(format, monkeypatch):
    def parts(rows):
        if format == "fp8-block":
            return fp8_rows(rows)
        weight = quantize_weight(rows, format, zero_points=format == "w4a16")
        again = crossgemm.pack_weight(format, *weight.unpack())
        return [*(one for one in weight.unpack() if one is not None), again.dequantize()]

    stack = random(5, 130, 200)
    monkeypatch.setattr(slicing, "SLICE_ELEMENTS", 2 * stack[0].numel())
    for expert, *found in zip(stack, *parts(stack), strict=True):
        assert_same(found, parts(expert))


A, W, STACK = random(4, 32), random(16, 32), random(2, 16, 32)
ENDS = torch.tensor([1, 4], dtype=torch.int32)
GATED, GATED_EXPERTS = pack_swiglu(W, W), pack_swiglu(STACK, STACK)
INT8, INT8_EXPERTS = quantize_weight(W, "w8a16"), quantize_weight(STACK, "w8a16")
A8, SCALE_A = crossgemm.quantize(A, "fp8-block")
(W8, SCALE_W), (STACK8, SCALE_STACK) = fp8_rows(W), fp8_rows(STACK)
GATED8 = pack_swiglu(W8, W8, scales=(SCALE_W, SCALE_W))
REFUSALS = [
    (lambda: pack_swiglu(W, W.T), r"up must have the shape \[16, 32\]"),
    (lambda: pack_swiglu(W, W.half()), "up must be a bfloat16 tensor"),
    (lambda: pack_swiglu(W, INT8), "both be tensors, or both be PackedWeights"),
    (lambda: pack_swiglu(INT8, quantize_weight(W, "w4a16")), "must share a format"),
    (lambda: pack_swiglu(INT8, INT8_EXPERTS), "must share a shape"),
    (lambda: pack_swiglu(INT8, INT8, scales=(SCALE_W,) * 2), "hold their own scales"),
    (lambda: pack_swiglu(W[:0], W[:0]), "cannot be empty"),
    (lambda: pack_swiglu(W, W, interleave=32), "must be 1 or 8 or 64 or 128, not 32"),
    (lambda: pack_swiglu(W, W, scales=(SCALE_W,) * 2), "bfloat16 weights have no scales"),
    (lambda: pack_swiglu(W8, W8), r"need scales=\(gate_scales, up_scales\)"),
    (lambda: pack_swiglu(W8, W8, scales=(SCALE_W, SCALE_A)), "up's scales must have the shape"),
    (lambda: pack_swiglu(W8, W8, scales=(SCALE_W,) * 2, interleave=64), "must be 128, not 64"),
    (lambda: GATED.to(torch.float16), "its device alone"),
    (lambda: GATED.T, "cannot be transposed"),
    (lambda: swiglu_matmul(GATED, A), "no transposed form"),
    (lambda: swiglu_matmul(A.T, GATED), r"a must be \[\.\.\.,32\]"),
    (lambda: swiglu_matmul(A, W), "must be a crossgemm.GatedWeight, not Tensor"),
    (lambda: swiglu_matmul(A, INT8), "must be a crossgemm.GatedWeight, not PackedWeight"),
    (lambda: swiglu_matmul(A, GATED_EXPERTS), "2 experts; use grouped_matmul"),
    (lambda: swiglu_matmul(A.half(), GATED), "a must be a bfloat16 tensor"),
    (lambda: swiglu_matmul(A, GATED, SCALE_A), "scale_a is for FP8"),
    (lambda: swiglu_matmul(A, GATED, out=A), r"out must be \[4, 16\]"),
    (lambda: swiglu_matmul(A8, GATED8), "scale_a must be a float32 tensor"),
    (lambda: swiglu_matmul(A8, GATED8, SCALE_A, out=A8[:, :16]), "must be a pair"),
    (lambda: swiglu_matmul(A8, GATED8, SCALE_A, out=(A8[:, :16], A)), r"out\[1\] must be \[4, 1\]"),
    (lambda: crossgemm.matmul(A, GATED), "only swiglu_matmul and grouped_matmul"),
    (lambda: crossgemm.scaled_matmul(A8, GATED8, SCALE_A, SCALE_W), "only swiglu_matmul"),
    (lambda: crossgemm.dequant_matmul(A, pack_swiglu(INT8, INT8)), "only swiglu_matmul"),
    (lambda: crossgemm.dequant_matmul(A, INT8_EXPERTS), "2 experts; use grouped_matmul"),
    (lambda: crossgemm.quantize(STACK, "fp8-row", operand="b"), "must have 2 dimensions"),
    (lambda: grouped_matmul(GATED_EXPERTS, A, ENDS), "no transposed form"),
    (lambda: grouped_matmul(A, GATED, ENDS), "no expert dimension; use swiglu_matmul"),
    (lambda: grouped_matmul(A, INT8, ENDS), "no expert dimension; use dequant_matmul"),
    (lambda: grouped_matmul(A, STACK, ENDS), r"must be \[\.\.\.,K\] and \[E,K,N\]"),
    (lambda: grouped_matmul(A, STACK.mT, ENDS.long()), "offsets must be a.* int32 tensor"),
    (lambda: grouped_matmul(A, STACK.mT, ENDS[[0, 0, 1]]), "no leading zero"),
    (lambda: grouped_matmul(A, STACK.mT, ENDS.to("meta")), "offsets must be on cpu"),
    (lambda: grouped_matmul(A, STACK.mT, ENDS, ENDS[None]), "index must have 1 dimension"),
    (lambda: grouped_matmul(A, STACK.mT, ENDS, ENDS, out=A[:, :16]), r"out must be \[2, 16\]"),
    (lambda: grouped_matmul(A, W.T.expand(1025, -1, -1), ENDS), "from 1 to 1024 experts"),
    (lambda: grouped_matmul(A, STACK.mT, ENDS, out_dtype=torch.float16), "has a's type"),
    (lambda: grouped_matmul(A, STACK.mT, ENDS, scale_b=SCALE_STACK), "scale_b is for FP8"),
    (lambda: grouped_matmul(A, INT8_EXPERTS, ENDS, scale_b=SCALE_STACK), "its own scales"),
    (lambda: grouped_matmul(A8, STACK8.mT, ENDS, None, SCALE_A, SCALE_W), r"shape \[2, 1, 1\]"),
    (lambda: grouped_matmul(A8, STACK8.mT, ENDS, ENDS, SCALE_A[:2], SCALE_STACK), r"\[4, 1\]"),
]


@pytest.mark.parametrize(("call", "message"), REFUSALS)
def test_a_mismatch_is_an_error_that_says_so(call, message):
    with pytest.raises((TypeError, ValueError, AttributeError), match=message):
        call()
