"""What each backend proposes, for chips that are only described."""

import itertools
import random
from dataclasses import replace

import pytest

from crossgemm.backends.chips import CHIPS, unknown_chip_notice
from crossgemm.backends.configs.tiling import tile_count
from crossgemm.backends.registry import backend_for
from crossgemm.backends.triton_features import has_block_pointers, has_launch_control
from crossgemm.errors import Unsupported
from crossgemm.ops.selection import candidates_of
from crossgemm.specs import EVERY_STEP, LAYOUTS, Case, KernelConfig
from crossgemm.suite.shapes.suites import HEADLINE
from crossgemm.suite.workloads.registry import WORKLOADS

pytestmark = pytest.mark.triton

PREFILL = (4096, 4096, 4096)
UNKNOWN = [
    replace(CHIPS["sm_120"], name="A future NVIDIA", arch="sm_130", shared_bytes=48 << 10),
    replace(CHIPS["gfx942"], name="A Radeon", arch="gfx1100", cores=48),
    replace(CHIPS["xe2"], name="An older Arc", arch="xe-12.55", shared_bytes=64 << 10),
]
DEVICES = [*CHIPS.values(), *UNKNOWN]
OPTIONS = {
    "cuda": {"clc"},
    "rocm": {"kpack", "matrix_instr_nonkdim", "waves_per_eu"},
    "xpu": {"grf_mode"},
}


def choose(device, workload, shape, **fields):
    backend = backend_for(CHIPS.get(device, device))
    problem = WORKLOADS[workload].problem(Case(workload, *shape, **fields), backend)
    return problem, backend.candidates(problem)


def options(config):
    return dict(config.compiler_options)


@pytest.mark.parametrize("device", DEVICES, ids=lambda device: device.arch)
def test_any_problem_gets_configs_that_its_chip_accepts(device):
    rng, sizes = random.Random(0), [1, 16, 17, 33, 65, 128, 777, 1000, 4096, 28672]
    for _ in range(150):
        workload, view = rng.choice(list(WORKLOADS)), rng.choice(["", "", " view=offset"])
        fields = {"layout": rng.choice(LAYOUTS), "variant": WORKLOADS[workload].variants[0] + view}
        try:
            problem, configs = choose(device, workload, rng.choices(sizes, k=3), **fields)
        except Unsupported:
            assert workload not in ("matmul-fp16", "matmul-bf16", "int8", "int8-scaled")
            continue
        assert configs, problem
        for config in configs:
            assert problem.aligned or config.addressing == "pointers"
            assert options(config).keys() <= OPTIONS[device.backend]
            assert "clc" not in options(config) or device.arch in ("sm_100", "sm_103")
            assert "kpack" not in options(config) or device.arch == "gfx942"
            assert device.backend == "cuda" or not config.dependent_launch
            assert KernelConfig.from_dict(config.to_dict()) == config


@pytest.mark.parametrize(("workload", "out"), [("fp8-tensor", "float16"), ("fp8-row", "bfloat16")])
def test_blackwell_fp8_is_persistent_specialised_and_flattened(workload, out):
    problem, configs = choose("sm_100", workload, PREFILL)
    assert (problem.a_dtype, problem.out_dtype) == ("float8_e4m3fn", out)
    looping = [config for config in configs if config.warp_specialize]
    assert configs[0] in looping
    assert len({(one.block_m, one.block_n, one.block_k) for one in looping}) >= 4
    for config in looping:
        assert (config.addressing, config.schedule) == ("host_descriptors", "persistent")
        assert config.flatten and config.num_warps >= 4


@pytest.mark.parametrize("shape", [(4096, 4104, 4096), (4096, 4096, 4104)])
def test_blackwell_takes_another_path_unless_16_divides_n_and_k(shape):
    _, configs = choose("sm_100", "fp8-row", shape, variant="view=sliced")
    assert {(one.schedule, one.warp_specialize) for one in configs} == {("tiled", False)}


def test_launch_control_is_a_candidate_on_data_centre_blackwell_alone():
    offered = {
        chip
        for chip in CHIPS
        if any("clc" in options(one) for one in choose(chip, "matmul-fp16", PREFILL)[1])
    }
    assert offered == ({"sm_100", "sm_103"} if has_launch_control() else set())


def test_each_nvidia_chip_promotes_fp8_sums_in_its_own_way():
    every = {"sm_89": EVERY_STEP, "sm_90": 128, "sm_100": 0, "sm_120": 0}
    for chip, expected in every.items():
        assert {one.promote_every for one in choose(chip, "fp8-row", PREFILL)[1]} == {expected}


