import json
import re
import shlex

import pytest

from crossgemm.errors import InputError
from crossgemm.ops.quantize import quantize
from crossgemm.results.reader import read_run
from crossgemm.results.schema import FormatCosts, Quantizing
from crossgemm.specs import ALL_FORMATS, Case
from crossgemm.suite.advice import formats, quantizing
from crossgemm.suite.measure import timer
from crossgemm.suite.measure.case import measure_case
from crossgemm.suite.plugins.provider import UserKernel, UserProvider
from crossgemm.suite.settings import Settings
from tests.commands import ROOT, crossgemm
from tests.conftest import HAS_GPU
from tests.fake_gpu import FakeGpu, invoke
from tests.results import synthetic

MODEL = """
name: tiny
layers:
  - {name: up, k: 128, n: 512, count: 4, split: n}
  - {name: down, k: 256, n: 128, count: 3, split: k}
"""
EXPERTS = "  - {name: experts_gate_up, k: 128, n: 256, count: 2, experts: 8, top_k: 2}\n"
WEIGHTS, CALLS, QUANTIZE_US = 4 * 128 * 512 + 3 * 256 * 128, 7, 2.0


@pytest.fixture
def gpu(monkeypatch):
    fake = FakeGpu(monkeypatch)
    monkeypatch.setattr(quantizing, "quantize", fake.backend.kernel(QUANTIZE_US, quantize))
    return fake


@pytest.fixture
def advise(tmp_path):
    def records(workloads, *options, model=MODEL, status=0):
        (tmp_path / "tiny.yaml").write_text(model)
        named = ["--workload", workloads] if workloads else []
        result = invoke(
            *("advise", "--model", tmp_path / "tiny.yaml", "--tokens", "1,20", *named, *options),
            *("--out", tmp_path / "run", "--format", "json"),
        )
        assert result.exit_code == status
        return {(one["workload"], one["tokens"]): one for one in json.loads(result.stdout)}

    return records


def test_the_manuals_example_gives_the_same_again_from_its_saved_run(tmp_path):
    manual = (ROOT / "docs/advise.md").read_text()
    first, again = (
        shlex.split(line, comments=True)[1:] for line in re.findall("(?m)^crossgemm .*", manual)
    )
    first += ["--workload", "matmul-bf16,int8-scaled,w4a16", "--tokens", "1"] * HAS_GPU
    made = crossgemm(*first, cwd=tmp_path)
    assert made.returncode == 0, made.stderr
    assert "attention" in made.stdout and "synthetic loss" in made.stdout
    assert ("ms at" in made.stdout) == HAS_GPU
    assert invoke("advise", tmp_path / "runs").stdout == made.stdout
    # Llama 3 8B has 8,030,261,248 parameters, with its embeddings and 65 norms.
    weights = 8_030_261_248 - 128256 * 4096 - 65 * 4096
    table = invoke(again[0], tmp_path / again[1], *again[2:]).stdout
    assert f"matmul-bf16,,{2 * weights},True" in table
    assert f"zeros=no,{weights // 2 + weights // 128 * 2},True" in table
    small = invoke("advise", tmp_path / "runs/llama", "--memory", 8).stdout
    assert re.search(r"matmul-bf16 +14\.0 +no", small) and re.search(r"w4a16 +3\.60 +yes", small)


def test_a_time_is_the_fastest_providers_gemms_plus_quantizing(gpu, advise):
    gpu.outcome = lambda case, name: {"crossgemm": 10.0, "vendor": 30.0 / case.m, "torch": 1.0}[
        name
    ]
    found = advise("matmul-bf16,fp8-row,w4a16", "--provider", "crossgemm,vendor,torch")
    expected = {
        ("matmul-bf16", 1): ("torch", 1),
        ("fp8-row", 1): ("crossgemm", 10 + QUANTIZE_US),  # torch ran 16 bits
        ("fp8-row", 20): ("vendor", 1.5 + QUANTIZE_US),
        ("w4a16", 1): ("crossgemm", 10),
    }
    for key, (provider, call_us) in expected.items():
        assert found[key]["provider"] == provider
        assert found[key]["total_us"] == pytest.approx(CALLS * call_us)


def test_a_slow_rival_does_not_cool_the_chip_for_the_leaders(gpu, advise, monkeypatch):
    advise("w4a16")
    chip, costs_us = gpu.backend, {"first": 100, "close": 140, "slow": 2000}

    def race_at_the_power_limit(backend, recordings, *arguments, **keywords):
        samples_us, spacer_us = timer.race(backend, recordings, *arguments, **keywords)
        slowing = 1 if max(map(max, samples_us)) >= costs_us["slow"] else 1.25
        return timer.Times([[slowing * one for one in each] for each in samples_us], spacer_us)

    monkeypatch.setattr("crossgemm.suite.measure.case.race", race_at_the_power_limit)
    providers = [
        UserProvider(name, {"matmul-fp16": UserKernel(chip.kernel(cost_us))})
        for name, cost_us in costs_us.items()
    ]
    for settings, wanted in ((gpu.settings, [125, 175, 2000]), (Settings(), [100, 140, 2000])):
        rows = measure_case(Case("matmul-fp16", 8, 8, 8), providers, chip, settings).rows
        assert [set(row.samples_us) for row in rows] == [{one} for one in wanted]


def test_every_format_that_serves_is_listed_and_the_usual_are_timed(gpu, advise):
    found = advise("")
    assert {name for name, _ in found} == ALL_FORMATS.keys() - {"int8", "matmul-fp16"}
    timed = {name for name, tokens in found if tokens}
    assert {"matmul-bf16", "int8-scaled", "fp8-row", "fp8-block", "w4a16"} <= timed
    assert len(timed) <= 6 and "emulate" in found["mxfp8", None]["reason"]
    assert all(one["weight_bytes"] and one["fits"] for one in found.values())
    assert all(one["total_us"] for one in found.values() if one["tokens"])


