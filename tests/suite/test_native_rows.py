"""Where a `native` row appears without being asked for."""

import pytest

from crossgemm.backends.chips import CHIPS
from crossgemm.backends.registry import backend_for
from crossgemm.specs import Case
from crossgemm.suite.measure.providers import NativeProvider
from crossgemm.suite.settings import Settings

HOPPER = backend_for(CHIPS["sm_90"])
UNEVEN = (777, 2880, 2880)
optional = pytest.mark.parametrize(
    ("workload", "variant"), [("matmul-bf16", ""), ("int8", ""), ("fp8-row", "accum=fast")]
)


def has_row(case, backend, *named):
    return NativeProvider().enters(case, backend, Settings(providers=named))


@optional
def test_only_where_the_backend_has_a_native_config(workload, variant):
    uneven, other = (Case(workload, *UNEVEN, variant, layout=layout) for layout in ("kk", "kn"))
    assert {name for name in CHIPS if has_row(uneven, backend_for(CHIPS[name]))} == {"sm_90"}
    assert not has_row(other, HOPPER)
    assert has_row(other, HOPPER, "native")


@optional
def test_never_under_the_interpreter(backend, workload, variant):
    if not backend.interpreted:
        pytest.skip("a GPU is in use")
    assert not has_row(Case(workload, *UNEVEN, variant), backend)


@pytest.mark.parametrize(("workload", "variant"), [("fp8-block", ""), ("fp8-row", "accum=precise")])
def test_precise_fp8_keeps_its_row_to_say_why_the_kernel_declines(backend, workload, variant):
    case = Case(workload, *UNEVEN, variant, layout="kn")
    assert all(has_row(case, one) for one in (backend, HOPPER, backend_for(CHIPS["gfx942"])))


@pytest.mark.parametrize(
    "case",
    [Case("fp8-block", 0, 128, 128), Case("int8", 2**40, 2**40, 2**40)],
    ids=["empty", "too large to describe"],
)
def test_a_case_that_no_kernel_can_run_has_none(case):
    assert not has_row(case, HOPPER)
