"""Kernels that are right in the middle of a format's range and wrong at its edges."""

from functools import partial

import pytest
import torch
from torch.nn.functional import silu

import crossgemm
from crossgemm.ops.packed import decode
from crossgemm.ops.scales import E8M0, scale_values, spread_scales
from crossgemm.specs import Case
from crossgemm.suite.gate.accuracy import Incorrect
from crossgemm.suite.gate.bench import Bench
from crossgemm.suite.gate.contender import Contender
from crossgemm.suite.gate.reference import Factor
from crossgemm.suite.measure.in_process import measure_here
from crossgemm.suite.workloads.base import ANY_EXPONENT, EXTREME, Implementation, Limit
from crossgemm.suite.workloads.gemm import calling
from crossgemm.suite.workloads.registry import WORKLOADS

FP16, SILU = "dtype=fp16", "act=silu rows=gathered"
HALVES = [("matmul-fp16", ""), ("matmul-bf16", ""), ("moe-bf16", "")]
FP8 = [(name, "") for name in ("fp8-tensor", "fp8-row", "fp8-block", "mxfp8", "moe-fp8")]
INT8 = [("int8", ""), ("int8-scaled", "")]
PACKED = [(name, "") for name in ("w8a16", "wfp8a16", "w4a16", "wmxfp4a16")]
PACKED_FP16 = [(name, FP16) for name, _ in PACKED]
GATED = [
    ("swiglu-bf16", ""),
    ("swiglu-bf16", FP16),
    ("swiglu-bf16", "weights=w4a16"),
    ("swiglu-fp8", ""),
    ("moe-bf16", SILU),
    ("moe-fp8", SILU),
]
OTHERS = [("w4a16", "zeros=yes group=32"), ("moe-bf16", "weights=wfp8a16 interleave=128")]
FP4 = [("mxfp4", ""), ("nvfp4", "")]
NV_WEIGHTS = [("wnvfp4a16", ""), ("wnvfp4a16", FP16), ("moe-bf16", f"{SILU} weights=wnvfp4a16")]
EVERY = FP4 + NV_WEIGHTS + HALVES + FP8 + INT8 + PACKED + PACKED_FP16 + GATED + OTHERS
SIGNED = [*FP8[1:3], FP8[4], INT8[1], *PACKED[:3], *GATED[2:4], OTHERS[1]]


def same(values):
    return values


def flushed(values):
    return values.float() * (values.float().abs() >= torch.finfo(values.dtype).tiny)


def through_fp16(values):
    return values.half().float()


def below(limit):
    return lambda values: values.float().clamp(-limit, limit)


class Kernel:
    """Plain torch in fp32. Each keyword replaces one step."""

    def __init__(self, case, **steps):
        self.case, self.workload = case, WORKLOADS[case.workload]
        self.steps = {"silu": silu} | steps

    def step(self, name, values):
        return self.steps.get(name, same)(values)

    def widened(self, factor, side):
        values = self.step(side, factor.values).float()
        if factor.scale is None:
            return values
        scale = self.step(f"scale_{side}", factor.scale).float()
        return values * (
            spread_scales(scale, factor.block, values.shape) if factor.block else scale
        )

    def __call__(self, *operands):
        if self.workload.family == "gemm":
            a, b = map(self.widened, self.workload.factors(self.case, operands), "ab")
            return self.step("out", a @ b).to(self.workload.result_dtype(self.case))
        a, b, offsets, index, scale_a, scale_b = self.workload.parts(operands)
        tokens = self.widened(Factor(a, scale_a, (1, 128)), "a")
        sums = partial(self.sums, tokens if index is None else tokens[index], offsets)
        dtype = a.dtype if scale_a is None else torch.bfloat16
        if not isinstance(b, crossgemm.GatedWeight):
            rows = b.mT if torch.is_tensor(b) else b
            return self.step("out", sums(rows, scale_b if scale_b is None else scale_b.mT)).to(
                dtype
            )
        *halves, scales = b.unpack()
        gate, up = (
            sums(*half).to(dtype) for half in zip(halves, scales or (None,) * 2, strict=True)
        )
        out = self.step("out", self.step("silu", gate.float()) * self.step("up", up.float()))
        if scales is None:
            return out.to(dtype)
        return self.step("quantized", crossgemm.quantize(out, "fp8-block", fp8_dtype=a.dtype))

    def sums(self, tokens, offsets, rows, scales):
        factor = (
            Factor(rows, scales, (128, 128)) if torch.is_tensor(rows) else Factor(*decode(rows))
        )
        every_expert = tokens @ self.widened(factor, "b").mT
        if offsets is None:
            return every_expert
        row = torch.arange(len(tokens), device=tokens.device)
        return every_expert[torch.bucketize(row, offsets, right=True), row]


