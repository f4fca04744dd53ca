"""What the suite does for fused workloads, shown on small stand-ins for them."""

import shlex
from dataclasses import replace

import pytest
import torch

from crossgemm import InputError
from crossgemm.specs import Case
from crossgemm.suite.gate.accuracy import Accuracy, Incorrect
from crossgemm.suite.gate.bench import Bench
from crossgemm.suite.gate.contender import Contender
from crossgemm.suite.measure.planning import plan_case
from crossgemm.suite.measure.providers import TritonProvider
from crossgemm.suite.run.request import Request
from crossgemm.suite.settings import PlannedCase, Settings
from crossgemm.suite.workloads.base import Implementation
from crossgemm.suite.workloads.cases import expand_cases
from crossgemm.suite.workloads.dense import Dense
from crossgemm.suite.workloads.registry import WORKLOADS


class Gated(Dense):
    family, other_variants = "swiglu", ("weights=fp8", "interleave=64")


class Grouped(Dense):
    family, variants, other_variants = "moe", ("weights=bf16",), ("weights=fp8", "weights=int4")


class SignAndSize(Dense):
    """Two outputs, from one operand that follows an absent one."""

    family = "activation"

    def templates(self, case, backend):
        like = torch.empty(case.m, case.n, device="meta")
        return (None, like), (like.to(torch.int8), like)

    def draw(self, case, backend, dataset):
        values = torch.randn(case.m, case.n, generator=torch.manual_seed(dataset.seed))
        return None, values.to(backend.torch_device)

    def expect(self, case, backend, operands, dataset):
        class Exactly:
            def judge(self, output):
                if not all(map(torch.equal, output, sign_and_size(*operands))):
                    raise Incorrect("it differs")
                return Accuracy(0.0, 0.0)

        return Exactly()


def sign_and_size(_, values):
    return values.sign().to(torch.int8), values.abs()


@pytest.fixture(autouse=True)
def stand_ins(monkeypatch):
    for name, kind in {"gated": Gated, "grouped": Grouped, "signs": SignAndSize}.items():
        monkeypatch.setitem(WORKLOADS, name, kind(name, "", torch.bfloat16))


def cases(*workloads, **fields):
    request = Request(workloads=workloads, **fields)
    _, shapes = Request.select_shapes(request, "quick")
    return [case for case, _ in expand_cases(shapes, workloads, request.variant)]


def sizes(found, workload):
    return [(one.m, one.n, one.k, one.experts) for one in found if one.workload == workload]


def test_a_suite_gives_each_family_its_own_shapes():
    found = cases()
    assert [len(sizes(found, name)) for name in ("int8", "gated", "grouped", "signs")] == [
        10,
        6,
        6,
        5,
    ]
    assert sizes(found, "grouped")[2] == (512, 1536, 2048, 128)
    assert sizes(cases("signs"), "signs") == sizes(found, "signs")


@pytest.mark.parametrize("source", [{"shapes": ("4x256x64",)}, {"model": "llama3-8b"}])
def test_own_shapes_leave_unnamed_fused_workloads_alone(source):
    assert {WORKLOADS[case.workload].family for case in cases(**source)} == {"gemm"}


def test_own_shapes_are_fitted_to_named_workloads():
    found = cases("int8", "grouped", "signs", shapes=("4x256x64,128", "8x256x0"), experts=3)
    assert sizes(found, "int8") == [(4, 256, 64, 0), (4, 256, 128, 0)]
    assert sizes(found, "grouped") == [(4, 256, 64, 3), (4, 256, 128, 3)]
    assert sizes(found, "signs") == [(4, 256, 0, 0), (8, 256, 0, 0)]
    assert cases("grouped", shapes=("4x256x64",))[0].experts == 8


