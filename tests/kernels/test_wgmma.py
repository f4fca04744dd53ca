"""Hopper's CUDA kernel: compiled anywhere, and run on a Hopper."""

import ctypes
import random
import re
from dataclasses import replace
from functools import partial

import pytest

from crossgemm.backends.chips import CHIPS
from crossgemm.backends.nvidia import hopper_wgmma
from crossgemm.backends.nvidia.hopper_tiles import Kind, Tile, tiles_for
from crossgemm.backends.registry import backend_for
from crossgemm.errors import Unsupported
from crossgemm.kernels.sm90 import wgmma_source
from crossgemm.kernels.sm90.nvrtc import CompileError
from crossgemm.kernels.sm90.wgmma_launch import Arguments
from crossgemm.ops.selection import candidates_of, fastest_config
from crossgemm.specs import Case, variant_text
from crossgemm.suite.gate.bench import Bench
from crossgemm.suite.gate.contender import Contender
from crossgemm.suite.workloads.base import Implementation
from crossgemm.suite.workloads.registry import WORKLOADS

HOPPER = backend_for(CHIPS["sm_90"])
FORMS = [
    *(
        (name, "")
        for name, one in WORKLOADS.items()
        if one.family != "activation" and name not in ("mxfp4", "nvfp4")
    ),
    ("fp8-row", "accum=fast"),
    ("w4a16", "dtype=fp16 group=32 zeros=yes"),
    ("w4a16", "group=64 zeros=yes"),
    *((name, "dtype=fp16") for name in ("w8a16", "wfp8a16", "wmxfp4a16", "wnvfp4a16")),
    ("moe-bf16", "act=silu rows=gathered routing=skewed weights=wmxfp4a16"),
    ("moe-bf16", "act=silu rows=gathered routing=skewed weights=wnvfp4a16"),
    ("moe-fp8", "act=silu rows=gathered routing=skewed"),
]
every_form = pytest.mark.parametrize("form", FORMS, ids=lambda form: " ".join(form).strip())


def case_of(form, m, n, k):
    workload = WORKLOADS[form[0]]
    options = Case("", m, n, k, f"{workload.variants[0]} {form[1]}").options
    return Case(form[0], m, n, k, variant_text(options), experts=5 * (workload.family == "moe"))


def problem_of(case):
    return WORKLOADS[case.workload].problem(case, HOPPER)


def any_configs(problem, rng):
    """From the whole table, however ill they suit: shared or not, and with each schedule."""
    kind = Kind.of(problem, problem.is_fp8 and not problem.fast_accum)
    tiles = [Tile(*row) for row in zip(*(one.tolist() for one in tiles_for(kind)), strict=True)]
    rng.shuffle(tiles)
    found = {}
    for tile in tiles:
        if (tile.split_k - 1) * tile.k < problem.k:
            loops = tile.split_k * tile.local_splits == 1 and rng.random() < 0.5
            tile = tile if loops else tile._replace(stages=tile.lone_stages)
            form = (
                loops,
                tile.split_k > 1,
                bool(tile.local_splits > 1),
                tile.cluster_m * tile.cluster_n > 1,
            )
            found.setdefault(form, hopper_wgmma.Pick(0, kind, tile, loops))
    return [pick.config for pick in found.values()]


@every_form
def test_any_tile_of_the_table_compiles(form):
    problem = problem_of(case_of(form, 777, 2048, 4096))
    config = any_configs(problem, random.Random(str(form)))[0]
    assert "wgmma.mma_async" in wgmma_source.compile_gemm(problem, config).asm["ptx"]


@pytest.mark.triton
def test_spills_are_read_whichever_assembler_triton_has():
    problem = problem_of(case_of(FORMS[0], 777, 2048, 4096))
    config = candidates_of(HOPPER, problem, "native")[0]
    mx = problem_of(Case("mxfp8", 114, 6144, 4096))
    cramped = replace(
        candidates_of(HOPPER, mx, "native")[0],
        **{"block_m": 128, "block_n": 112, "weight_as_a": False, "num_warps": 8, "mma_parts": 1},
        **{"schedule": "split_k", "split_k": 2, "blocks_per_sm": 1, "block_k": 256},
    )
    assert HOPPER.read_assembly(wgmma_source.compile_gemm(problem, config)).spills == 0
    assert HOPPER.read_assembly(wgmma_source.compile_gemm(mx, cramped)).spills > 0


def test_only_weights_that_are_read_once_are_loaded_with_a_cache_policy():
    problem = problem_of(case_of(("w4a16", ""), 333, 4096, 4096))
    config = replace(candidates_of(HOPPER, problem, "native")[0], cluster_m=2, cluster_n=1)
    ptx = wgmma_source.compile_gemm(problem, config).asm["ptx"]
    assert set(re.findall(r"createpolicy\S*::(\w+)", ptx)) == {"evict_first"}
    assert set(re.findall(r"(\S+) cp\.async\S*cache_hint", ptx.replace(";", " "))) == {"@once"}


