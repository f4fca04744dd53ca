import random
from dataclasses import replace

import pandas as pd
import pytest

from crossgemm.results.frame import to_frame
from crossgemm.results.schema import Row
from tests.results.synthetic import CASE, measurement, row, run, trio


def rows_of(*measurements, **fields):
    return to_frame([run(*measurements, **fields)]).set_index("provider")


def test_speedups_and_rates():
    triton = rows_of(trio()).loc["triton"]
    assert (triton.median_us, triton.speedup_vs_torch) == (10, 2)
    assert triton.speedup_vs_vendor == pytest.approx(1.2)
    assert triton.tflops == pytest.approx(2 * 128 * 1024 * 1024 / 10e-6 / 1e12)
    assert triton.gbps == pytest.approx(2 * 1024 * (128 + 1024) / 10e-6 / 1e9)
    assert triton.median_low_us < 10 < triton.median_high_us
    assert triton["flags"] == ""


def test_pairing_cancels_a_drifting_clock():
    clock = [1 + step / 20 for step in range(20)]
    rows = row("triton", samples_us=clock), row("torch", samples_us=[3 * tick for tick in clock])
    triton = rows_of(measurement(*rows)).loc["triton"]
    assert (triton.speedup_vs_torch_low, triton.speedup_vs_torch_high) == pytest.approx((3, 3))


def test_repeats_take_their_interval_from_the_processes():
    triton = rows_of(trio(torch=18), trio(torch=20, repeat=1), trio(torch=22, repeat=2)).loc[
        "triton"
    ]
    assert triton.processes == 3
    assert triton.speedup_vs_torch == pytest.approx((1.8 * 2 * 2.2) ** (1 / 3))
    assert triton.speedup_vs_torch_low < 1.8 < 2.2 < triton.speedup_vs_torch_high


@pytest.mark.parametrize("status", ["incorrect", "unsupported", "failed", "timeout"])
@pytest.mark.parametrize("repeat", [0, 1])
def test_one_bad_repeat_removes_every_figure_that_rests_on_it(status, repeat):
    rows = rows_of(*(trio(vendor=status if r == repeat else 12, repeat=r) for r in (0, 1)))
    assert (rows.status["vendor"], rows.reason["vendor"]) == (status, "vendor says no")
    assert rows.loc["vendor", ["median_us", "speedup_vs_torch", "tflops"]].isna().all()
    assert rows.speedup_vs_vendor.isna().all()
    assert rows.speedup_vs_torch["triton"] == pytest.approx(2)


def test_samples_count_only_in_ok_rows_of_measured_runs():
    wrong = measurement(Row("triton", "incorrect", samples_us=[1.0] * 9), row("torch"))
    assert pd.isna(rows_of(wrong).median_us["triton"])
    assert rows_of(trio(), evidence="interpreted").filter(regex="_us|speedup").isna().all(axis=None)


@pytest.mark.parametrize(
    ("work", "least_us"),
    [
        ({"bytes_moved": 2**25}, 2**25 / 2000e3),  # halfway between the probes' logarithms
        ({"bytes_moved": 2**10}, 2**10 / 1000e3),
        ({"bytes_moved": 2**33}, 2**33 / 3000e3),
        ({"bytes_moved": 2**20, "flops": 10**12}, 2000),
        ({"bytes_moved": 2**20, "flops": 10**12, "operand_dtype": "int8"}, float("nan")),
    ],
)
def test_roofline(work, least_us):
    share = rows_of(measurement(row("triton", 5000, **work))).roofline_share["triton"]
    assert share == pytest.approx(least_us / 5000, nan_ok=True)


@pytest.mark.parametrize(
    ("fields", "conditions", "flags"),
    [
        ({}, {"telemetry": {"throttling": ["power cap"], "other_processes": 0}}, ""),
        ({}, {"telemetry": {"throttling": ["power cap", "thermal"]}}, "throttled"),
        ({}, {"telemetry": {"throttling": ["power brake"]}}, "throttled"),
        ({}, {"telemetry": {"other_processes": 1}}, "shared-gpu"),
        ({}, {"timer": "events", "cache": "partial"}, "partial-cache events-timer"),
        ({"flops": 6 * 10**10}, {}, "above-peak"),
        ({"bytes_moved": 4 * 10**7}, {}, "above-peak"),
        ({"bytes_moved": 4 * 10**7}, {"cache": "warm"}, "warm-cache"),
        ({"samples_us": [9.0, 11.0] * 10}, {}, "noisy"),
        ({"samples_us": [10.0] * 19 + [99.0]}, {}, ""),
    ],
)
def test_flags(fields, conditions, flags):
    assert rows_of(measurement(row("triton", **fields), **conditions))["flags"]["triton"] == flags


@pytest.mark.parametrize(
    ("vendor_us", "flag"),
    [([18.0, 22.0] * 10, "drift"), ([20.0] * 20, "noisy"), ([18.0, 22.0], "noisy")],
    ids=["in step", "alone", "too few pairs to tell"],
)
def test_a_time_that_moves_with_its_rivals_is_drift_not_noise(vendor_us, flag):
    rows = row("triton", samples_us=[9.0, 11.0] * 10), row("vendor", samples_us=vendor_us)
    assert rows_of(measurement(*rows))["flags"]["triton"] == flag


def test_regimes():
    rows = rows_of(*(trio(replace(CASE, m=m)) for m in (16, 17, 1024, 1025)))
    assert list(rows.regime["triton"]) == ["decode", "middle", "middle", "prefill"]


def test_a_config_of_unknown_form_is_still_shown():
    assert rows_of(measurement(row("mine", config={"tile": 3}))).config["mine"] == "tile=3"


def shard(name, sizes, **fields):
    cases = (trio(replace(CASE, m=m), vendor=None, torch=None) for m in sizes)
    return run(*cases, **{"plan": {"digest": "d", "shard": name}} | fields)


def sweeps_of(*runs):
    return sorted(list(group.m) for _, group in to_frame(runs).groupby("run"))


def test_shards_equal_the_whole_however_they_are_dealt_or_retried():
    rng = random.Random(0)
    for count in range(1, 6):
        dealt = [[] for _ in range(count)]
        for m in [*range(1, 20), *rng.sample(range(1, 20), 3)]:
            rng.choice(dealt).append(m)
        parts = [shard(f"{i + 1}/{count}", sizes) for i, sizes in enumerate(dealt)]
        rng.shuffle(parts)
        assert sweeps_of(*parts) == [list(range(1, 20))]
        assert set(to_frame(parts).processes) == {1}


@pytest.mark.parametrize(
    "other",
    [
        shard("1/2", [2]),
        shard("2/3", [2]),
        shard(None, [2]),
        shard("2/2", [2], device="Other GPU"),
        shard("2/2", [2], software={"triton": "3.9.0"}),
        shard("2/2", [2], plan={"digest": "e", "shard": "2/2"}),
        shard("2/2", [2], command="crossgemm run --tuning never"),
        *(
            shard("2/2", [2], plan={"digest": "d", "shard": "2/2", **option})
            for option in ({"repeats": 3}, {"launch": "spaced"}, {"plugins": {"mine": "ab"}})
        ),
    ],
)
def test_separate_runs_stay_apart(other):
    assert sweeps_of(shard("1/2", [1]), other) == [[1], [2]]


def test_a_sweep_run_twice_is_two_sweeps():
    parts = [
        shard(name, [day], day=day) for day, name in enumerate(["1/2", "2/2", "2/2", "1/2"], 1)
    ]
    assert sweeps_of(*parts) == [[1, 2], [3, 4]]
