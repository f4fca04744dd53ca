"""From a table's rows to cases."""

import pytest

from crossgemm import InputError
from crossgemm.suite.run.request import Request
from crossgemm.suite.services.device import DeviceService
from crossgemm.suite.settings import Settings
from crossgemm.suite.shapes.files.read import read_shapes
from crossgemm.suite.workloads.cases import expand_cases
from crossgemm.suite.workloads.registry import WORKLOADS


@pytest.fixture
def cases(tmp_path):
    def cases(dtypes, workloads=(), variant=""):
        path = tmp_path / "shapes.csv"
        path.write_text("m,n,k,count,dtype\n" + "".join(f"1,2,3,5,{one}\n" for one in dtypes))
        return [case for case, _ in expand_cases(read_shapes(path), workloads, variant)]

    return cases


def test_a_type_may_be_a_workloads_name(cases):
    assert {case.workload for case in cases(WORKLOADS)} == set(WORKLOADS)


def test_packed_weights_meet_the_activations_that_the_row_states(cases):
    both = ["fp16*int8", "bf16*int8"]
    assert [case.variant for case in cases(both)] == ["dtype=fp16", "dtype=bf16"]
    assert [case.variant for case in cases(both, variant="dtype=bf16")] == ["dtype=bf16"]


def test_rows_that_become_one_case_add_their_counts(cases):
    (case,) = cases(["fp16", "bf16"], ["int8"])
    assert case.count == 10


@pytest.mark.parametrize(
    ("variant", "message"),
    [("view=sliced,pad=8", "not both"), ("pad=" + "9" * 5000, "unknown variant")],
    ids=["two pitches", "endless pad"],
)
def test_variants_that_cannot_be_honoured(cases, variant, message):
    with pytest.raises(InputError, match=message):
        cases(["fp16"], variant=variant)


@pytest.fixture
def plan(backend, monkeypatch):
    if not backend.interpreted:
        pytest.skip("a GPU takes whatever fits in its memory")
    monkeypatch.setattr("gc.freeze", lambda: None)
    monkeypatch.setattr(backend, "free_bytes", lambda: 2**40)

    def plan(**choices):
        request = Request(**choices)
        device = DeviceService(lambda suspect: None, Settings(providers=("triton",)))
        return device.plan(request.select_shapes()[1], request.workloads, "")

    return plan


def test_the_interpreter_takes_one_layer_of_a_model(plan):
    planned = plan(model="llama3-8b", tokens="1,16", workloads=("w4a16",))
    assert [one.case.shape for one in planned if not one.refusal] == ["1x4096x4096"]
    assert all("too large for the interpreter" in one.refusal for one in planned if one.refusal)


def test_the_interpreter_takes_the_smallest_cases_first_and_every_small_one(plan):
    shapes = (
        "1x4096x4096",
        "1024x1024x1024",
        "1x2048x2048",
        *(f"{m}x1024x1024" for m in range(1, 21)),
    )
    planned = plan(shapes=shapes, workloads=("int8",))
    assert [one.case.shape for one in planned if one.refusal] == ["1x4096x4096"]
    assert len(planned) == 23
