import itertools
import statistics
from collections import Counter

import pytest
import torch

from crossgemm.backends.datasheets import peaks
from crossgemm.backends.registry import backend_for
from crossgemm.specs import Case, Device
from crossgemm.suite.gate.bench import copies_needed
from crossgemm.suite.measure.case import measure_case
from crossgemm.suite.measure.in_process import measure_here
from crossgemm.suite.measure.providers import OpProvider, TorchProvider
from crossgemm.suite.measure.timer import (
    MAX_CALLS,
    MIN_ROUNDS,
    SUSTAINED,
    Times,
    balanced_order,
    calls_per_sample,
)
from crossgemm.suite.plugins.provider import UserKernel, UserProvider
from crossgemm.suite.settings import Settings
from crossgemm.suite.workloads.registry import WORKLOADS
from tests.suite.simulated import SPACER_US, Simulated

HOPPER = backend_for(Device("cuda", "a Hopper", "sm_90", 132, 232448, 50 << 20, 80 << 30))


@pytest.mark.parametrize("rivals", range(1, 8))
def test_every_rival_takes_every_place_and_follows_every_other_equally(rivals):
    orders = [balanced_order(rivals, index) for index in range(2 * rivals)]
    places = Counter(pair for order in orders for pair in enumerate(order))
    assert places == dict.fromkeys(itertools.product(range(rivals), repeat=2), 2)
    follows = Counter(pair for order in orders for pair in itertools.pairwise(order))
    assert follows == dict.fromkeys(itertools.permutations(range(rivals), 2), 2)


@pytest.mark.parametrize("racers", range(1, 25))
@pytest.mark.parametrize("round_s", [1e-4, 0.02, 0.035, 1.0])
def test_a_race_has_enough_rounds_in_whole_cycles(racers, round_s):
    rounds = SUSTAINED.rounds_for(racers, round_s)
    assert MIN_ROUNDS <= rounds <= SUSTAINED.rounds
    assert rounds % (2 * racers) == 0
    assert rounds * round_s <= SUSTAINED.budget_s or rounds - 2 * racers < MIN_ROUNDS


@pytest.mark.parametrize("shape", [(1, 4096, 4096), (16, 1024, 1024), (8192, 8192, 8192)])
def test_samples_are_whole_rotations_that_leave_the_cache(shape):
    workload, case = WORKLOADS["int8"], Case("int8", *shape)
    copies, moved = copies_needed(workload, case, HOPPER), workload.bytes_moved(case, HOPPER)
    assert copies * moved >= 2 * HOPPER.device.cache_bytes
    calls = calls_per_sample(workload.flops(case), moved, copies)
    assert calls % copies == 0
    assert copies <= calls <= MAX_CALLS


def test_the_interpreter_is_never_timed(backend):
    if not backend.interpreted:
        pytest.skip("a GPU is in use")
    measurement = measure_here("triton", "matmul-fp16", (16, 16, 16))
    assert measurement.timer == "none"
    assert [(row.status, row.samples_us) for row in measurement.rows] == [("ok", [])] * 2


def measure(backend, shape, kernels, **settings):
    providers = [
        UserProvider(name, {"matmul-fp16": UserKernel(one)}) for name, one in kernels.items()
    ]
    return measure_case(Case("matmul-fp16", *shape), providers, backend, Settings(**settings))


def rows(backend, timer, shape, **kernels):
    return measure(backend, shape, kernels, timer=timer).rows


@pytest.mark.parametrize(("launch", "spacer_us"), [("spaced", SPACER_US), ("chained", 0)])
def test_a_spacer_runs_before_every_call_and_its_time_is_taken_off(monkeypatch, launch, spacer_us):
    chip = Simulated(monkeypatch)
    kernels = {"fast": chip.kernel(4), "slow": chip.kernel(9)}
    measured = measure(chip, (8, 8, 8), kernels, launch=launch)
    assert (measured.launch, measured.spacer_us) == (launch, spacer_us)
    assert [set(row.samples_us) for row in measured.rows] == [{4}, {9}]
    assert len({len(row.samples_us) for row in measured.rows}) == 1
    replayed = " ".join(chip.log).rsplit("sample ", 1)[1]  # by the last check
    calls = replayed.count("call")
    assert calls and replayed.split() == (["spacer", "call"] if spacer_us else ["call"]) * calls


