"""tune export --format vllm, on a simulated chip and a stand-in for vLLM."""

import json
import re
import shlex
import sys
from types import SimpleNamespace

import pytest
from typer.testing import CliRunner

from crossgemm.cli.tune import command
from crossgemm.errors import InputError
from crossgemm.suite.plugins import providers as plugins
from crossgemm.suite.run.loop import Outcome
from crossgemm.suite.run.plan import make_plan
from crossgemm.suite.services.boot import vllm_surveyor
from crossgemm.suite.services.device import DeviceService
from crossgemm.suite.shapes.select import model_and_tokens
from crossgemm.suite.tuning.vllm import export
from crossgemm.suite.tuning.vllm.plan import candidates, slots_of
from tests.commands import ROOT
from tests.suite.simulated import Simulated
from tests.tuned import fake_vllm

MODEL = """
name: tiny
layers:
  - {name: o, k: 256, n: 48}
  - {name: router, k: 256, n: 8}
  - {name: experts_gate_up, k: 256, n: 128, split: n, experts: 8, top_k: 2}
  - {name: experts_down, k: 64, n: 256, split: k, experts: 8, top_k: 2}
"""
DENSE_FILE = "N=48,K=256,device_name=Chip,dtype=fp8_w8a8,block_shape=[128,128].json"
OFFERED = [
    {"BLOCK_SIZE_M": 16, "BLOCK_SIZE_N": n, "BLOCK_SIZE_K": 128, "GROUP_SIZE_M": 1}
    for n in (16, 32, 128)
]
# By BLOCK_SIZE_N: of the first GEMM and of the down GEMM. The best for both is best for neither.
COSTS_US = {16: (10, 40), 32: (15, 15), 128: (40, 10), 64: (30, 30)}


def tune(*arguments):
    return CliRunner().invoke(command, list(map(str, arguments)), catch_exceptions=False)


@pytest.fixture
def rig(monkeypatch, tmp_path):
    """Does in this process what the workers would."""
    chip, costs_us = Simulated(monkeypatch), dict(COSTS_US)
    fake_vllm.install(
        monkeypatch, lambda config, n: chip.spend("", costs_us[config["BLOCK_SIZE_N"]][n == 256])
    )

    def run_suite(request, folder, progress):
        monkeypatch.setattr(plugins, "_registered", {})
        device = DeviceService(lambda suspect: None, request.settings)
        plan = make_plan(request, request.select_shapes(), device)
        done = [device.measure(*one[:2], request.settings, {}) for one in plan.cases]
        return Outcome([SimpleNamespace(header=plan.header, measurements=done)], 0)

    def ask_vllm(slots, top_k, progress):
        return vllm_surveyor(print).survey(slots, top_k)

    for module in ("backends.registry", "suite.services.device"):
        monkeypatch.setattr(f"crossgemm.{module}.live_backend", lambda: chip)
    monkeypatch.setattr("gc.collect", int)
    monkeypatch.setattr("gc.freeze", int)
    monkeypatch.setattr(chip, "free_bytes", lambda: 2**33)
    monkeypatch.setattr(chip, "software", dict)
    monkeypatch.setattr(export, "run_suite", run_suite)
    monkeypatch.setattr(export, "ask_vllm", ask_vllm)
    monkeypatch.setattr(export, "candidates", lambda *_: OFFERED)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "tiny.yaml").write_text(MODEL)
    yield costs_us
    for name in ("tuning.vllm.kernels", "services.vllm_surveyor"):  # they hold this stand-in
        sys.modules.pop(f"crossgemm.suite.{name}", None)


def files(folder):
    return {path.name: json.loads(path.read_text()) for path in folder.iterdir()}


def test_the_manuals_example_writes_what_is_best_for_a_whole_layer(rig, tmp_path):
    manual = (ROOT / "docs/tuning.md").read_text()
    (example,) = re.findall(
        r"^crossgemm tune (export --format vllm .*) --workload", manual, re.MULTILINE
    )
    arguments = [*shlex.split(example), "--model", "tiny.yaml", "--tokens", "1,9"]
    result = tune(*arguments)
    assert result.exit_code == 0, result.output
    both = {"1": OFFERED[1], "9": OFFERED[1]}
    assert files(tmp_path / "configs") == {
        "E=8,N=32,None.json": both,
        "E=8,N=32,fp8_w8a8.json": both,
        DENSE_FILE: {"1": OFFERED[0], "9": OFFERED[0]},
    }
    assert len(re.findall(r"60\.00 +30\.00 +2\.00×", result.stdout)) == 4
    # The stand-in's own dense config spans two scales in a step, and the gate says so.
    assert len(re.findall(r"rejected +10\.00", result.stdout)) == 2
    assert re.search(r"fp8-block 9x48x256: BLOCK_SIZE_K=256 .*: incorrect", result.stdout)
    with pytest.raises(InputError, match="already exists"):
        tune(*arguments)


def test_vllms_own_choice_stays_where_it_is_fastest(rig, tmp_path):
    rig[64] = 14, 14
    options = "--model", "tiny.yaml", "--tokens", "3", "--ep", "2", "--workload", "moe-bf16"
    assert tune("export", "--format", "vllm", "out", *options).exit_code == 0
    assert files(tmp_path / "out") == {"E=4,N=64,None.json": {"3": fake_vllm.MOE_DEFAULT}}


def test_no_file_is_written_without_a_config_that_passed(rig, tmp_path, monkeypatch):
    monkeypatch.setattr(export, "candidates", lambda *_: [OFFERED[0] | {"BLOCK_SIZE_K": 256}])
    options = "--model", "tiny.yaml", "--tokens", "2", "--workload", "fp8-block"
    result = tune("export", "--format", "vllm", "out", *options)
    assert (result.exit_code, files(tmp_path / "out")) == (1, {})
    assert "(not written)" in result.stdout


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--format vllm --model llama3-8b", "not here: pip install vllm"),
        ("--format vllm", "needs --model"),
        ("--format sglang", "choose from records, vllm"),
        ("--format vllm --model llama3-8b --workload moe-fp8", "no layers for moe-fp8"),
        ("--format vllm --model llama3-8b --workload int8", "not 'int8'"),
        ("--format vllm --model llama3-8b --all", "--all applies to --format records"),
        ("--tp 2", "--tp applies to --format vllm"),
    ],
)
def test_bad_usage_is_named(tmp_path, monkeypatch, options, message):
    monkeypatch.setattr("crossgemm.suite.rivals.catalogue.Home.find", lambda home: None)
    with pytest.raises(InputError, match=message):
        tune("export", tmp_path / "out", *options.split())
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("shared_bytes", [64 << 10, 227 << 10])
def test_every_layer_of_a_real_model_has_candidates(shared_bytes):
    model, tokens = model_and_tokens("deepseek-v3", export.DEFAULT_TOKENS)
    slots = slots_of(model, tokens, 8, 1, ())
    routed = {(one.gemms[1].experts, one.gemms[1].k) for one in slots if len(one.gemms) == 2}
    assert routed == {(256, 256)}  # the E and N of vLLM's own file for it
    for slot in slots:
        offered = candidates(slot, shared_bytes)
        assert 4 <= len(offered) <= 80
        if "fp8" in slot.gemms[0].workload:
            assert {one["BLOCK_SIZE_K"] for one in offered} == {128}