def case_of(name, variant, shape=(16, 64, 64)):
    return Case(name, *shape, variant, experts=2 if name.startswith("moe") else 0)


def judge(case, backend, kernel):
    workload = WORKLOADS[case.workload]
    try:
        operands = workload.draw(case, backend, EXTREME)
    except crossgemm.Unsupported as reason:
        pytest.skip(str(reason))
    workload.expect(case, backend, operands, EXTREME).judge(kernel(*operands))


def tanh_silu(gate):
    """With the 11 bits of the hardware's tanh."""
    return gate * (0.5 + 0.5 * (gate / 2).tanh().half().float())


@pytest.mark.parametrize(("name", "variant"), EVERY)
def test_honest_kernels_pass(name, variant, backend):
    for shape, data in [((1, 2, 1), ""), ((140, 600, 300), ""), ((140, 600, 300), " data=ends")]:
        case = case_of(name, variant + data, shape)
        for steps in ({}, {"silu": tanh_silu})[: 1 + ((name, variant) in GATED)]:
            judge(case, backend, Kernel(case, **steps))


FAULTS = {
    "A through fp16": ({"a": through_fp16}, [*HALVES[1:], *PACKED, GATED[0], GATED[4]]),
    "B through fp16": ({"b": through_fp16}, [*HALVES[1:], GATED[0], GATED[4]]),
    "the result through fp16": (
        {"out": through_fp16},
        [*HALVES[1:], *FP8[1:], INT8[1], *PACKED, GATED[0], *GATED[2:]],
    ),
    "A's scales through fp16": ({"scale_a": through_fp16}, [*FP8, INT8[1], GATED[3]]),
    "B's scales through fp16": (
        {"scale_b": through_fp16},
        [*FP8, INT8[1], *PACKED, *FP4, NV_WEIGHTS[0]],
    ),
    "A's subnormals flushed": ({"a": flushed}, [HALVES[0], *FP8, *PACKED_FP16, GATED[3]]),
    "B's subnormals flushed": ({"b": flushed}, [HALVES[0], *FP8, GATED[1], GATED[3]]),
    "packed FP8 subnormals flushed": (
        {"b": lambda codes: codes * (codes.abs() >= 2**-6)},
        [PACKED[1], PACKED_FP16[1], OTHERS[1]],
    ),
    "subnormal scales flushed": ({"scale_b": lambda one: flushed(one.half())}, [PACKED_FP16[2]]),
    "subnormal results flushed": (
        {"out": lambda sums: flushed(sums.half())},
        [HALVES[0], FP8[0], *PACKED_FP16, GATED[1]],
    ),
    "FP4's subnormal flushed": (
        {"b": lambda values: values * (values.abs() >= 1)},
        [*FP4, PACKED[3], *NV_WEIGHTS],
    ),
    "A has no 6": ({"a": below(4)}, FP4),
    "the codes of a byte swapped": (
        {"b": lambda values: values.unflatten(0, (-1, 2)).flip(1).flatten(0, 1)},
        [*FP4, *NV_WEIGHTS[:2]],
    ),
    "NVFP4's scales as powers of two": (
        {"scale_b": lambda scales: scales.log2().floor().exp2()},
        [FP4[1], *NV_WEIGHTS],
    ),
    "NVFP4's subnormal scales flushed": (
        {"scale_b": lambda scales: scales * (scales >= scales.max() / 448 / 64)},
        [FP4[1], *NV_WEIGHTS],
    ),
    "A has no -128": ({"a": below(127)}, INT8),
    "B has no -128": ({"b": below(127)}, [*INT8, PACKED[0], PACKED_FP16[0]]),
    "B has no -8": ({"b": below(7)}, [PACKED[2], GATED[2]]),
    "no zero point far from a code": ({"b": below(12)}, [OTHERS[0]]),
    "A's largest code is clipped": ({"a": below(224)}, FP8),
    "B's largest code is clipped": ({"b": below(224)}, [*FP8, PACKED[1]]),
    "A's scales are unsigned": ({"scale_a": abs}, [*FP8[1:3], FP8[4], INT8[1], GATED[3]]),
    "B's scales are unsigned": ({"scale_b": abs}, [FP8[0], *SIGNED]),
    "a scale is divided by": ({"scale_b": lambda one: one / one * one}, [FP8[1], INT8[1]]),
    "exp overflows": ({"silu": lambda gate: gate * gate.exp() / (1 + gate.exp())}, GATED),
    "the gate is clamped": ({"silu": lambda gate: silu(gate.clamp(max=30))}, GATED),
    "a shut gate leaks": ({"silu": lambda gate: gate * below(9)(gate).sigmoid()}, GATED[:3]),
    "up is clamped": ({"up": below(100)}, GATED),
    "a block of zeros divides by zero": (
        {
            "quantized": lambda pair: (
                (pair[0].float() * pair[1] / pair[1]).to(pair[0].dtype),
                pair[1],
            )
        },
        [GATED[3]],
    ),
}


