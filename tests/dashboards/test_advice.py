from dataclasses import replace

from crossgemm.results.schema import FormatCosts, Quantizing
from crossgemm.specs import Case
from tests.results.synthetic import run, trio

LAYER = "<b>tiny/up tokens=16"
COSTS = FormatCosts("<b>tiny", "", "fp8-row", "", 2**31, 0.037)


def advised(vendor_us, **fields):
    case = Case("fp8-row", 16, 64, 64, name=LAYER, count=100)
    costs = replace(COSTS, quantizing=[Quantizing(LAYER, 16, 64, 100, [2.0] * 9)])
    return replace(run(trio(case, vendor=vendor_us, torch=1.0), **fields), formats=[costs])


def test_the_overview_has_the_newest_advice_or_the_chosen_runs(publish):
    old, new = advised(12.0, day=1), advised(8.0, day=2)
    reader = publish([old, new])
    assert reader.texts(".advice td") == [
        "fp8-row",
        "2.00",
        "yes",
        "3.7%",
        "1.00",
        "0.200",
        "vendor",
    ]
    assert "<b>tiny" in reader.text(".advice h2") and "attention" in reader.text(".advice")
    assert reader.open(run=old.header.id).texts(".advice td")[-3:] == ["1.20", "0.200", "triton"]


def test_advice_from_no_gpu_has_no_time(publish):
    reader = publish([replace(run(evidence="interpreted", ceilings=None), formats=[COSTS])])
    assert reader.texts(".advice td") == ["fp8-row", "2.00", "3.7%"]
