"""The gate for codes and scales passes ties at a rounding boundary, and nothing else."""

import pytest
import torch

from crossgemm.ops.scales import E8M0, block_peaks, scale_values, spread_scales
from crossgemm.suite.gate import quantized_output
from crossgemm.suite.gate.accuracy import Incorrect
from crossgemm.suite.gate.quantized_output import ExpectedQuantized

E4M3 = torch.float8_e4m3fn
FORMATS = {
    "mx": ((1, 32), E4M3, E8M0),
    "mx by columns": ((32, 1), torch.float8_e5m2, E8M0),
    "groups": ((1, 128), E4M3, torch.float32),
    "fnuz groups": ((1, 128), torch.float8_e4m3fnuz, torch.float32),
}
VALUES = torch.randn(70, 300, generator=torch.Generator().manual_seed(0))
TOLERANCE = 1e-3 * VALUES.abs()

every_format = pytest.mark.parametrize("form", FORMATS.values(), ids=FORMATS)


@pytest.fixture(autouse=True)
def several_chunks(monkeypatch):
    monkeypatch.setattr(quantized_output, "CHUNK_ELEMENTS", 40 * 300)


def quantized(values, form, times=1.0, exponent=torch.ceil, truncate=False):
    block, dtype, scale_dtype = form
    largest = torch.finfo(dtype).max
    scales = block_peaks(values, block).clamp(min=1e-8) / largest * times
    if scale_dtype == E8M0:
        scales = (exponent(scales.log2()) + 127).to(torch.uint8).view(E8M0)
    units = values / spread_scales(scale_values(scales), block, values.shape)
    if truncate:
        units = (units.view(torch.int32) & -int(2**23 * torch.finfo(dtype).eps)).view(torch.float32)
    return units.clamp(-largest, largest).to(dtype), scales


def around_values(tolerance, *form):
    return ExpectedQuantized(
        lambda rows: (VALUES[rows], tolerance.expand_as(VALUES)[rows]),
        VALUES.shape,
        VALUES.device,
        *form,
    )


def judge(output, form):
    return around_values(TOLERANCE, *form).judge(output)


@every_format
def test_values_inside_the_bound_pass_and_outside_it_fail(form):
    assert judge(quantized(VALUES, form), form) == (0, 0)
    accuracy = judge(quantized(VALUES + TOLERANCE / 2, form), form)
    assert 0.4 < accuracy.bound_used < 0.52 and 0 < accuracy.error < 0.02
    with pytest.raises(Incorrect, match="out of bounds"):
        judge(quantized(VALUES + 2 * TOLERANCE, form), form)


@every_format
@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (lambda form: quantized(0 * VALUES, form), r"scale \[0, 0\]"),
        (lambda form: quantized(VALUES.roll(150, 1), form), "scale"),
        (lambda form: quantized(-VALUES, form), r"code \[0, 0\]"),
        (lambda form: quantized(VALUES, form, times=2.0), "scale"),
        (lambda form: quantized(VALUES, form, times=0.5), "scale"),
        (lambda form: quantized(VALUES, form, truncate=True), "code"),
        (lambda form: quantized(VALUES[1:], form), r"returned codes of \[69, 300\]"),
        (lambda form: [one.double() for one in quantized(VALUES, form)], "float64 on cpu; expect"),
        (lambda form: quantized(VALUES, form)[0], r"returned Tensor, not \(codes, scales\)"),
        (lambda form: (quantized(VALUES, form)[0], None), "returned NoneType as scales"),
    ],
)
def test_faults(form, fault, message):
    with pytest.raises(Incorrect, match=message):
        judge(fault(form), form)


def test_the_ocp_rule_fails():
    def ocp(log):  # floor(log2 peak) − 8
        return torch.floor(log + torch.tensor(448.0).log2()) - 8

    with pytest.raises(Incorrect, match="scale"):
        judge(quantized(VALUES, FORMATS["mx"], exponent=ocp), FORMATS["mx"])


@pytest.mark.parametrize(("part", "where"), [(0, r"code \[69, 299\]"), (1, r"scale \[69, \d\]")])
@pytest.mark.parametrize("name", ["mx", "groups"])
def test_one_unwritten_element_fails(name, part, where):
    output = quantized(VALUES, FORMATS[name])
    output[part].view(torch.uint8)[-1, -output[part].itemsize :] = 0xFF
    with pytest.raises(Incorrect, match=rf"{where} is nan \(never written\?\).*; 1 of"):
        judge(output, FORMATS[name])


def test_values_are_rounded_first_where_the_format_says_so():
    form = FORMATS["mx"]
    expected = around_values(TOLERANCE / 100, *form, torch.bfloat16)
    expected.judge(quantized(VALUES.bfloat16().float(), form))
    with pytest.raises(Incorrect):
        expected.judge(quantized(VALUES, form))
