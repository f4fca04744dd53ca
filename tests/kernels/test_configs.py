"""Every addressing mode, schedule and tile order computes the same product."""

import itertools
import random
from dataclasses import replace
from functools import partial

import pytest

from crossgemm.backends.triton_features import has_block_pointers, interprets_dot_scaled
from crossgemm.specs import Case, KernelConfig
from crossgemm.suite.gate.bench import Bench
from crossgemm.suite.gate.contender import Contender
from crossgemm.suite.workloads.base import Implementation
from crossgemm.suite.workloads.registry import WORKLOADS

pytestmark = pytest.mark.triton

BASE = KernelConfig(64, 64, 64, group=2)
ADDRESSING = ["pointers", "block_pointers", "host_descriptors", "device_descriptors"]
# Each addressing mode meets each of these, on the case beside it.
SCHEDULES = {
    "tiled": ({"tile_order": "column"}, Case("matmul-fp16", 136, 72, 80, layout="mn")),
    "persistent": (
        {"schedule": "persistent", "store_slices": 2, "chiplets": 3},
        Case("int8-scaled", 70, 80, 80, batch=2),
    ),
    "split-k": (
        {"schedule": "split_k", "split_k": 3, "store_slices": 4},
        Case("int8", 40, 80, 144),
    ),
    "stream-k": ({"schedule": "stream_k", "group": 1}, Case("int8-scaled", 70, 80, 208)),
    "weight-as-a": (
        {"block_m": 16, "weight_as_a": True, "schedule": "split_k", "split_k": 2},
        Case("int8-scaled", 19, 80, 144),
    ),
}


def check(backend, case, config, cores=3):
    workload = WORKLOADS[case.workload]
    problem = workload.problem(case, backend)
    bind = partial(workload.launch, problem=problem, config=config, cores=cores)
    implementation = Implementation(config.label, bind, writes_out=True)
    contender = Contender(implementation, Bench(workload, case, backend, copies=1), "none")
    contender.record(None)  # a second call on the same launch, which reuses split-K's counters
    return contender.bound_used


@pytest.mark.parametrize(("addressing", "schedule"), list(itertools.product(ADDRESSING, SCHEDULES)))
def test_addressing_and_schedule(backend, addressing, schedule):
    if addressing == "block_pointers" and not has_block_pointers():
        pytest.skip("this Triton has no block pointers")
    changes, case = SCHEDULES[schedule]
    assert check(backend, case, replace(BASE, addressing=addressing, **changes)) <= 1


@pytest.mark.parametrize("seed", range(12))
def test_stream_k_adds_every_step_once(backend, seed):
    rng = random.Random(seed)
    m, n, k = rng.randint(1, 80), rng.randint(1, 80), rng.choice([20, 40, 100, 170])
    order = {"tile_order": rng.choice(["row", "column"]), "group": rng.randint(1, 3)}
    config = KernelConfig(16, 32, 32, schedule="stream_k", **order)
    assert check(backend, Case("int8", m, n, k), config, cores=rng.randint(1, 8)) == 0


def test_more_splits_than_steps(backend):
    config = replace(BASE, schedule="split_k", split_k=4)
    assert check(backend, Case("int8", 20, 20, 70), config) == 0


@pytest.mark.parametrize(
    "case", [Case("matmul-fp16", 64, 64, 511), Case("matmul-fp16", 64, 64, 64, "view=offset")]
)
def test_descriptors_refuse_unaligned_operands(backend, case):
    with pytest.raises(ValueError, match="16 bytes"):
        check(backend, case, replace(BASE, addressing="host_descriptors"))


TMA = replace(BASE, addressing="host_descriptors")
UNEVEN = replace(TMA, block_n=96, second_n=32)
PAIR = replace(TMA, block_n=256, block_k=128, second_n=128, schedule="persistent")
FEW = replace(TMA, block_m=16, weight_as_a=True)
SPLIT = {"schedule": "split_k", "split_k": 2}
GATHERED = "act=silu interleave=64 rows=gathered routing=skewed"
TILES = {
    "uneven, stepping back": (UNEVEN, Case("int8-scaled", 70, 208, 80)),
    "uneven, past the edge": (replace(UNEVEN, addressing="pointers"), Case("int8", 70, 203, 80)),
    "uneven and split": (replace(UNEVEN, **SPLIT), Case("int8-scaled", 70, 208, 144)),
    "uneven and streamed": (replace(UNEVEN, schedule="stream_k"), Case("int8", 70, 208, 144)),
    "uneven and gated": (UNEVEN, Case("swiglu-bf16", 70, 208, 80, "interleave=8")),
    "stepping back by scale blocks": (PAIR, Case("fp8-block", 70, 384, 144)),
    "stepping part of the way back": (PAIR, Case("fp8-block", 70, 272, 144)),
    "stepping back by pairs": (
        replace(TMA, block_n=256),
        Case("swiglu-bf16", 70, 384, 80, "interleave=64"),
    ),
    "gate and up apart": (PAIR, Case("swiglu-fp8", 70, 400, 144)),
    "stepping back while splitting": (replace(FEW, **SPLIT), Case("matmul-fp16", 19, 80, 144)),
    "tokens by pointers": (replace(FEW, tokens_by_pointers=True), Case("w8a16", 5, 80, 144)),
    "experts, looping": (replace(UNEVEN, schedule="persistent"), Case("moe-bf16", 150, 208, 80)),
    "experts, splitting": (
        replace(FEW, block_n=128, **SPLIT),
        Case("moe-bf16", 40, 144, 144, GATHERED, experts=3),
    ),
}


def test_mx_by_the_scaled_instruction(backend):
    if backend.interpreted and not interprets_dot_scaled():
        pytest.skip("Triton's interpreter runs tl.dot_scaled from version 3.9 on")
    config = replace(BASE, scaled_mma=True, wait_each_step=True)
    assert check(backend, Case("mxfp8", 70, 80, 160), config) <= 1


@pytest.mark.parametrize("tile", TILES)
def test_tiles(backend, tile):
    config, case = TILES[tile]
    assert check(backend, case, config) <= 1


@pytest.mark.parametrize(
    ("config", "case"),
    [
        (TMA, Case("swiglu-bf16", 16, 256, 64, "interleave=64")),
        (
            replace(UNEVEN, block_n=192, second_n=64),
            Case("swiglu-bf16", 16, 256, 64, "interleave=64"),
        ),
        (replace(PAIR, block_n=512, second_n=0), Case("swiglu-fp8", 16, 512, 128)),
        (replace(PAIR, block_n=192, second_n=64), Case("fp8-block", 16, 512, 128)),
    ],
)
def test_a_tile_that_would_cut_a_block_is_refused(backend, config, case):
    with pytest.raises(ValueError, match="do not suit"):
        check(backend, case, config)