def test_tuning_shortens_the_warm_up_but_never_ends_it():
    assert [SUSTAINED.after(load_s).warm_s for load_s in (0, 0.25, 9)] == [1, 0.75, 0.4]


# At 256³ an H100 needs 0.034 us to multiply, and 0.117 us to move 393,216 bytes.
@pytest.mark.parametrize(
    ("name", "cache", "honest_us", "impossible_us"),
    [
        ("NVIDIA H100 80GB HBM3", "warm", 0.031, 0.02),  # at its highest clock, from the cache
        ("NVIDIA H100 80GB HBM3", "cold", 0.09, 0.05),  # some of the bytes are cached still
        ("a chip with no datasheet", "warm", 0.28, 0.03),  # eight cores of a B200
    ],
)
def test_a_row_that_is_faster_than_the_chip_fails(
    monkeypatch, name, cache, honest_us, impossible_us
):
    chip = Simulated(
        monkeypatch, name=name, cores=8, cache_bytes=200_000 if cache == "warm" else 98_304
    )
    product = lambda a, b: (a.float() @ b.float()).half()  # noqa: E731
    kernels = {
        "honest": chip.kernel(honest_us, product),
        "memo": chip.kernel(impossible_us, product),
    }
    honest, memo = measure(chip, (256, 256, 256), kernels, cache=cache, launch="chained").rows
    assert (honest.status, memo.status, memo.samples_us) == ("ok", "incorrect", [])
    assert "this chip needs" in memo.reason


def test_one_impossible_sample_fails_a_row_on_a_busy_gpu(monkeypatch):
    def race(backend, recordings, *arguments, **keywords):
        return Times([[500.0, 500.0, 500.0], [500.0, 0.02, 500.0]], 0.0)

    monkeypatch.setattr("crossgemm.suite.measure.case.race", race)
    chip = Simulated(monkeypatch, name="a chip with no datasheet", cores=8)
    product = chip.kernel(1, lambda a, b: (a.float() @ b.float()).half())
    rows = measure(chip, (256, 256, 256), {"honest": product, "memo": product}).rows
    assert [row.status for row in rows] == ["ok", "incorrect"]


@pytest.mark.parametrize("workload", ["swiglu-bf16", "moe-bf16"])
def test_torch_is_charged_for_the_unpacked_weights_that_it_reads(workload):
    torch_, experts = TorchProvider(), 2 * (workload == "moe-bf16")
    plain, packed = (
        Case(workload, 64, 256, 256, variant, experts=experts) for variant in ("", "weights=w4a16")
    )
    wanted = WORKLOADS[workload].bytes_moved(plain, HOPPER)
    assert torch_.bytes_moved(packed, HOPPER) == wanted > OpProvider().bytes_moved(packed, HOPPER)


@pytest.mark.gpu
@pytest.mark.parametrize("timer", ["auto", "events"])
def test_twice_the_work_reads_as_about_twice_the_time(backend, timer):
    def twice(a, b):
        torch.matmul(a, b)
        return a @ b

    single, double = rows(backend, timer, (1024, 4096, 4096), once=torch.matmul, twice=twice)
    assert 1.7 < statistics.median(double.samples_us) / statistics.median(single.samples_us) < 2.3


@pytest.mark.gpu
@pytest.mark.parametrize("waits_for_input", [False, True])
def test_work_left_on_another_stream_is_incorrect(backend, waits_for_input):
    side = backend.runtime.Stream()

    def slips_away(a, b):
        if waits_for_input:
            side.wait_stream(backend.runtime.current_stream())
        with backend.runtime.stream(side):
            return a @ b

    (row,) = rows(backend, "events", (2048, 2048, 2048), sly=slips_away)
    assert row.status == "incorrect"


@pytest.mark.gpu
def test_answers_that_are_kept_by_content_are_incorrect(backend):
    kept = []

    def memo(a, b):
        if not (kept and torch.equal(a, kept[0]) and torch.equal(b, kept[1])):
            kept[:] = a.clone(), b.clone(), a @ b
        return kept[2].clone()

    if not peaks(backend.device.name)[0]:
        pytest.skip("this chip has no datasheet")
    (row,) = rows(backend, "events", (12288, 12288, 12288), memo=memo)
    assert (row.status, "this chip needs" in row.reason) == ("incorrect", True)
