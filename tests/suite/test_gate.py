"""Every workload meets kernels that are wrong on purpose, and honest ones that merely differ."""

import re
from functools import partial

import pytest
import torch

import crossgemm
from crossgemm.specs import Case
from crossgemm.suite.gate.accuracy import Incorrect
from crossgemm.suite.gate.bench import Bench
from crossgemm.suite.gate.contender import Contender
from crossgemm.suite.measure.in_process import measure_here
from crossgemm.suite.workloads.base import Implementation
from crossgemm.suite.workloads.gemm import calling
from crossgemm.suite.workloads.registry import WORKLOADS

SHAPE = (128, 128, 4096)  # square, so that swapped scales still have the right shape
VARIANTS = [
    (name, variant)
    for name, workload in WORKLOADS.items()
    if workload.family == "gemm"
    for variant in workload.variants
]
every_workload = pytest.mark.parametrize(("name", "variant"), VARIANTS)
WHERE_AND_HOW_MUCH = r"element \[\d+, \d+\] is \S+.*, expected \S+ ± |errs by \S+ of its size"


class Kernels:
    """Kernels in plain torch, from a workload's dequantized operands."""

    def __init__(self, name, variant, backend):
        self.workload, self.case = WORKLOADS[name], Case(name, *SHAPE, variant)
        self.dtype = self.workload.templates(self.case, backend)[1].dtype
        self.answer = None

    def factors(self, *operands):
        return [factor.dequantized() for factor in self.workload.factors(self.case, operands)]

    def honest(self, *operands):
        a, b = self.factors(*operands)
        return (a @ b).to(self.dtype)

    def other_order(self, *operands):
        a, b = self.factors(*operands)
        sums = torch.float32 if self.dtype.is_floating_point else torch.int32
        starts = range(0, SHAPE[2], 32)[::-1]
        return sum((a[:, k : k + 32] @ b[k : k + 32]).to(sums) for k in starts).to(self.dtype)

    def zeros(self, *operands):
        return torch.zeros_like(self.honest(*operands))

    def dropped_k_tail(self, *operands):
        a, b = self.factors(*operands)
        return (a[:, :-16] @ b[:-16]).to(self.dtype)

    def one_wrong_element(self, *operands):
        out = self.honest(*operands)
        out[77, 5] += 1 if self.dtype == torch.int32 else 0.25 * out.abs().mean()
        return out

    def unwritten_tile(self, *operands):
        out = torch.empty(SHAPE[:2], dtype=self.dtype, device=operands[0].device)
        a, b = self.factors(*operands)
        out[:112], out[112:, :112] = a[:112] @ b, a[112:] @ b[:, :112]
        return out

    def empty(self, *operands):
        return torch.empty(SHAPE[:2], dtype=self.dtype, device=operands[0].device)

    def low_precision_sums(self, *operands):
        a, b = self.factors(*operands)
        total = torch.zeros(SHAPE[:2], dtype=torch.bfloat16, device=a.device)
        for k in range(0, SHAPE[2], 32):
            total += (a[:, k : k + 32] @ b[k : k + 32]).bfloat16()
        return total.to(self.dtype)

    def cached_answer(self, *operands):
        if self.answer is None:
            self.answer = self.honest(*operands)
        return self.answer.clone()

    def changed_input(self, *operands):
        out = self.honest(*operands)
        operands[0].view(torch.int8)[3, 3].add_(1)
        return out

    def swapped_scales(self, *operands):
        a, b = self.workload.factors(self.case, operands)
        if b.block:  # among the groups along K, or else among the columns
            b = b._replace(scale=b.scale.flip(0 if len(b.scale) > 1 else 1))
        elif a.scale.dim():
            a, b = a._replace(scale=b.scale.T), b._replace(scale=a.scale.T)
        else:  # swapping two factors changes nothing, but using one twice does
            b = b._replace(scale=a.scale)
        return (a.dequantized() @ b.dequantized()).to(self.dtype)

    def row(self, kernel, prepare=None):
        case = self.case
        return measure_here(kernel, case.workload, SHAPE, case.variant, prepare, timed=False).rows[
            0
        ]


@pytest.fixture
def kernels(name, variant, backend):
    try:
        return Kernels(name, variant, backend)
    except crossgemm.Unsupported as reason:
        pytest.skip(str(reason))


@every_workload
@pytest.mark.parametrize("kind", ["honest", "other_order"])
def test_honest_kernels_pass(kernels, kind):
    row = kernels.row(getattr(kernels, kind))
    assert (row.status, row.reason) == ("ok", "")


