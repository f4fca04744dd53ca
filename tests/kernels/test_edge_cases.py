"""`crossgemm check`'s cases, through the public ops."""

import pytest

from crossgemm.backends.registry import live_backend
from crossgemm.suite.gate.edge_cases import edge_cases
from crossgemm.suite.measure.case import measure_case
from crossgemm.suite.measure.planning import plan_case
from crossgemm.suite.measure.providers import TritonProvider
from crossgemm.suite.settings import Settings

CHECK = Settings(timed=False)
# A long K tries the sums and the gate's bound, and uses nothing more of Triton than a short one.
CASES = [
    pytest.param(case, id=case.label, marks=[pytest.mark.triton] if case.k < 2048 else [])
    for case in edge_cases([], interpreted=True)
]


@pytest.mark.parametrize("case", CASES)
def test_edge_case(case):
    backend, providers = live_backend(), [TritonProvider()]
    if refusal := plan_case(case, providers, backend, CHECK).refusal:
        pytest.skip(refusal)
    (row,) = measure_case(case, providers, backend, CHECK).rows
    assert (row.status, row.reason) == ("ok", "")
