"""Every workload's default configs, compiled for every target and held against the table."""

import re
from dataclasses import replace
from itertools import product

import pytest

from crossgemm.backends.chips import CHIPS, COMPILE_TARGETS
from crossgemm.backends.registry import backend_for
from crossgemm.backends.triton_features import has_launch_control
from crossgemm.specs import Case, KernelConfig
from crossgemm.suite.compiling.cross_compile import new_compiler
from crossgemm.suite.compiling.request import DEFAULT_SHAPES, CompileRequest, Job
from crossgemm.suite.run.progress import Progress
from crossgemm.suite.workloads.registry import WORKLOADS
from tests.compiling.expected import (
    EXPECTED,
    MUST_NOT_SPILL,
    OF_NATIVE_KERNELS,
    operand_kind,
    outcome,
)

pytestmark = pytest.mark.triton

DECODE, PREFILL = DEFAULT_SHAPES
FP16 = Case("matmul-fp16", PREFILL.m, PREFILL.n, PREFILL.k)
FP8 = Case("fp8-row", PREFILL.m, PREFILL.n, PREFILL.k, "accum=fast")


@pytest.fixture(scope="module")
def compiler():
    """A worker by target. Triton 3.6 keeps its first FP8 conversions, which change at sm_90."""
    arguments = CompileRequest(), Progress()
    with new_compiler(*arguments) as older, new_compiler(*arguments) as newer:
        yield lambda target: (older if target in ("sm_80", "sm_89") else newer).service()


@pytest.fixture(scope="module")
def jobs(compiler):
    """Every workload and variant. To save time, those of one kind take the two shapes in turn.

    A native kernel gets both, since the two get quite different code.
    """
    planned = compiler("sm_90").plan()
    kinds = {job.case.workload: kind_of(job.case) for job in planned}

    def is_wanted(case):
        peers = [name for name, kind in kinds.items() if kind == kinds[case.workload]]
        return len(peers) == 1 or case.m == (PREFILL, DECODE)[peers.index(case.workload) % 2].m

    return [job for job in planned if job.provider == "native" or is_wanted(job.case)]


def kind_of(case):
    return operand_kind(WORKLOADS[case.workload].problem(case, backend_for(CHIPS["sm_100"])))


def compile_one(compiler, job):
    if job.refusal:
        return job.row("unsupported", job.refusal)
    (row,) = compiler(job.target).compile(job)
    return row


def candidates(target, case):
    backend = backend_for(CHIPS[target])
    return backend.candidates(WORKLOADS[case.workload].problem(case, backend))


@pytest.mark.parametrize("workload", WORKLOADS)
@pytest.mark.parametrize("target", [one for one in COMPILE_TARGETS if one != "sm_103"])
def test_defaults(compiler, jobs, target, workload):
    own = [job for job in jobs if (job.target, job.case.workload) == (target, workload)]
    assert {job.case.variant for job in own} == set(WORKLOADS[workload].variants)
    for job in own:
        kind, row = kind_of(job.case), compile_one(compiler, job)
        where = f"{row.provider} on {row.case.label}, with {row.config}"
        assert kind in EXPECTED, f"add {kind!r} to tests/compiling/expected.py for {workload}"
        table = OF_NATIVE_KERNELS if job.provider == "native" else EXPECTED
        assert outcome(row) == table[kind][target], where
        if code := row.code:
            assert code.shared_bytes <= CHIPS[target].shared_bytes, where
            assert code.spills == 0 or target not in MUST_NOT_SPILL, where
            assert code.tma == (job.config.addressing == "host_descriptors"), where
            assert code.warp_specialized == job.config.warp_specialize or job.provider == "native"
            assert code.buffer_loads == target.startswith("gfx"), where


def test_blackwell_fp8_is_specialised_in_tensor_memory(compiler):
    code = compile_one(compiler, Job("sm_100", FP8, "triton", candidates("sm_100", FP8)[0])).code
    assert code.warp_specialized and code.tma and code.opcode.endswith("kind::f8f6f4")
    assert code.blocks_per_core == 1