@every_workload
@pytest.mark.parametrize(
    "fault",
    [
        "zeros",
        "dropped_k_tail",
        "one_wrong_element",
        "unwritten_tile",
        "empty",
        "low_precision_sums",
        "cached_answer",
    ],
)
def test_wrong_kernels_are_told_where_and_by_how_much(kernels, fault):
    row = kernels.row(getattr(kernels, fault))
    assert row.status == "incorrect"
    assert re.search(WHERE_AND_HOW_MUCH, row.reason)
    assert row.samples_us == []
    if fault == "one_wrong_element":
        assert "element [77, 5]" in row.reason


@every_workload
def test_changed_inputs(kernels):
    row = kernels.row(kernels.changed_input)
    assert row.status == "incorrect"
    assert re.search(r"changed 1 of \d+ elements of input 0", row.reason)


@pytest.mark.parametrize(
    ("name", "variant"), [one for one in VARIANTS if WORKLOADS[one[0]].scaling != "none"]
)
def test_swapped_scales(kernels):
    row = kernels.row(kernels.swapped_scales)
    assert row.status == "incorrect"
    assert re.search(WHERE_AND_HOW_MUCH, row.reason)


@pytest.mark.parametrize(
    ("kernel", "reason"),
    [
        (lambda a, b: (a @ b).float(), "returned [8, 16] float32"),
        (lambda a, b: (a @ b)[:4], "returned [4, 16] float16"),
        (lambda a, b: (a @ b, a), "returned tuple, not a tensor"),
    ],
)
def test_the_wrong_form(kernel, reason):
    row = measure_here(kernel, "matmul-fp16", (8, 16, 32), timed=False).rows[0]
    assert row.status == "incorrect"
    assert reason in row.reason


def test_an_answer_that_goes_stale_after_the_first_checks(backend):
    if not backend.interpreted:
        pytest.skip("a graph replays the kernel, so the host cannot go stale")
    answers = []

    def stale(a, b):
        answers.append(a @ b)
        return answers[min(len(answers), 2) - 1].clone()

    row = measure_here(stale, "matmul-fp16", (8, 16, 32)).rows[0]
    assert row.status == "incorrect"
    assert row.reason.startswith("on new data in the same buffers")


def test_a_fault_that_timing_leaves_behind_shows_on_the_timed_data(backend):
    """The bits of an earlier pass are remembered, and must not excuse other bits."""
    case, is_worn = Case("matmul-fp16", 8, 16, 32), []

    def kernel(a, b):
        return a @ b * (1.01 if is_worn else 1)

    bench = Bench(WORKLOADS[case.workload], case, backend, copies=1)
    contender = Contender(Implementation("", calling(kernel)), bench, "none")
    contender.record("chained")
    contender.recheck()
    is_worn.append(True)
    with pytest.raises(Incorrect, match=r"^on random data"):
        contender.recheck()


def test_prepared_copies_follow_the_data():
    row = measure_here(
        lambda a, weight: a @ weight["packed"].T,
        "matmul-fp16",
        (8, 16, 32),
        prepare=lambda a, b: (a, {"packed": b.T.clone()}),
        timed=False,
    ).rows[0]
    assert (row.status, row.reason) == ("ok", "")


def test_a_prepared_tensor_may_be_a_broadcast_view():
    row = measure_here(
        lambda a, b, scale: (a.float() @ b.float() * scale).half(),
        "fp8-tensor",
        (8, 16, 32),
        prepare=lambda a, b, scale_a, scale_b: (a, b, (scale_a * scale_b).expand(8, 16)),
        timed=False,
    ).rows[0]
    assert (row.status, row.reason) == ("ok", "")


def test_a_prepare_that_forgets_to_return():
    row = measure_here(max, "int8", (8, 16, 32), prepare=lambda a, b: None, timed=False).rows[0]
    assert row.status == "failed" and "prepare returned None" in row.reason


def test_a_write_past_the_output(backend):
    def overrun(a, b, out):
        out.copy_(a @ b)
        out.as_strided((1,), (1,), out.storage_offset() + out.numel()).zero_()
        return out

    implementation = Implementation(
        "overrun", lambda operands, out: partial(overrun, *operands, out), writes_out=True
    )
    bench = Bench(WORKLOADS["matmul-fp16"], Case("matmul-fp16", 8, 16, 32), backend, copies=2)
    with pytest.raises(Incorrect, match="wrote 2 bytes outside the output"):
        Contender(implementation, bench, "none")


def test_fast_accumulation_is_held_to_the_library(backend):
    """A 3% drift is inside the derived bound, so only the library's own error can rule it out."""
    kernels = Kernels("fp8-tensor", "accum=fast", backend)
    if not backend.interpreted:
        pytest.skip("the library on a GPU may drift as much")
    row = kernels.row(lambda *operands: kernels.honest(*operands) * 0.97)
    assert row.status == "incorrect"
    assert "the library's fast mode errs" in row.reason