@pytest.mark.parametrize("provider", ["triton", "native"])
def test_hopper_can_always_tune_fast_fp8_to_sums_that_are_promoted(provider):
    rng, backend = random.Random(0), backend_for(CHIPS["sm_90"])
    drawn = [(rng.randint(1, 5000), *rng.choices(range(512, 20000, 16), k=2)) for _ in range(6)]
    for shape in [(2, 13312, 16384), PREFILL, *drawn]:
        problem, _ = choose("sm_90", "fp8-tensor", shape, variant="accum=fast")
        configs = candidates_of(backend, problem, provider)
        assert any(config.promote_every for config in configs), shape
        assert shape != PREFILL or not configs[0].promote_every


def test_geforce_blackwell_has_configs_of_its_own():
    own = choose("sm_120", "matmul-fp16", PREFILL)[1][0]
    assert own.addressing == "host_descriptors"
    assert own not in choose("sm_100", "matmul-fp16", PREFILL)[1]


@pytest.mark.parametrize("workload", ["matmul-fp16", "int8"])
def test_mi300x_defaults_fill_most_of_its_cores(workload):
    for shape in HEADLINE:
        problem, (default, *_) = choose("gfx942", workload, (shape.m, shape.n, shape.k))
        assert tile_count(problem, default) * default.split_k >= 0.8 * 304, shape
        assert (default.num_stages, default.chiplets) == (2, 8)


def test_mi300x_tries_a_grid_larger_than_its_cores_where_tiles_are_few():
    problem, configs = choose("gfx942", "int8", (128, 8192, 8192))
    assert any(one.split_k > 1 and tile_count(problem, one) * one.split_k > 304 for one in configs)


@pytest.mark.parametrize(
    ("chip", "cores", "dies"), [("gfx942", 228, 6), ("gfx942", 38, 1), ("gfx950", 256, 8)]
)
def test_tile_order_follows_the_number_of_dies(chip, cores, dies):
    _, configs = choose(replace(CHIPS[chip], cores=cores), "int8", PREFILL)
    assert {config.chiplets for config in configs} == {dies}


def test_each_chip_gets_its_own_fp8():
    flavours = {chip: choose(chip, "fp8-row", PREFILL)[0].a_dtype for chip in ("gfx942", "gfx950")}
    assert flavours == {"gfx942": "float8_e4m3fnuz", "gfx950": "float8_e4m3fn"}
    with pytest.raises(Unsupported, match="multiplies float8_e4m3fnuz"):
        backend_for(CHIPS["gfx942"]).candidates(choose("sm_90", "fp8-row", PREFILL)[0])


def test_intel_uses_block_loads_and_keeps_large_registers_within_32_warps():
    addressing = "block_pointers" if has_block_pointers() else "device_descriptors"
    for chip, shape in itertools.product(["xe-hpc", "xe2"], HEADLINE):
        for config in choose(chip, "matmul-bf16", (shape.m, shape.n, shape.k))[1]:
            assert config.addressing == addressing
            assert options(config)["grf_mode"] == "128" or config.num_warps <= 32


@pytest.mark.parametrize("device", UNKNOWN, ids=lambda device: device.arch)
def test_an_unknown_chip_gets_small_pointer_tiles_and_a_notice(device):
    for config in choose(device, "matmul-fp16", PREFILL)[1]:
        assert (config.addressing, config.compiler_options) == ("pointers", ())
        assert config.block_m * config.block_n <= 64 * 128
    assert device.arch in unknown_chip_notice(device)
    assert not any(map(unknown_chip_notice, CHIPS.values()))


def test_a_gpu_that_is_too_old_is_refused():
    with pytest.raises(Unsupported, match="sm_80 or later"):
        choose(replace(CHIPS["sm_80"], arch="sm_75"), "matmul-fp16", PREFILL)


@pytest.mark.parametrize(
    ("chip", "changes"),
    [
        ("sm_80", {}),
        ("sm_90", {"dependent_launch": True}),
        (
            "gfx942",
            {
                "num_stages": 2,
                "chiplets": 8,
                "drains_stores": True,
                "compiler_options": (("matrix_instr_nonkdim", 16),),
            },
        ),
        ("xe2", {"num_stages": 3, "num_warps": 16, "compiler_options": (("grf_mode", "256"),)}),
    ],
)
def test_a_plain_config_is_adapted(chip, changes):
    plain, (problem, _) = KernelConfig(64, 128, 64, 4, 4), choose(chip, "matmul-fp16", PREFILL)
    assert backend_for(CHIPS[chip]).adapt(problem, plain) == replace(plain, **changes)