@pytest.mark.parametrize("shape", DEFAULT_SHAPES, ids=["decode", "prefill"])
@pytest.mark.parametrize(
    ("workload", "target", "instruction"),
    [
        *(("nvfp4", target, "kind::mxf4nvf4") for target in ("sm_100", "sm_103", "sm_120")),
        *(("mxfp4", target, "kind::mxf4") for target in ("sm_100", "sm_103", "sm_120")),
        ("mxfp4", "gfx950", "v_mfma_scale_f32_16x16x128_f8f6f4"),
    ],
)
def test_fp4_takes_its_own_instruction(compiler, workload, target, instruction, shape):
    case = Case(workload, shape.m, shape.n, shape.k)
    code = compile_one(compiler, Job(target, case, "triton", candidates(target, case)[0])).code
    assert instruction in code.opcode and code.spills == 0


def test_block_scales_reach_tensor_memory_by_tma(tmp_path):
    with new_compiler(CompileRequest(dump=tmp_path), Progress()) as worker:
        for target, workload, shape in product(
            ("sm_100", "sm_103"), ("mxfp8", "mxfp4", "nvfp4"), DEFAULT_SHAPES
        ):
            case = Case(workload, shape.m, shape.n, shape.k)
            job = Job(target, case, "triton", candidates(target, case)[0])
            (row,) = worker.service().compile(job)
            assert row.status == "ok" and row.code.spills == 0, job
            assert re.match(r"tcgen05.*block_scale", row.code.opcode), job
            (path,) = tmp_path.rglob("*.ptx")
            ptx = path.read_text()
            path.unlink()
            # Only the scales' descriptors have five dimensions. Few tokens' scales have none.
            assert "cp.async.bulk.tensor.5d" in ptx and "tcgen05.cp" in ptx, job
            assert shape == DECODE or not re.search(r"cp\.async\.c[ag]|ld\.global\.b8", ptx), job


def test_geforce_blackwell_multiplies_fp8_at_its_full_rate(compiler):
    for case in (FP8, replace(FP8, workload="fp8-block", variant="")):
        row = compile_one(compiler, Job("sm_120", case, "triton", candidates("sm_120", case)[0]))
        assert "block_scale" in row.code.opcode


@pytest.mark.parametrize(
    ("target", "case"),
    [("gfx942", Case("int8-scaled", 4096, 4104, 4096)), ("gfx950", FP8)],
    ids=["a ragged store", "row scales"],
)
def test_instinct_leaves_registers_for_the_epilogue(compiler, target, case):
    row = compile_one(compiler, Job(target, case, "triton", candidates(target, case)[0]))
    assert row.code.spills == 0


def test_launch_control_takes_effect_and_hopper_refuses_it(compiler):
    if not has_launch_control():
        pytest.skip("this Triton has no Cluster Launch Control")
    (config,) = [one for one in candidates("sm_100", FP8) if one.compiler_options]
    blackwell, hopper = (
        compile_one(compiler, Job(target, FP8, "triton", config)) for target in ("sm_100", "sm_90")
    )
    assert blackwell.status == "ok" and blackwell.code.launch_control
    assert hopper.status == "failed" and "SM100" in hopper.reason


def test_a_kernel_that_compiles_but_cannot_launch_fails(compiler):
    row = compile_one(compiler, Job("sm_89", FP16, "triton", KernelConfig(64, 64, 128, 4, 5)))
    assert (row.status, row.code.blocks_per_core) == ("failed", 0)
    assert row.reason == "needs 131072 bytes of shared memory, and sm_89 allows 101376"


@pytest.mark.parametrize(
    ("target", "option"), [("gfx942", ("waves_per_eu", 8)), ("sm_80", ("maxnreg", 32))]
)
def test_spills_are_seen(compiler, target, option):
    starved = KernelConfig(128, 64, 32, 4, 2, compiler_options=(option,))
    code = compile_one(compiler, Job(target, FP16, "triton", starved)).code
    assert code.spills > 0
    assert code.registers <= 64


@pytest.mark.parametrize("shape", [(854, 2880, 2048), (305, 512, 7168)])
def test_hoppers_int32_stores_fit_beside_the_stages(compiler, shape):
    case = Case("int8", *shape)
    for config in candidates("sm_90", case)[:2]:
        row = compile_one(compiler, Job("sm_90", case, "triton", config=config))
        assert (row.status, row.reason) == ("ok", ""), config.label
