"""What must hold of every config, on seeded random problems. Nothing is compiled or run."""

import math
import random
from dataclasses import replace

import pytest

from crossgemm.backends.chips import CHIPS
from crossgemm.backends.configs import fused
from crossgemm.backends.configs.tiling import tile_count, vectorises, with_columns
from crossgemm.backends.nvidia.hopper import for_few_tokens
from crossgemm.backends.registry import backend_for
from crossgemm.errors import Unsupported
from crossgemm.ops.selection import candidates_of
from crossgemm.specs import LAYOUTS, Case, KernelConfig, Problem
from crossgemm.suite.workloads.registry import WORKLOADS

TOKENS = (1, 2, 8, 9, 16, 17, 32, 33, 64, 65, 96, 112, 128, 129, 200, 256, 777, 4096)
EVERY_WORKLOAD = tuple(WORKLOADS.values())
every_chip = pytest.mark.parametrize("chip", CHIPS)


def random_size(rng):
    """Mostly round, since the fast paths need that."""
    grain = rng.choice([1, 8, 16, 64, 128, 256, 256, 256])
    return grain * max(1, round(2 ** rng.uniform(5, 15) / grain))


def random_problems(backend, count, workloads=EVERY_WORKLOAD):
    rng = random.Random(backend.device.arch)
    while count:
        workload = rng.choice(workloads)
        variant = rng.choice(workload.variants + workload.other_variants)
        view = rng.choice([""] * 9 + ["view=sliced", "view=offset", "view=strided"])
        case = Case(
            workload.name,
            rng.choice([*TOKENS, *(random_size(rng) for _ in range(6))]),
            random_size(rng),
            0 if workload.family == "activation" else random_size(rng),
            f"{variant} {view}".strip(),
            batch=rng.choice([1] * 9 + [3]),
            layout=rng.choice(["kk"] * 12 + [*LAYOUTS]),
            experts=rng.choice([1, 8, 60, 256, 1024]) if workload.family == "moe" else 0,
        )
        try:
            problem = workload.problem(case, backend)
        except Unsupported:
            continue
        count -= 1
        yield case, problem


def check_candidates(backend, provider, count):
    """Returns the configs that it checked."""
    checked = []
    for case, problem in random_problems(backend, count):
        try:
            configs = candidates_of(backend, problem, provider)
        except Unsupported:
            assert provider == "native" or problem.scaling == "mx" or not problem.k, case.label
            continue
        assert configs, case.label
        workload = WORKLOADS[case.workload]
        operands, out = workload.templates(case, backend)
        for config in configs:
            where = f"{case.label}, with {config.label}"
            assert config.provider == provider and fits(backend, problem, config), where
            try:
                launch = workload.launch(operands, out, problem, config, backend.device.cores)
            except Exception as error:
                error.add_note(where)
                raise
            assert provider == "native" or launch.launcher.programs > 0, where
        checked += configs
    return checked


def fits(backend, problem, config):
    if config.provider == "triton":
        plain = fused.plain_equivalent(problem)
        return config.suits(problem) and (not problem.k or backend.fits(plain, config))
    # This kernel lays out its own shared memory, of which the stages are all but a little.
    line_bits = config.block_m * 8 * problem.operand_bytes + config.block_n * problem.weight_bits
    ring_bytes = config.num_stages * line_bits * config.block_k // 8
    return config.num_stages >= 2 and ring_bytes < backend.device.shared_bytes


@every_chip
def test_the_launcher_accepts_every_portable_candidate(chip):
    count = 500 if chip == "sm_90" else 100
    configs = check_candidates(backend_for(CHIPS[chip]), "triton", count)
    assert len(configs) > count
    if chip == "sm_90":
        for field in ("second_n", "prefetch_bytes", "tokens_by_pointers"):
            assert any(getattr(one, field) for one in configs), field


def test_the_launcher_accepts_every_native_candidate():
    configs = check_candidates(backend_for(CHIPS["sm_90"]), "native", 200)
    for field in ("weight_as_a", "cluster_m", "cluster_n", "schedule", "mma_parts"):
        assert len({getattr(one, field) for one in configs}) > 1, field


def test_hoppers_portable_tiles_fill_the_chip():
    rng, backend = random.Random(0), backend_for(CHIPS["sm_90"])
    for _ in range(100):
        m, n = rng.randint(256, 4096), 64 * rng.randint(24, 128)
        problem = Problem(m, n, 8192, *["float16"] * 3)
        config = backend.candidates(problem)[0]
        waves = tile_count(problem, config) * config.split_k / backend.device.cores
        assert config.schedule == "stream_k" or waves > 0.65 * math.ceil(waves), problem


@pytest.mark.parametrize("chip", ["sm_80", "sm_90", "gfx942", "gfx950"])
def test_stream_k_is_tried_only_where_a_wave_is_wasted(chip):
    backend = backend_for(CHIPS[chip])

    def streams(m, n, k):
        configs = backend.candidates(Problem(m, n, k, *["bfloat16"] * 3))
        return any(one.schedule == "stream_k" for one in configs)

    assert any(streams(m, 4096, 16384) for m in range(1024, 8192, 256))
    assert not any(streams(m, 4096, 256) for m in range(1024, 8192, 256))


def test_stream_k_never_has_launch_control(monkeypatch):
    monkeypatch.setattr("crossgemm.backends.nvidia.blackwell.has_launch_control", lambda: True)
    backend = backend_for(CHIPS["sm_100"])
    problems = (Problem(m, 4096, 16384, *["bfloat16"] * 3) for m in range(1024, 8192, 256))
    configs = (one for problem in problems for one in backend.candidates(problem))
    assert {one.compiler_options for one in configs if one.schedule == "stream_k"} == {()}


@pytest.mark.parametrize("width", [16, 64, 256])
def test_a_power_of_two_needs_no_second_accumulator(width):
    uneven = KernelConfig(128, 192, 64, second_n=64)
    assert with_columns(uneven, width) == KernelConfig(128, width, 64)


@every_chip
def test_few_tokens_change_only_how_operands_arrive(chip):
    backend, changes = backend_for(CHIPS[chip]), set()
    tile = KernelConfig(64, 64, 512, 4, 4, "host_descriptors", weight_as_a=True)
    gemms = [one for one in WORKLOADS.values() if one.family == "gemm"]
    for case, problem in random_problems(backend, 100, gemms):
        new = for_few_tokens(problem, tile, backend.device)
        assert replace(new, tokens_by_pointers=False, prefetch_bytes=0) == tile, case.label
        if new.tokens_by_pointers:
            changes.add("pointers")
            assert problem.m < 64 and vectorises(problem), case.label
        if new.prefetch_bytes:
            changes.add("prefetch")
            assert problem.m <= 128 and problem.can_prefetch, case.label
    assert changes == {"pointers", "prefetch"}


@every_chip
def test_any_tile_is_adapted_to_suit_a_fused_problem(chip):
    backend, rng, widened = backend_for(CHIPS[chip]), random.Random(0), 0
    workloads = [one for one in WORKLOADS.values() if one.family in ("swiglu", "moe")]
    for case, problem in random_problems(backend, 60, workloads):
        tile = KernelConfig(*rng.choices([16, 32, 64, 128, 256], k=3), prefetch_bytes=512)
        new = fused.adapt(problem, tile, backend.device)
        where = f"{case.label}, with {tile.label}"
        assert new.suits(problem) and fused.adapt(problem, new, backend.device) == new, where
        assert not (problem.experts and new.prefetch_bytes), where
        assert (new.block_n == tile.block_n) == tile.suits(problem), where
        widened += new.block_n != tile.block_n
    assert widened
