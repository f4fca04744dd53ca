import csv
import io
import json
from dataclasses import replace

import pytest

from crossgemm.results.reports.render import FORMATS
from crossgemm.results.reports.report import render_report
from crossgemm.results.schema import Row
from crossgemm.specs import Case
from tests.results.synthetic import CASE, interpreted_run, measurement, row, run, trio


def at(m, **fields):
    return trio(replace(CASE, m=m), **fields)


def as_data(*runs):
    return json.loads(render_report(runs, "json"))


def geomeans(*measurements):
    return {
        (g["provider"], g["rival"]): g for g in as_data(run(*measurements))["runs"][0]["geomeans"]
    }


MIXED = (
    at(1, vendor="unsupported"),
    at(16, vendor=5),
    at(2048, vendor=20),
    at(4096, vendor=80),
    at(8192, triton="incorrect", vendor="failed"),
)


def test_geomeans_by_regime_with_what_they_leave_out():
    geomean = geomeans(*MIXED)["triton", "vendor"]
    assert geomean["overall"] == pytest.approx(2)
    assert geomean["by_regime"] == pytest.approx({"decode": 0.5, "prefill": 4})
    assert geomean["worst"] == {"case": "16x1024x1024", "speedup": 0.5, "rival": "vendor"}
    assert geomean["left_out"] == {"vendor unsupported": 1, "triton incorrect": 1}


def test_the_terminal_report_says_it_all_within_its_width():
    text = render_report([run(*MIXED)])
    words = " ".join(text.split())
    assert "16x1024x1024 triton 10.0 0.500× ±0.0% vendor 0.500× ±0.0% 2.000× ±0.0%" in words
    assert "matmul-bf16 † triton 3/5 2.000× 0.500× 4.000× 0.500× 16x1024x1024" in words
    assert "left out 1 (vendor unsupported), 1 (triton incorrect)" in words
    assert "triton incorrect: triton says no (8192x1024x1024)" in words
    assert max(map(len, text.splitlines())) <= 120


def test_variants_are_scored_apart():
    cases = (trio(replace(CASE, variant=f"accum={mode}")) for mode in ("fast", "precise"))
    found = as_data(run(*cases))["runs"][0]["geomeans"]
    assert {(g["variant"], g["cases"]) for g in found} == {("accum=fast", 1), ("accum=precise", 1)}


def test_native_gives_the_price_of_portability():
    natives = {1: row("native", 5), 2: row("native", 12.5), 3: Row("native", "unsupported")}
    found = geomeans(
        *(
            measurement(row("triton"), native, row("vendor"), case=replace(CASE, m=m))
            for m, native in natives.items()
        )
    )
    assert found["native", "triton"]["overall"] == pytest.approx((2 * 0.8) ** 0.5)
    assert {provider for provider, _ in found} == {"triton", "native"}


def words_of(*measurements):
    return " ".join(render_report([run(*measurements)]).split())


def test_native_stands_aside_only_for_a_triton_row_that_passed():
    others = Row("native", "unsupported", "no gain"), row("torch")
    words = words_of(measurement(row("triton"), *others))
    assert "native fell back to triton: no gain" in words
    assert "unsupported" not in words
    assert "fell back to triton" not in words_of(measurement(Row("triton", "failed"), *others))


@pytest.mark.parametrize(("vendor_us", "is_weak"), [(39, False), (100, True)])
def test_the_baseline_is_named_and_a_weak_one_is_called_so(vendor_us, is_weak):
    def case(m, time_us, implementation):
        vendor = row("vendor", time_us, implementation=implementation)
        torch = row("torch", 20, bytes_moved=2)
        return measurement(row("triton"), vendor, torch, case=replace(CASE, m=m))

    words = words_of(case(1, 5, "tinygemm"), case(2, vendor_us, "tinygemm, fp32 reduction"))
    assert "vendor is tinygemm Geomean" in words
    assert ("†" in words) == is_weak
    assert ("slower than 16-bit torch on 1 of 2 cases, by up to 5.0×" in words) == is_weak


def test_a_missing_vendor_call_is_said_once_but_hides_no_fault():
    words = words_of(at(1, vendor="unsupported"), at(2, vendor="unsupported"))
    assert "vendor says no (every case)" in words
    assert "vendor supports no case of matmul-bf16" in words
    assert not any(text in words for text in ("0/2", "left out", "vendor µs"))
    words = words_of(at(1, triton="failed", vendor="unsupported", torch=None))
    assert "left out 1 (triton failed)" in words