def test_each_format_that_quantizes_its_activations_pays_for_it_when_named(gpu, advise):
    names = [name for name, one in ALL_FORMATS.items() if formats.quantizes_activations(one)]
    found = advise(",".join(names), "--tokens", 70)
    for name in names:
        assert found[name, 70]["quantizing_us"] == pytest.approx(CALLS * QUANTIZE_US), name
    assert {name for name in names if found[name, 70]["weakness"]} == {"mxfp4", "nvfp4"}


def test_outliers_cost_int8_activations_and_not_weights_alone(gpu, advise, monkeypatch, tmp_path):
    wide = "layers: [{name: a, k: 4096, n: 64}]"
    spiked = advise("int8-scaled,w8a16", model=wide)
    (tmp_path / "run/run.jsonl").unlink()
    monkeypatch.setattr(formats, "OUTLIERS", formats.OUTLIERS._replace(outliers=False))
    plain = advise("int8-scaled,w8a16", model=wide)
    # Each operand's step is its peak of about 3.8 sigma over 127, and rounding adds step/√12.
    one_operand = 3.8 / 127 / 12**0.5
    assert plain["int8-scaled", 1]["synthetic_loss"] == pytest.approx(one_operand * 2**0.5, 0.05)
    assert spiked["int8-scaled", 1]["synthetic_loss"] > 3 * one_operand
    assert spiked["w8a16", 1]["synthetic_loss"] == pytest.approx(one_operand, 0.15)


def test_memory_holds_every_expert_and_routed_rows_are_quantized_once(gpu, advise, tmp_path):
    found = advise("matmul-bf16,fp8-block,fp8-row", "--tp", 2, "--ep", 2, model=MODEL + EXPERTS)
    assert found["matmul-bf16", 1]["weight_bytes"] == 2 * (WEIGHTS // 2 + 2 * 4 * 128 * 256)
    assert found["fp8-block", 20]["total_us"] == pytest.approx((CALLS + 2) * (10 + QUANTIZE_US))
    _, *fp8 = read_run(tmp_path / "run/run.jsonl").formats
    assert [costs.quantizing[-1].rows for costs in fp8] == [20, 20]


def test_a_wrong_provider_is_never_the_fastest_and_a_gap_gives_no_time(gpu, advise):
    def outcome(case, name):
        if "down" in case.name and (name == "vendor" or case.m == 20):
            return "incorrect"
        return 1.0 if name == "vendor" else 10.0

    gpu.outcome = outcome
    found = advise("matmul-bf16", status=1)
    assert found["matmul-bf16", 1]["provider"] == "crossgemm"
    assert found["matmul-bf16", 20]["total_us"] is None
    assert found["matmul-bf16", 20]["reason"] == "down incorrect: it says no"


@pytest.mark.parametrize("part", ["codes", "scales"])
def test_a_wrong_quantizer_leaves_its_format_without_a_time(gpu, advise, monkeypatch, part):
    def wrong(matrix, format, **keywords):
        codes, scales = quantize(matrix, format, **keywords)
        if len(matrix) > quantizing.DISTINCT_ROWS:  # else it is the formula that is asked
            (codes if part == "codes" else scales)[-10:] = 1
        return codes, scales

    monkeypatch.setattr(quantizing, "quantize", gpu.backend.kernel(1, wrong))
    found = advise("int8-scaled", "--tokens", "1,70", status=1)
    assert found["int8-scaled", 1]["total_us"] and not found["int8-scaled", 70]["total_us"]
    assert f"its {part} are not" in found["int8-scaled", 70]["reason"]


def test_stopped_advice_says_so_and_resumes(gpu, advise, tmp_path):
    whole, path = advise("fp8-row,w4a16"), tmp_path / "run/run.jsonl"
    lines = path.read_text().splitlines(keepends=True)
    path.write_text("".join(lines[:-1]))
    assert "Incomplete: 1 of 2 formats" in invoke("advise", path).stdout
    assert advise("fp8-row,w4a16", "--resume") == whole and len(read_run(path).formats) == 2
    path.write_text("".join(lines[:-3]))
    with pytest.raises(InputError, match=r"stopped early.*crossgemm advise .*--resume"):
        invoke("advise", path)
    gpu.measured.clear()
    assert advise("fp8-row,w4a16", "--resume") == whole and len(gpu.measured) == 1


@pytest.mark.parametrize(
    "arguments, message",
    [
        ("", "give --model"),
        ("llama3-8b", "put --model before it"),
        ("--model llama3-8b --workload moe-fp8", "no format to serve in"),
        ("--model llama3-8b --workload int8", "no format to serve in"),
        ("--model llama3-8b --memory nan", "--memory is in GiB"),
        ("run.jsonl --tokens 4", "--tokens is for new advice"),
        ("run.jsonl", "made none of these runs"),
    ],
)
def test_mistakes_get_one_message(gpu, tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    synthetic.save(synthetic.run(synthetic.trio()), tmp_path / "run.jsonl")
    with pytest.raises(InputError, match=message):
        invoke("advise", *arguments.split())
    assert not (tmp_path / "runs").exists() and not gpu.measured


@pytest.mark.gpu
def test_quantizing_passes_its_check_on_the_gpu(backend):

    layers = [Quantizing("a", 1, 4096, 1), Quantizing("b", 300, 1000, 1)]
    costs = FormatCosts("tiny", "", "int8-scaled", "", quantizing=layers)
    for layer in quantizing.time_quantizing(costs, backend, Settings()).quantizing:
        assert layer.samples_us and not layer.failure
