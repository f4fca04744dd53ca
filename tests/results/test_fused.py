"""Reports on cases that have experts, or no K."""

import json

import pytest

from crossgemm.results.frame import to_frame
from crossgemm.results.reader import read_run
from crossgemm.results.reports.labels import USUAL_OPTIONS, brief, brief_shape
from crossgemm.results.reports.render import TERMINAL_COLUMNS
from crossgemm.results.reports.report import render_report
from crossgemm.specs import Case, variant_text
from tests.results.synthetic import CEILINGS, activation_run, measurement, row, run, save, trio

LAYER = "qwen3-30b-a3b/experts_gate_up"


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
    over = {"best": 1.25, "vendor": None, "inductor": 1.25, "torch": 10}
    assert found == pytest.approx({("triton", rival): value for rival, value in over.items()})
    assert text.index("vs best") < text.index("vs inductor") < text.index("vs torch")
    assert "† 10.000×" in text and "torch is a weak baseline: eager" in text


def test_decode_counts_the_rows_of_one_expert():
    sizes = [(512, 32), (513, 32), (2048, 128), (2049, 128)]
    cases = [trio(Case("moe-bf16", m, 64, 64, experts=experts)) for m, experts in sizes]
    regimes = to_frame([run(*cases)]).query("provider == 'triton'").regime
    assert list(regimes) == ["decode", "middle", "decode", "prefill"]
    assert "512x64x64 E=32" in render_report([run(*cases)])


def test_a_fused_workloads_layers_are_no_forward_pass():
    name = "tiny/experts_gate_up tokens=1"
    cases = [
        Case("matmul-bf16", 1, 64, 64, name=name),
        Case("swiglu-bf16", 1, 64, 64, name=name),
        Case("moe-bf16", 2, 64, 64, experts=4, name=name),
    ]
    (data,) = json.loads(render_report([run(*map(trio, cases))], "json"))["runs"]
    assert {total["workload"] for total in data["forward_passes"]} == {"matmul-bf16"}


def quick_run(name="moe-bf16", **options):
    usual = Case(name, 1, 1, 1, USUAL_OPTIONS[name]).options
    case = Case(name, 32768, 1536, 2048, variant_text(usual | options), experts=128, name=LAYER)
    return run(trio(case))


def test_tables_state_the_usual_options_and_the_layer_once():
    text = render_report([quick_run()])
    assert text.count("routing=uniform") == text.count(LAYER) == 1
    assert f"{LAYER}: 32768x1536x2048 E=128" in text
    assert max(map(len, text.splitlines())) <= TERMINAL_COLUMNS


def test_tables_name_what_is_unusual_and_data_names_everything():
    gated = quick_run(act="silu")
    assert "\nmoe-bf16 act=silu  triton" in render_report([gated])
    (data,) = json.loads(render_report([gated], "json"))["runs"]
    assert data["geomeans"][0]["variant"] == gated.measurements[0].case.variant
    assert data["geomeans"][0]["worst"]["case"] == f"{LAYER} 32768x1536x2048 experts=128"


def test_other_workloads_are_named_in_full():
    assert brief("w8a16 1x2x3 dtype=bf16") == "w8a16 1x2x3 dtype=bf16"
    assert brief_shape("w8a16", f"{LAYER} 1x2x3") == f"{LAYER} 1x2x3"
    assert brief_shape("moe-fp8", "8x7x1 a=b 1x2x3 layout=mk experts=4") == "1x2x3 layout=mk E=4"


@pytest.mark.parametrize(
    ("ran", "named"),
    [
        (["A, fp32 reduction + silu", "B + silu"], "A + silu or B + silu"),
        (["A (host loop, fp32 reduction)", "A (host loop)"], "A (host loop)"),
    ],
)
def test_a_baseline_is_named_once_and_without_its_settings(ran, named):
    first, second = (
        measurement(row("triton"), row("vendor", implementation=one), case=Case("moe-fp8", m, 8, 8))
        for m, one in enumerate(ran, start=1)
    )
    first.rows.append(row("native"))
    lines = render_report([run(first, second)]).splitlines()
    assert [line for line in lines if "vendor is" in line] == [f"- vendor is {named}"]