def test_csv_has_the_promised_columns():
    first, *rest = csv.DictReader(io.StringIO(render_report([run(*MIXED)], "csv")))
    promised = {
        **{"device": "Test GPU", "workload": "matmul-bf16", "variant": ""},
        **{"m": "1", "n": "1024", "k": "1024", "provider": "triton", "status": "ok", "reason": ""},
        **{"median_us": "10.0", "speedup_vs_torch": "2.0", "speedup_vs_vendor": ""},
    }
    assert promised.items() <= first.items()
    assert len(rest) == 14


def test_an_interpreted_run_shows_errors_and_no_speed():
    text = render_report([interpreted_run()])
    assert "not a performance measurement" in " ".join(text.split())
    assert "2.0e-03" in text
    assert "×" not in text


@pytest.mark.parametrize("format", FORMATS)
def test_runs_with_little_in_them(format):
    runs = [
        run(device="Empty"),
        run(measurement(), ceilings=None),
        run(trio(triton=None)),
        run(trio(triton="failed", vendor="failed", torch="timeout")),
    ]
    assert "timeout" in render_report(runs, format)
    assert render_report(runs[:1], format)


def test_an_unfinished_run_says_so():
    assert "1 of 9 cases finished" in render_report([run(trio(), plan={"cases": 9})])
    assert "1 of 4 shards" in render_report([run(trio(), plan={"shard": "2/4"})])


def layer(name, count, tokens=16, workload="matmul-bf16", **fields):
    case = Case(workload, tokens, 64, 64, name=f"org/tiny/{name} tokens={tokens}", count=count)
    return trio(case, **fields)


def totals(*measurements, **fields):
    found = as_data(run(*measurements, **fields))["runs"][0]["forward_passes"]
    return {(t["settings"], t["workload"], t["provider"]): t["total_us"] or t["gap"] for t in found}


def test_forward_pass_weighs_layers_even_where_they_share_a_shape():
    layers = layer("qkv", 32), layer("o", 3, triton=100, vendor="incorrect")
    assert totals(*layers) == {
        ("tokens=16", "matmul-bf16", "triton"): 32 * 10 + 3 * 100,
        ("tokens=16", "matmul-bf16", "torch"): 35 * 20,
        ("tokens=16", "matmul-bf16", "vendor"): "o incorrect",
    }
    words = " ".join(render_report([run(*layers)]).split())
    assert "org/tiny tokens=16 matmul-bf16 0.620 none 0.700" in words


def test_forward_pass_has_no_total_with_a_layer_missing():
    found = totals(layer("qkv", 1), layer("o", 1), layer("o", 1, 8), layer("o", 1, 16, "int8"))
    assert found["tokens=8", "matmul-bf16", "triton"] == "qkv missing"
    assert found["tokens=16", "int8", "triton"] == "qkv missing"
    assert set(totals(layer("qkv", 1), plan={"cases": 5}).values()) == {"the run is incomplete"}
    assert not totals(trio(replace(CASE, name="a layer")))


def scores(*runs):
    return {score["provider"]: score for score in as_data(*runs)["portability"]}


def test_portability_is_the_harmonic_mean_of_efficiency():
    runs = run(trio(triton=10, vendor=10), device="A"), run(trio(triton=40, vendor=10), device="B")
    shares = [r["roofline_share"] for r in as_data(*runs)["rows"] if r["provider"] == "triton"]
    triton = scores(*runs)["triton"]
    assert triton["by_best_provider"] == pytest.approx(2 / (1 + 4))
    assert triton["by_roofline"] == pytest.approx(2 / (1 / shares[0] + 1 / shares[1]))
    assert "Portability over A, B" in render_report(runs)


def test_portability_is_zero_where_a_device_cannot_run_but_not_where_nobody_tried():
    first = run(at(1), at(2), device="A")
    found = scores(first, run(at(1, vendor="unsupported"), device="B", ceilings=None))
    assert (found["vendor"]["by_best_provider"], found["vendor"]["zero_cases"]) == (0, 1)
    assert (found["triton"]["by_best_provider"], found["triton"]["cases"]) == (1, 1)
    assert found["triton"]["by_roofline"] is None
    assert not scores(first, interpreted_run())


def test_portability_takes_each_devices_latest_whole_suite():
    runs = [
        run(trio(triton="failed"), device="A", day=1),
        run(trio(), device="A", day=2),
        run(trio(triton="failed"), device="A", day=3, suite="custom"),
        run(trio(), device="B"),
    ]
    assert scores(*runs)["triton"]["by_best_provider"] == 1


def test_a_case_with_no_native_row_falls_back_to_triton():
    taken, passed_over = (trio(Case("mxfp8", m, 64, 64), vendor="unsupported") for m in (1, 128))
    taken.rows.append(row("native", 8.0))
    text = render_report([run(taken, passed_over)])
    assert "mxfp8, native: left out 1 (fell back to triton)" in text
    assert "not run" not in text and "0/2" not in text
