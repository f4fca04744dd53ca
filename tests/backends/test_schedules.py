"""Each addressing mode and schedule that any backend proposes computes the right product.

They run on the GPU where there is one, without the options that only their own compiler knows.
"""

import itertools
from dataclasses import replace
from functools import partial

import pytest

from crossgemm.backends.chips import CHIPS
from crossgemm.backends.interpreter.stand_in import StandInBackend
from crossgemm.backends.registry import backend_for
from crossgemm.errors import Unsupported
from crossgemm.specs import Case
from crossgemm.suite.gate.bench import Bench
from crossgemm.suite.gate.contender import Contender
from crossgemm.suite.workloads.base import Implementation
from crossgemm.suite.workloads.registry import WORKLOADS

pytestmark = pytest.mark.triton

SHAPES = [(4096, 4096, 4096), (128, 1024, 8192), (16, 1024, 8192), (128, 1000, 8191)]
SHAPES += [(m, 4096, 16384) for m in (1280, 2560, 3328)]  # for stream-K


def candidates(chip, workload, shape):
    absent, case = backend_for(CHIPS[chip]), Case(workload, *shape, "accum=fast")
    return absent.candidates(WORKLOADS[workload].problem(case, absent))


def kind(config):
    traits = {
        "swapped": config.weight_as_a,
        "specialised": config.warp_specialize,
        "clc": "clc" in dict(config.compiler_options),
    }
    return "-".join([config.addressing, config.schedule, *filter(traits.get, traits)])


def one_of_each_kind():
    """The cheapest config of each backend and kind, on 16-bit and scaled 8-bit operands in turn."""
    found = {}
    for chip, workload, shape in itertools.product(CHIPS, ["matmul-bf16", "int8-scaled"], SHAPES):
        for config in candidates(chip, workload, shape):
            name = f"{CHIPS[chip].backend}-{kind(config)}"
            found.setdefault(name, {}).setdefault(workload, []).append((config, chip))
    for index, (name, by_workload) in enumerate(found.items()):
        workload = list(by_workload)[index % len(by_workload)]
        config, chip = min(
            by_workload[workload], key=lambda one: (one[0].split_k, one[0].block_m * one[0].block_n)
        )
        yield pytest.param(chip, workload, config, id=name)


def for_this_device(backend, chip, config):
    if backend.interpreted:
        return replace(config, dependent_launch=False, prefetch_bytes=0, drains_stores=False)
    if backend.device.arch == chip:
        return config
    if "clc" in dict(config.compiler_options):
        pytest.skip(f"Cluster Launch Control needs sm_100, and this is {backend.device.arch}")
    # Intel's warps are half as wide, so its tiles ask for more than other chips can hold.
    warps = min(config.num_warps, 8)
    overlap = config.dependent_launch and backend.has_dependent_launch
    config = replace(config, drains_stores=False)  # an AMD instruction
    return replace(config, num_warps=warps, compiler_options=(), dependent_launch=overlap)


def ragged_case(workload, config):
    """Six tiles for four cores, with a part tile at each edge."""
    k = config.block_k * max(3, config.split_k) + 16
    return Case(workload, config.block_m + 3, 2 * config.block_n + 16, k, "accum=fast")


def bound_used(backend, case, config):
    workload = WORKLOADS[case.workload]
    problem = workload.problem(case, backend)
    if not backend.interpreted and not backend.fits(problem, config):
        pytest.skip(f"{config.label} needs more shared memory than {backend.device.arch} has")
    bind = partial(workload.launch, problem=problem, config=config, cores=4)
    prepare = workload.preparation(backend)
    implementation = Implementation(config.label, bind, writes_out=True, prepare=prepare)
    contender = Contender(implementation, Bench(workload, case, backend, copies=1), "none")
    contender.record(None)  # a second call, which reuses split-K's counters
    return contender.bound_used


@pytest.mark.parametrize(("chip", "workload", "config"), list(one_of_each_kind()))
def test_each_kind_of_config(backend, chip, workload, config):
    config = for_this_device(backend, chip, config)
    assert bound_used(backend, ragged_case(workload, config), config) <= 1


@pytest.mark.parametrize("schedule", ["tiled", "split_k"])
def test_intel_descriptors_on_any_triton(backend, monkeypatch, schedule):
    monkeypatch.setattr("crossgemm.backends.intel.xpu.has_block_pointers", lambda: False)
    proposed = candidates("xe2", "matmul-fp16", (16, 8192 if schedule == "tiled" else 256, 8192))
    config = min((one for one in proposed if one.schedule == schedule), key=lambda one: one.block_n)
    assert config.addressing == "device_descriptors"
    config = for_this_device(backend, "xe2", config)
    assert bound_used(backend, ragged_case("matmul-fp16", config), config) <= 1


@pytest.mark.parametrize(
    ("chip", "workload"),
    [
        ("sm_89", "fp8-tensor"),
        ("sm_100", "fp8-tensor"),
        ("sm_100", "fp8-row"),
        ("gfx942", "fp8-row"),
    ],
)
def test_the_default_fp8_kernel(backend, chip, workload):
    config = for_this_device(backend, chip, candidates(chip, workload, SHAPES[0])[0])
    if backend.interpreted:  # in that chip's own flavour of FP8
        backend = StandInBackend(backend, backend_for(CHIPS[chip]))
    try:
        assert bound_used(backend, ragged_case(workload, config), config) <= 1
    except Unsupported as reason:
        pytest.skip(str(reason))


@pytest.mark.parametrize(
    ("chip", "workload"), [("gfx942", "fp8-block"), ("xe-hpc", "w4a16"), ("sm_100", "mxfp8")]
)
def test_quantized_formats_with_another_backends_options(backend, chip, workload):
    absent = backend_for(CHIPS[chip])
    case = Case(workload, 19, 256, 1024, WORKLOADS[workload].variants[0])
    chooser = StandInBackend(backend, absent) if backend.interpreted else absent
    try:
        config = chooser.candidates(WORKLOADS[workload].problem(case, chooser))[0]
        live = chooser if backend.interpreted else backend
        problem = WORKLOADS[workload].problem(case, live)
        config = live.adapt(problem, for_this_device(backend, chip, config))
        assert bound_used(live, case, config) <= 1
    except Unsupported as reason:
        pytest.skip(str(reason))
