"""--backend, doctor and the MI300X preset."""

from dataclasses import replace

import pytest

from crossgemm.backends.chips import CHIPS, find_chip
from crossgemm.backends.registry import backend_for
from crossgemm.errors import InputError
from crossgemm.results.reader import read_run
from crossgemm.results.schema import Ceilings
from crossgemm.specs import Case
from crossgemm.suite.run import mi300x_int8
from crossgemm.suite.settings import Settings
from crossgemm.suite.workloads.registry import WORKLOADS
from tests.commands import crossgemm, crossgemm_here
from tests.results.synthetic import run, trio


@pytest.mark.triton
def test_the_interpreter_runs_another_backends_configs(tmp_path):
    done = crossgemm(
        *("run", "--backend", "rocm", "--workload", "fp8-row", "--variant", "accum=fast"),
        *("--shape", "16x64x256", "--provider", "triton", "--out", tmp_path),
    )
    assert done.returncode == 0, done.stderr
    saved = read_run(tmp_path / "run.jsonl")
    assert saved.header.evidence == "interpreted"
    assert saved.header.device.name == "Triton interpreter, as AMD MI300X"
    assert "--backend rocm" in saved.header.command
    ((row,),) = (one.rows for one in saved.measurements)
    assert (row.status, row.operand_dtype, row.samples_us) == ("ok", "float8_e4m3fnuz", [])
    assert (row.config["chiplets"], row.config["compiler_options"]["kpack"]) == (8, 2)


def test_doctor_says_what_will_not_run_and_why():
    done = crossgemm("doctor", "--backend", "sm_80")
    assert done.returncode == 0, done.stdout + done.stderr
    lines = [" ".join(line.split()) for line in done.stdout.splitlines()]
    assert "- The interpreter was asked to run the configs of sm_80." in lines
    assert any(line.startswith("int8 triton ok") for line in lines)
    assert "fp8-row accum=fast triton unsupported FP8 needs sm_89 or later" in "\n".join(lines)


def test_unknown_names_are_refused():
    with pytest.raises(InputError, match="unknown backend 'metal'; choose from cuda, rocm, xpu"):
        find_chip("metal")
    assert "the only one is mi300x-int8" in crossgemm_here("preset", "mi300").stderr


def test_the_preset_needs_a_gpu(backend, tmp_path):
    if not backend.interpreted:
        pytest.skip("a GPU is in use")
    done = crossgemm_here("preset", "mi300x-int8", cwd=tmp_path)
    assert (done.returncode, list(tmp_path.iterdir())) == (2, [])
    assert "a GPU is required" in done.stderr


def test_the_presets_padding_takes_every_stride_off_512_bytes():
    backend = backend_for(CHIPS["gfx942"])
    for part, request in mi300x_int8.requests(Settings()).items():
        assert request.shapes == ("128x8192x8192", "256x16384x16384")
        assert request.workloads == ("matmul-fp16", "int8")
        for shape, name in mi300x_int8.REPORTED:
            case = Case(name, *map(int, shape.split("x")), request.variant)
            operands, _ = WORKLOADS[name].templates(case, backend)
            on_512 = {max(one.stride()) * one.itemsize % 512 == 0 for one in operands}
            assert on_512 == {part == "plain"}
            assert WORKLOADS[name].problem(case, backend).aligned


def test_the_presets_table():
    case = Case("int8", 128, 8192, 8192)
    moved = 2 * case.k * (case.m + case.n)
    ceilings = Ceilings([(moved, moved / 25e3)], {"bfloat16": 1e6})  # memory takes 25 µs
    runs = [
        run(trio(case, triton=50.0, vendor="unsupported", torch=100.0), ceilings=ceilings),
        run(trio(replace(case, variant="pad=128"), 40.0, 80.0, 100.0), ceilings=ceilings),
    ]
    text = mi300x_int8.render(runs)
    plain, padded = (
        [word for word in line.split() if not word.startswith("±")]
        for line in text.splitlines()
        if line.startswith(case.shape)
    )
    assert plain[2:] == ["plain", "50.0", "2.000×", "4.000×", "1.59×"]
    assert padded[2:] == ["pad=128", "40.0", "2.500×", "1.250×", "4.000×", "1.250×"]
    assert "vendor says no" in text
