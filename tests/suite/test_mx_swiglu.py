"""The MXFP8 SwiGLU workloads: what their gate lets through, and every backend's configs."""

from dataclasses import replace
from functools import partial

import pytest
import torch

from crossgemm.backends.chips import CHIPS
from crossgemm.backends.registry import backend_for
from crossgemm.backends.triton_features import has_launch_control
from crossgemm.errors import Unsupported
from crossgemm.specs import Case, KernelConfig
from crossgemm.suite.gate.accuracy import Incorrect
from crossgemm.suite.workloads.base import TIMED
from crossgemm.suite.workloads.registry import WORKLOADS

FORWARD, BACKWARD = (WORKLOADS[f"mxfp8-swiglu-{name}"] for name in ("fwd", "bwd"))
both_directions = pytest.mark.parametrize("workload", [FORWARD, BACKWARD], ids=["fwd", "bwd"])


def drawn(workload, backend, m, n, variant=""):
    case = Case(workload.name, m, n, 0, variant)
    operands = workload.draw(case, backend, TIMED)
    return case, operands, workload.expect(case, backend, operands, TIMED)


def eagerly(workload, backend, case, *operands):
    return workload.eager(case, backend)[0].bind(operands, None)()


def candidates(chip, workload, m, n, variant=""):
    backend = backend_for(CHIPS[chip])
    return backend.candidates(workload.problem(Case(workload.name, m, n, 0, variant), backend))


@both_directions
@pytest.mark.parametrize("variant", FORWARD.variants + FORWARD.other_variants)
@pytest.mark.parametrize("n", [448, 460])
def test_the_rivals_formula_passes(backend, workload, variant, n):
    case, operands, expected = drawn(workload, backend, 70, n, f"{variant} data=special")
    assert expected.judge(eagerly(workload, backend, case, *operands)).bound_used < 0.5


@both_directions
def test_wrong_formulas_fail(backend, workload):
    case, (x, *grad), expected = drawn(workload, backend, 64, 256)
    formula = partial(eagerly, workload, backend, case)
    clamped = partial(eagerly, workload, backend, replace(case, variant="clamped=yes"))
    zeros, swapped, rounded_finer = 0 * x, x.roll(128, 1), x.half()
    outputs = [formula(wrong, *grad) for wrong in (zeros, swapped, rounded_finer)]
    for output in (*outputs, clamped(x, *grad)):
        with pytest.raises(Incorrect, match=r"rowwise (scale|code) \[\d+, \d+\] is"):
            expected.judge(output)


def test_the_second_axis_and_the_padding_are_judged(backend):
    case, operands, expected = drawn(FORWARD, backend, 40, 128, "axes=both scales=swizzled")
    output = eagerly(FORWARD, backend, case, *operands)
    with pytest.raises(Incorrect, match=r"tuple of 2, not \(codes, scales, codes, scales\)"):
        expected.judge(output[:2])
    output[3].view(torch.uint8)[-1] = 1
    with pytest.raises(Incorrect, match="columnwise scales have 1 nonzero byte of padding"):
        expected.judge(output)


@pytest.mark.triton
@both_directions
def test_a_persistent_loop_with_wide_offsets(backend, workload):
    case, operands, expected = drawn(workload, backend, 70, 320, "axes=both scales=swizzled")
    try:
        problem = replace(workload.problem(case, backend), wide_offsets=True)
    except Unsupported as reason:
        pytest.skip(str(reason))
    _, templates = workload.templates(case, backend)
    out = tuple(torch.empty_like(one, device=backend.torch_device) for one in templates)
    for tensor in out:
        tensor.view(torch.uint8).fill_(0xFF)
    config = KernelConfig(64, 64, 8, num_warps=16, schedule="persistent", kernel="mx_swiglu")
    expected.judge(workload.launch(operands, out, problem, config, cores=1)())


@pytest.mark.parametrize("chip", [chip for chip in CHIPS if chip not in ("sm_80", "gfx942")])
def test_tiles_hold_whole_blocks_and_few_elements_a_thread(chip):
    for variant in ("", "view=offset", *FORWARD.other_variants):
        for m, n in ((1, 2), (16, 28672), (777, 5760), (32768, 1536), (4096, 1998)):
            for one in candidates(chip, BACKWARD, m, n, variant):
                assert one.block_n % 32 == 0 and ("axes" not in variant or one.block_m % 32 == 0)
                assert one.block_m * one.block_n <= 32 * 64 * one.num_warps


@pytest.mark.parametrize(("m", "n"), [(16, 28672), (128, 4096), (4096, 28672), (32768, 1536)])
def test_hopper_has_a_choice_of_tiles_that_waste_nothing(m, n):
    configs = candidates("sm_90", FORWARD, m, n)
    assert 4 <= len(configs) <= 6
    assert all(one.dependent_launch and n // 2 % one.block_n == 0 for one in configs)
    assert {one.schedule for one in configs} == {"tiled"}
    elsewhere = candidates("sm_100", FORWARD, m, n)
    assert any(one.schedule == "persistent" for one in elsewhere) == (m > 128)


@pytest.mark.triton
@pytest.mark.parametrize("chip", ["sm_90", "sm_100", "gfx950"])
def test_launch_control_is_for_blackwell(chip):
    offered = any(one.compiler_options for one in candidates(chip, FORWARD, 4096, 4096))
    assert offered == (chip == "sm_100" and has_launch_control())
