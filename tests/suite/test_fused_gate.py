"""The gated and grouped workloads meet wrong kernels, honest ones, and their own baselines."""

from dataclasses import replace

import pytest
import torch
from torch.nn.functional import silu

import crossgemm
from crossgemm.ops.scales import spread_scales
from crossgemm.specs import Case
from crossgemm.suite.measure.in_process import measure_here
from crossgemm.suite.workloads import ffn_reference
from crossgemm.suite.workloads.base import EXTREME, TIMED
from crossgemm.suite.workloads.moe_routing import draw_routing
from crossgemm.suite.workloads.registry import WORKLOADS

SHAPE, EXPERTS = (32, 512, 1024), 4
FUSED = "act=silu rows=gathered routing=skewed"
GATED = [
    ("swiglu-bf16", ""),
    ("swiglu-fp8", ""),
    ("moe-fp8", FUSED),
    ("moe-bf16", f"{FUSED} weights=wmxfp4a16"),
]
GROUPED = [("moe-bf16", ""), ("moe-fp8", ""), *GATED[2:]]


def values(rows, scales, block):
    if isinstance(rows, crossgemm.PackedWeight):
        return rows.dequantize(torch.float32)
    return rows.float() * (1 if scales is None else spread_scales(scales, block, rows.shape))


class Kernel:
    """Plain torch in fp32, with at most one fault."""

    def __init__(self, name, fault):
        self.workload, self.fault, self.first_offsets = WORKLOADS[name], fault, None

    def __call__(self, *operands):
        a, b, offsets, index, scale_a, scale_b = self.workload.parts(operands)
        if self.fault == "scales of other groups":
            scale_a = scale_a.flip(1)
        tokens = values(a, scale_a, (1, 128))
        tokens = tokens if index is None else tokens[index]
        if not isinstance(b, crossgemm.GatedWeight):
            return self.spoiled(self.sums(tokens, values(b, scale_b, (128, 128)).mT, offsets))
        *halves, scales = b.unpack()
        if self.fault == "swapped scales":
            scales = scales[::-1]
        gate, up = (
            self.sums(tokens, values(half, of_half, (128, 128)), offsets).float()
            for half, of_half in zip(halves, scales or (None, None), strict=True)
        )
        if self.fault == "swapped halves":
            gate, up = up, gate
        activated = gate * (1.702 * gate).sigmoid() if self.fault == "GELU" else silu(gate)
        out = self.spoiled(activated * up)
        if scales is None:
            return out.bfloat16()
        return crossgemm.quantize(out, "fp8-block", fp8_dtype=a.dtype)

    def sums(self, tokens, weights, offsets):
        """Rounded to bf16, as a library leaves them."""
        if self.fault == "dropped K tail":
            tokens, weights = tokens[:, :-16], weights[..., :-16]
        if offsets is None:
            return (tokens @ weights.T).bfloat16()
        if self.first_offsets is None:
            self.first_offsets = offsets.clone()
        if self.fault == "cached offsets":
            offsets = self.first_offsets
        rows = torch.arange(len(tokens), device=tokens.device)
        experts = torch.bucketize(rows, offsets, right=self.fault != "boundaries a row late")
        return (tokens @ weights.mT)[experts, rows].bfloat16()

    def spoiled(self, out):
        if self.fault == "one wrong element":
            out[7, 5] += 0.25 * out[7].abs().max()
        return out * {"zeros": 0, "3% too large": 1.03}.get(self.fault, 1)


def measured(kernel, name, variant, shape=SHAPE):
    experts = EXPERTS if name.startswith("moe") else None
    try:
        return measure_here(kernel, name, shape, variant, timed=False, experts=experts).rows[0]
    except crossgemm.Unsupported as reason:
        pytest.skip(str(reason))


