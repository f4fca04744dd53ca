"""Reports on cases that have experts, or no K."""

import json

import pytest

from crossgemm.results.frame import to_frame
from crossgemm.results.reader import read_run
from crossgemm.results.report import render_report
from crossgemm.specs import Case
from tests.results.synthetic import CEILINGS, activation_run, run, save, trio


def test_without_k_the_roof_is_a_copy(tmp_path):
    saved = read_run(save(activation_run(), tmp_path / "run.jsonl"))
    ours = to_frame([saved]).iloc[0]
    assert ours.roofline_share == pytest.approx(ours.gbps / 2000)
    assert ours.speedup_vs_inductor == pytest.approx(1.25)
    assert to_frame([activation_run(ceilings=CEILINGS)]).roofline_share.isna().all()


def test_without_k_inductor_is_a_baseline():
    text = render_report([activation_run()])
    assert "vs inductor" in text and "Geomean speed-up over inductor" in text
    assert "TFLOP/s" not in text
    (data,) = json.loads(render_report([activation_run()], "json"))["runs"]
    found = {(one["provider"], one["rival"]): one["overall"] for one in data["geomeans"]}
    assert found == pytest.approx(
        {("triton", "vendor"): None, ("triton", "inductor"): 1.25, ("triton", "torch"): 10}
    )


def test_decode_counts_the_rows_of_one_expert():
    sizes = [(512, 32), (513, 32), (2048, 128), (2049, 128)]
    cases = [trio(Case("moe-bf16", m, 64, 64, experts=experts)) for m, experts in sizes]
    regimes = to_frame([run(*cases)]).query("provider == 'triton'").regime
    assert list(regimes) == ["decode", "middle", "decode", "prefill"]
    assert "512x64x64 experts=32" in render_report([run(*cases)])


def test_a_fused_workloads_layers_are_no_forward_pass():
    name = "tiny/experts_gate_up tokens=1"
    cases = [
        Case("matmul-bf16", 1, 64, 64, name=name),
        Case("swiglu-bf16", 1, 64, 64, name=name),
        Case("moe-bf16", 2, 64, 64, experts=4, name=name),
    ]
    (data,) = json.loads(render_report([run(*map(trio, cases))], "json"))["runs"]
    assert {total["workload"] for total in data["forward_passes"]} == {"matmul-bf16"}