@pytest.mark.parametrize(
    ("fault", "name", "variant"),
    [(fault, *workload) for fault, (_, workloads) in FAULTS.items() for workload in workloads],
)
def test_a_fault_at_the_edges_fails(fault, name, variant, backend):
    case = case_of(name, variant)
    with pytest.raises(Incorrect):
        judge(case, backend, Kernel(case, **FAULTS[fault][0]))


@pytest.mark.parametrize(
    ("name", "variant", "steps"),
    [
        ("fp8-tensor", "", {"scale_a": abs}),
        ("mxfp8", "", {"scale_a": flushed}),
        ("mxfp8", "", {"scale_b": below(2.0**126)}),
        ("wmxfp4a16", FP16, {"scale_b": through_fp16}),
        ("wfp8a16", FP16, {"scale_b": lambda scale: through_fp16(scale * 256) / 256}),
        ("w4a16", "zeros=yes", {"b": lambda weights: weights.clamp(min=-15)}),
    ],
)
def test_a_fault_at_the_very_ends_fails_the_check_alone(name, variant, steps, backend):
    usual, ends = (case_of(name, variant + data, (130, 144, 208)) for data in ("", " data=ends"))
    judge(usual, backend, Kernel(usual, **steps))
    with pytest.raises(Incorrect):
        judge(ends, backend, Kernel(ends, **steps))


@pytest.mark.parametrize("shape", [(1, 64, 128), (16, 32, 32)])
@pytest.mark.parametrize(
    ("name", "fault"),
    [
        ("matmul-bf16", "A through fp16"),
        ("int8-scaled", "A has no -128"),
        ("w4a16", "B's scales are unsigned"),
        ("swiglu-bf16", "exp overflows"),
    ],
)
def test_a_run_reports_it_however_small_the_shape(name, fault, shape):
    row = measure_here(Kernel(Case(name, *shape), **FAULTS[fault][0]), name, shape).rows[0]
    assert row.status == "incorrect"
    assert "extremes" in row.reason


def test_an_offset_that_is_taken_off_after_the_sum_passes(backend):
    """Fast int4 kernels multiply by 128 + code, and subtract 136 times the activations' sum."""

    def kernel(a, weight):
        codes, scales, _ = weight.unpack()
        sums = a.float() @ (codes.float() + 128).T - 136 * a.float().sum(1, keepdim=True)
        return (sums * scales.T).to(a.dtype)

    judge(Case("w4a16", 64, 64, 128), backend, kernel)


@pytest.mark.parametrize("name", ["mxfp8-swiglu-fwd", "mxfp8-swiglu-bwd"])
@pytest.mark.parametrize("spoil", [through_fp16, below(88)])
def test_a_lone_activation_that_narrows_its_input(name, spoil, backend):
    case, workload = Case(name, 16, 64, 0), WORKLOADS[name]
    formula = workload.formula(case, backend)

    def kernel(x, *grad):
        codes, scales = formula(spoil(x).to(x.dtype), *grad)
        return codes, scales.view(E8M0)

    with pytest.raises(Incorrect):
        judge(case, backend, kernel)


def test_a_stated_limit_spares_one_implementation_and_is_shown(backend):
    case = Case("wfp8a16", 16, 256, 256)
    bench, kernel = (
        Bench(WORKLOADS[case.workload], case, backend, 1),
        Kernel(case, scale_b=below(128)),
    )

    def checked(**limit):
        contender = Contender(Implementation("", calling(kernel), **limit), bench, "none")
        contender.record(None)
        contender.recheck()
        return contender.allowances

    limit = Limit("they would overflow", scales=(ANY_EXPONENT[0], 7))
    assert checked(limit=limit) == ["it is not checked on scales over 2^7, as they would overflow"]
    with pytest.raises(Incorrect, match="extremes"):
        checked()


def test_every_code_and_every_mx_scale_occurs(backend):
    def drawn(name, variant=""):
        return WORKLOADS[name].draw(Case(name, 128, 512, 1024, variant), backend, EXTREME)

    def distinct(tensor):
        return set(tensor.double().unique().tolist())

    assert len(distinct(drawn("int8")[1])) == len(distinct(drawn("w8a16")[1].unpack()[0])) == 256
    assert len(distinct(drawn("wfp8a16")[1].unpack()[0])) == 253  # one zero, and no NaN
    scales = [scale_values(drawn("mxfp8", data)[3]) for data in ("", "data=ends")]
    assert distinct(torch.cat(scales)) == {2.0**exponent for exponent in range(-127, 128)}