@pytest.mark.parametrize(
    ("workload", "k", "leaves_first"),
    [("wmxfp4a16", 2880, False), ("wmxfp4a16", 2944, True), ("int8", 2880, True)],
)
def test_weights_whose_rows_start_inside_a_burst_stay_in_the_cache(workload, k, leaves_first):
    case = case_of((workload, ""), 8, 512, k)
    problem = problem_of(case)
    config = candidates_of(HOPPER, problem, "native")[0]
    operands, out = WORKLOADS[workload].templates(case, HOPPER)
    launch = WORKLOADS[workload].launch(operands, out, problem, config, HOPPER.device.cores)
    assert launch.launcher.numbers["weights_read_once"] == leaves_first


def test_python_packs_the_arguments_as_the_kernel_reads_them(monkeypatch, tmp_path):
    problem = problem_of(case_of(FORMS[0], 8, 64, 64))
    config = candidates_of(HOPPER, problem, "native")[0]

    def compile_asserting(offsets):
        checks = []
        for name, offset in offsets.items():
            member = name.replace("_scales_", "_scales.")
            checks.append(f"static_assert(__INTADDR__(&((Arguments*)0)->{member}) == {offset});")
        folder = tmp_path / str(len(offsets))
        folder.mkdir()
        for header in source.parent.iterdir():
            (folder / header.name).write_bytes(header.read_bytes())
        (folder / source.name).write_text("\n".join([source.read_text(), *checks]))
        monkeypatch.setattr(wgmma_source, "SOURCE", folder / source.name)
        wgmma_source.compile_gemm(problem, config)

    source = wgmma_source.SOURCE
    compile_asserting({name: getattr(Arguments, name).offset for name, _ in Arguments._fields_})
    with pytest.raises(CompileError, match="static assertion"):
        compile_asserting({"m": ctypes.sizeof(Arguments)})


@pytest.mark.parametrize("workload", ["matmul-bf16", "fp8-block", "w4a16", "moe-fp8"])
def test_a_layer_compiles_few_kernels_as_its_tokens_vary(workload):
    problem = problem_of(case_of((workload, ""), 1, 6144, 4096))
    tokens = [*range(1, 300, 3), *range(300, 8193, 37), 8192]
    used = {hopper_wgmma.default_config(replace(problem, m=m), HOPPER.device) for m in tokens}
    assert 8 < len(used) <= 40


@pytest.mark.parametrize("weights", ["16bit", "wmxfp4a16"])
@pytest.mark.parametrize("rows", range(1, 9))
def test_the_default_for_a_few_routed_rows_is_predicted_near_the_best(weights, rows):
    case = replace(case_of(("moe-bf16", f"weights={weights}"), rows, 4096, 7168), experts=32)
    problem, device = problem_of(case), HOPPER.device
    shortlist = hopper_wgmma._shortlist(replace(problem, m=8), device)
    best_ns = hopper_wgmma._best(problem, device, 1)[0].predicted_ns
    assert hopper_wgmma._times_ns(problem, shortlist, device).min() <= 1.1 * best_ns


def test_without_nvrtc_the_ops_use_the_portable_kernel(monkeypatch):
    problem = problem_of(case_of(FORMS[0], 333, 4096, 4096))
    assert fastest_config(HOPPER, problem).provider == "native"
    monkeypatch.setattr(hopper_wgmma, "has_nvrtc", lambda: False)
    assert fastest_config(HOPPER, problem).provider == "triton"
    with pytest.raises(Unsupported, match="needs NVRTC"):
        candidates_of(HOPPER, problem, "native")


def test_swizzled_scales_are_left_to_the_portable_kernel():
    problem = problem_of(Case("mxfp8", 333, 4096, 4096))
    assert fastest_config(HOPPER, problem).provider == "native"
    assert fastest_config(HOPPER, replace(problem, swizzled=True)).provider == "triton"


def test_a_fast_sum_is_kept_short_where_the_library_would_split_it():
    problem = problem_of(case_of(("fp8-row", "accum=fast"), 160, 512, 16384))
    for config in candidates_of(HOPPER, problem, "native"):
        assert config.promote_every or problem.k / config.split_k <= 1024, config.label


@pytest.mark.parametrize("tokens", [1, 2, 50, 128])
def test_with_few_tokens_long_fast_sums_are_precise_ones(tokens):
    """On an H200 cuBLASLt splits this K, and unpromoted sums erred four times as much."""
    fast, precise = (
        candidates_of(HOPPER, problem_of(Case("fp8-tensor", tokens, 13312, 16384, one)), "native")
        for one in ("accum=fast", "accum=precise")
    )
    assert fast == precise
    assert {config.promote_every for config in fast} == {128}


@pytest.mark.gpu
@every_form
@pytest.mark.parametrize("shape", [(5, 528, 1040), (2333, 3024, 1040)], ids=["few", "many"])
def test_any_tile_passes_the_gate_on_ragged_edges(backend, form, shape):
    if backend.device.arch != "sm_90":
        pytest.skip("needs a Hopper GPU")
    m, n, k = shape
    case = case_of(form, m, n if WORKLOADS[form[0]].family == "gemm" else 2 * n, k)
    workload, problem = WORKLOADS[case.workload], problem_of(case)
    bench = Bench(workload, case, backend, copies=2)
    for config in any_configs(problem, random.Random(str(form))):
        cores = backend.device.cores
        bind = partial(workload.launch, problem=problem, config=config, cores=cores)
        contender = Contender(Implementation(config.label, bind, writes_out=True), bench, "none")
        contender.record(None)
        contender.recheck()
        assert contender.bound_used <= 1, config.label
