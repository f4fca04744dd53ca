"""Every addressing mode, schedule and tile order computes the same product."""

import itertools
from dataclasses import replace
from functools import partial

import pytest

from crossgemm.backends.triton_features import has_block_pointers
from crossgemm.specs import Case, KernelConfig
from crossgemm.suite.bench import Bench
from crossgemm.suite.gate import Contender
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
    "weight-as-a": (
        {"block_m": 16, "weight_as_a": True, "schedule": "split_k", "split_k": 2},
        Case("int8-scaled", 19, 80, 144),
    ),
}


def check(backend, case, config):
    workload = WORKLOADS[case.workload]
    bind = partial(workload.launch, problem=workload.problem(case, backend), config=config, cores=3)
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


def test_more_splits_than_steps(backend):
    config = replace(BASE, schedule="split_k", split_k=4)
    assert check(backend, Case("int8", 20, 20, 70), config) == 0


@pytest.mark.parametrize(
    "case", [Case("matmul-fp16", 64, 64, 511), Case("matmul-fp16", 64, 64, 64, "view=offset")]
)
def test_descriptors_refuse_unaligned_operands(backend, case):
    with pytest.raises(ValueError, match="16 bytes"):
        check(backend, case, replace(BASE, addressing="host_descriptors"))