@pytest.mark.filterwarnings("ignore")
def test_a_files_row_without_k_runs_only_as_an_activation(tmp_path):
    path = tmp_path / "shapes.csv"
    path.write_text("m,n,k\n4,64,0\n")
    _, shapes = Request.select_shapes(Request(shapes_file=path), "quick")
    refusals = [refusal for _, refusal in expand_cases(shapes, ["int8", "signs"], "")]
    assert refusals == ["K is 0, so there is nothing to time", ""]


def test_a_model_gives_the_layers_that_fit():
    found = cases("gated", "grouped", "signs", model="qwen3-30b-a3b", tokens="17", ep=2)
    assert sizes(found, "gated") == [(2, 1536, 2048, 0)]
    assert sizes(found, "grouped") == [(68, 1536, 2048, 64), (68, 2048, 768, 64)]
    assert sizes(found, "signs") == [(68, 1536, 0, 0)]
    assert {case.batch for case in found} == {1}


def test_an_option_goes_only_to_workloads_that_have_its_value():
    found = cases("gated", "grouped", shapes=("4x256x64",), variant="weights=int4,interleave=64")
    assert [case.variant for case in found] == ["interleave=64", "weights=int4"]


@pytest.mark.parametrize("workload", ["grouped", "signs"])
def test_a_rows_command_plans_its_case(workload):
    case = cases(workload)[-1]
    words = shlex.split(Request().command_for(PlannedCase(case, ())))
    given = dict(zip(words[2::2], words[3::2], strict=True))
    experts = int(given.get("--experts", 0)) or None
    variant = given.get("--variant", "")
    assert cases(workload, shapes=(given["--shape"],), experts=experts, variant=variant) == [case]


@pytest.mark.parametrize(
    ("workloads", "fields", "message"),
    [
        ([], {"shapes": ("4x64x0",)}, "K must be 1 or more"),
        (["signs", "int8"], {"shapes": ("4x64x0",)}, "int8 needs a shape whose K"),
        (["grouped"], {"model": "llama3-8b"}, "expert layers, and this model has none"),
        (["int8"], {"shapes": ("4x4x4",), "experts": 4}, "--experts applies to the moe"),
        (["grouped"], {"experts": 4}, "add a --shape"),
        (["grouped"], {"shapes": ("4x4x4",), "experts": 0}, "from 1 to 1024"),
        (["grouped"], {"shapes": ("4x4x4",), "experts": 1025}, "from 1 to 1024"),
        ([], {"shapes": ("4x4x4",), "variant": "weights=fp8"}, "unknown variant"),
    ],
)
def test_options_that_would_be_ignored_are_refused(workloads, fields, message):
    with pytest.raises(InputError, match=message):
        cases(*workloads, **fields)


def test_no_k_is_empty_only_in_a_gemm(backend):
    case = Case("signs", 4, 64, 0)
    assert not plan_case(case, [TritonProvider()], backend, Settings()).refusal
    empty = plan_case(replace(case, workload="int8"), [TritonProvider()], backend, Settings())
    assert "empty" in empty.refusal


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (lambda sizes: None, None),
        (lambda sizes: sizes.zero_(), "it differs"),
        (
            lambda sizes: sizes.as_strided((sizes.numel() + 1,), (1,))[-1:].zero_(),
            "4 bytes outside",
        ),
    ],
    ids=["none", "wrong", "overrun"],
)
def test_the_gate_guards_every_output(backend, fault, message):
    def bind(operands, out):
        def call():
            for target, values in zip(out, sign_and_size(*operands), strict=True):
                target.copy_(values)
            fault(out[1])
            return out

        return call

    def check():
        bench = Bench(WORKLOADS["signs"], Case("signs", 4, 64, 0), backend, copies=2)
        contender = Contender(Implementation("mine", bind, writes_out=True), bench, "none")
        contender.record(None)
        contender.recheck()
        return bench

    if message:
        with pytest.raises(Incorrect, match=message):
            check()
    else:
        assert check().bytes_moved == 4 * 64 * (4 + 1 + 4)
