"""Hopper's cost model, held to the tiles that were timed on an H100."""

from statistics import geometric_mean

import pytest

from crossgemm.backends.chips import CHIPS
from crossgemm.backends.nvidia.hopper_cost import Rates, fitted_rates
from crossgemm.backends.nvidia.hopper_tiles import Kind, Tile, defers_stores
from crossgemm.backends.registry import backend_for
from crossgemm.specs import Case
from crossgemm.suite.workloads.registry import WORKLOADS
from scripts.fit_tiles import read_races


def test_the_fitted_rates_pick_better_tiles_than_those_that_a_fit_starts_from():
    for mainloop, races in read_races().items():
        fitted, unfitted = (
            geometric_mean(race.share_of_best(rates, tried=1) for race in races)
            for rates in (fitted_rates(mainloop), Rates())
        )
        assert fitted >= max(0.96, unfitted), mainloop


@pytest.mark.parametrize(
    ("workload", "m", "n", "defers"),
    [
        ("matmul-bf16", 128, 256, True),
        ("matmul-bf16", 256, 192, False),
        ("int8", 128, 192, True),
        ("int8", 128, 256, False),  # its results are as wide as its sums
    ],
)
def test_only_results_that_fit_in_registers_are_stored_during_the_next_tile(workload, m, n, defers):
    case = Case(workload, 4096, 4096, 4096)
    problem = WORKLOADS[workload].problem(case, backend_for(CHIPS["sm_90"]))
    tile = Tile(m, n, 128, 0, 2, 1, 1, stages=4, cluster_m=1, cluster_n=1, split_k=1)
    assert defers_stores(problem, Kind.of(problem, promotes=False), tile) == defers
