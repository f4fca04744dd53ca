import random

import pytest

from crossgemm.results.statistics import Estimate, median_estimate, paired_ratios, pooled_estimate


@pytest.mark.parametrize(
    ("count", "bounds"), [(5, (None, None)), (6, (1, 6)), (20, (6, 15)), (100, (40, 61))]
)
def test_bounds_are_the_sign_tests_order_statistics(count, bounds):
    assert median_estimate(range(count, 0, -1))[1:] == bounds


def test_interval_covers_the_median_of_skewed_samples():
    rng = random.Random(0)
    estimates = [
        median_estimate([rng.lognormvariate(0, 1) for _ in range(30)]) for _ in range(2000)
    ]
    assert 0.94 < sum(e.low <= 1 <= e.high for e in estimates) / 2000 < 0.98


@pytest.mark.parametrize("processes", [2, 5])
def test_pooled_interval_covers_the_truth(processes):
    rng = random.Random(0)
    estimates = [
        pooled_estimate([Estimate(rng.lognormvariate(0, 0.02)) for _ in range(processes)])
        for _ in range(2000)
    ]
    assert 0.93 < sum(e.low <= 1 <= e.high for e in estimates) / 2000 < 0.97


def test_swapping_the_pair_inverts_the_speedup():
    rng = random.Random(0)
    for count in range(6, 30):
        a, b = ([rng.uniform(1, 9) for _ in range(count)] for _ in "ab")
        forward, back = median_estimate(paired_ratios(a, b)), median_estimate(paired_ratios(b, a))
        assert forward == pytest.approx((1 / back.value, 1 / back.high, 1 / back.low))


def test_a_faulty_sample_drops_its_round_without_shifting_the_pairs():
    assert paired_ratios([2.0, 0.0, 30.0], [1.0, 5.0, 10.0]) == [2.0, 3.0]