@pytest.mark.parametrize(("name", "variant"), GATED + GROUPED[:2])
def test_an_honest_kernel_passes_however_the_reference_is_sliced(name, variant, monkeypatch):
    # Some rows and columns at a time, and then several experts.
    for shape, elements in (((40, 72, 144), 3000), (SHAPE, 1 << 20)):
        monkeypatch.setattr(ffn_reference, "CHUNK_ELEMENTS", elements)
        row = measured(Kernel(name, None), name, variant, shape)
        assert (row.status, row.reason) == ("ok", "")


@pytest.mark.parametrize(
    ("name", "variant", "fault"),
    [
        (*workload, fault)
        for workloads, faults in (
            (GATED + GROUPED[:2], ["zeros", "dropped K tail", "one wrong element", "3% too large"]),
            (GATED, ["swapped halves", "GELU"]),
            (GATED[1:3], ["swapped scales", "scales of other groups"]),
            (GROUPED, ["boundaries a row late", "cached offsets"]),
        )
        for workload in workloads
        for fault in faults
    ],
)
def test_a_wrong_kernel_fails(name, variant, fault):
    assert measured(Kernel(name, fault), name, variant).status == "incorrect"


@pytest.mark.parametrize(
    ("provider", "name", "variant", "said"),
    [
        ("torch", "swiglu-bf16", "weights=w8a16 dtype=fp16 interleave=1", "+ eager activation"),
        ("torch", "swiglu-fp8", "", "+ eager activation"),
        ("torch", "moe-fp8", FUSED, "gather + torch._grouped_mm"),
        ("torch", "moe-bf16", "weights=w4a16", "torch._grouped_mm"),
        ("vendor", "swiglu-bf16", "", "activation"),
        ("vendor", "swiglu-bf16", "weights=w4a16", "activation"),
        ("vendor", "moe-bf16", f"{FUSED} dtype=fp16", "(host loop"),
    ],
)
def test_baselines_pass_and_say_what_ran(provider, name, variant, said):
    row = measured(provider, name, variant, (16, 96, 256))
    assert (row.status, row.reason) == ("ok", "")
    assert said in row.implementation


def test_the_fp8_baseline_on_a_library_that_takes_block_scales(backend, monkeypatch):
    def scaled_mm(a, b, scale_a, scale_b, out_dtype):
        return (values(a, scale_a, (1, 128)) @ values(b, scale_b, (128, 128))).to(out_dtype)

    if backend.interpreted:
        monkeypatch.setattr(torch, "_scaled_mm", scaled_mm)
    row = measured("vendor", "swiglu-fp8", "", (16, 288, 512))
    if row.status == "unsupported" and not backend.interpreted:
        pytest.skip(row.reason)
    assert (row.status, row.reason) == ("ok", "")


@pytest.mark.parametrize(("name", "variant"), [GATED[0], GATED[3]])
def test_the_formula_that_inductor_gets(name, variant, backend):
    workload = WORKLOADS[name]
    case = Case(name, 16, 96, 64, variant)
    operands = workload.draw(case, backend, TIMED)
    output = workload.formula(case, backend)(*operands)
    assert workload.expect(case, backend, operands, TIMED).judge(output).bound_used < 1


def test_routing(backend):
    moe, uniform = WORKLOADS["moe-bf16"], Case("moe-bf16", 4096, 64, 32, experts=16)
    skewed = replace(uniform, variant="routing=skewed rows=gathered")
    even, uneven = (draw_routing(case, TIMED.seed) for case in (uniform, skewed))
    assert even.sizes.sum() == uneven.sizes.sum() == 4096
    assert even.sizes.min() > 200 and uneven.sizes.max() > 800
    assert not torch.equal(even.sizes, draw_routing(uniform, EXTREME.seed).sizes)
    assert uneven.tokens.bincount().tolist() == [4] * 1024
    unread = 4 * 64 * 32 * 2  # the weights of the quarter that is left empty
    moved = moe.bytes_moved(replace(uniform, variant="routing=skewed"), backend)
    assert moved == moe.bytes_moved(uniform, backend) - unread
