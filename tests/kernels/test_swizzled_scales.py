"""scaled_matmul gives the same bits for swizzled scales as for plain ones."""

from dataclasses import replace
from itertools import cycle

import pytest
import torch
from triton.tools.tensor_descriptor import TensorDescriptor

import crossgemm
from crossgemm.backends.chips import CHIPS
from crossgemm.backends.interpreter.stand_in import StandInBackend
from crossgemm.backends.registry import backend_for
from crossgemm.ops.calling import forced
from crossgemm.ops.dispatch import Product
from crossgemm.ops.gemm import scaled_product
from crossgemm.ops.scales import swizzled_scales
from crossgemm.specs import Case, KernelConfig
from crossgemm.suite.measure.case import measure_case
from crossgemm.suite.measure.providers import OpProvider
from crossgemm.suite.settings import Settings

pytestmark = pytest.mark.triton

FORMATS = ("mxfp8", "mxfp4", "nvfp4")
POINTERS = KernelConfig(128, 128, 128, num_stages=2)
STEPS_BACK = replace(POINTERS, addressing="host_descriptors")
TMA = replace(STEPS_BACK, scales_by_descriptor=True)
SPLIT = {"schedule": "split_k", "split_k": 2}
# With M and N, and how many of the two scales load by a descriptor.
CONFIGS = {
    "pointers": (POINTERS, (130, 200), 0),
    "tiles that step back": (STEPS_BACK, (130, 200), 0),
    "descriptors": (TMA, (130, 200), 2),
    "past the padding": (replace(TMA, block_n=256), (70, 264), 2),
    "pointers past the padding": (replace(POINTERS, block_n=256, block_k=256), (70, 264), 0),
    "swap-AB, split-K": (replace(TMA, block_m=16, weight_as_a=True, **SPLIT), (9, 200), 1),
    "narrow tiles": (replace(TMA, block_m=64, block_n=192, second_n=64, **SPLIT), (60, 200), 0),
}


def operands(format, m, n, k, backend):
    """With plain scales and with swizzled ones. Neighbouring blocks differ in their scales."""
    torch.manual_seed(m)
    exponents = torch.randint(-3, 4, (m + n, k)).repeat_interleave(16, 1)[:, :k]
    x, w = (torch.randn(m + n, k) * 2.0**exponents).split([m, n])
    a, of_a = crossgemm.quantize(x.to(backend.torch_device), format)
    b, of_b = crossgemm.quantize(w.to(backend.torch_device).T, format, operand="b")
    if format == "nvfp4":
        flat = (swizzled_scales(of_a[0]), of_a[1]), (swizzled_scales(of_b[0].T), of_b[1])
    else:
        flat = swizzled_scales(of_a), swizzled_scales(of_b.T)
    return (a, b, of_a, of_b), (a, b, *flat)


def descriptors(arguments, config):
    product = scaled_product(*arguments, out=None)
    declared = product.prepare(product.describe(), config, cores=4).launcher.arguments
    return sum(isinstance(one, TensorDescriptor) and len(one.shape) == 5 for one in declared)


def multiply(arguments, config, backend):
    product = scaled_product(*arguments, out=None)
    if not backend.fits(product.describe(), config):
        pytest.skip(f"{config.label} needs more shared memory")
    config = backend.adapt(product.describe(), config)
    if config.second_n and config.wait_each_step:
        pytest.skip("this chip widens the codes, and then has one accumulator")
    with forced(config):
        return crossgemm.scaled_matmul(*arguments)


@pytest.mark.parametrize(  # to save time, the formats take turns
    ("name", "format"),
    [*zip(CONFIGS, cycle(FORMATS)), ("descriptors", "mxfp8"), ("descriptors", "mxfp4")],
)
def test_each_way_to_address_them(name, format, backend):
    config, (m, n), by_descriptor = CONFIGS[name]
    plain, swizzled = operands(format, m, n, 288, backend)
    assert descriptors(swizzled, config) == by_descriptor
    assert torch.equal(multiply(swizzled, config, backend), multiply(plain, config, backend))


def test_a_step_of_under_four_groups_takes_pointers(backend):
    plain, swizzled = operands("mxfp8", 5, 24, 160, backend)
    config = replace(TMA, block_k=64)
    assert descriptors(swizzled, config) == 0
    assert torch.equal(multiply(swizzled, config, backend), multiply(plain, config, backend))


def test_views_and_wide_offsets(backend):
    plain, (a, b, of_a, of_b) = operands("mxfp8", 5, 24, 160, backend)
    wanted = multiply(plain, TMA, backend)
    shifted = torch.cat([of_a[:1], of_a])[1:]
    spaced = of_b.view(torch.uint8).repeat_interleave(2).view(of_b.dtype)[::2]
    assert descriptors((a, b, shifted, spaced), TMA) == 1
    assert torch.equal(multiply((a, b, shifted, spaced), TMA, backend), wanted)
    product = scaled_product(a, b, of_a, of_b, out=None)
    wide = replace(product.describe(), wide_offsets=True)
    assert torch.equal(product.prepare(wide, backend.adapt(wide, POINTERS), cores=4)(), wanted)


def test_the_ops_own_config_its_plan_and_torch_compile(backend):
    plain, swizzled = operands("nvfp4", 5, 24, 77, backend)
    wanted = crossgemm.scaled_matmul(*plain)
    traced = torch.compile(crossgemm.scaled_matmul, backend="aot_eager", fullgraph=True)
    for op in (crossgemm.scaled_matmul, crossgemm.scaled_matmul, traced):
        torch.testing.assert_close(op(*swizzled), wanted)


def test_swiglus_scales_go_straight_in(backend):
    (_, b, _, of_b), (*_, flat_b) = operands("mxfp8", 5, 24, 96, backend)
    x = torch.randn(5, 192).to(backend.torch_device, torch.bfloat16)
    a, of_a = crossgemm.swiglu_mxfp8(x)
    _, flat_a = crossgemm.swiglu_mxfp8(x, swizzled=True)
    # Left to choose, Hopper would sum the plain ones in its own kernel, with other rounding.
    found = multiply((a, b, flat_a, flat_b), POINTERS, backend)
    assert torch.equal(found, multiply((a, b, of_a, of_b), POINTERS, backend))


@pytest.mark.parametrize("format", FORMATS)
def test_both_are_swizzled_or_neither(format, backend):
    (a, b, of_a, of_b), (*_, flat_a, flat_b) = operands(format, 5, 130, 64, backend)
    for wrong in (
        (a, b, flat_a, of_b),
        (a, b, of_a, flat_b),
        (a, b, flat_b, flat_a),
        (a[None], b, flat_a, flat_b),
    ):
        with pytest.raises(ValueError, match=r"2-D operands and both .* \[512\] and \[1024\]; got"):
            crossgemm.scaled_matmul(*wrong)


@pytest.mark.parametrize(
    ("chip", "format", "swizzled"),
    [("sm_100", "mxfp8", True), ("sm_103", "nvfp4", True), ("sm_120", "mxfp4", False)],
)
def test_the_suite_swizzles_them_for_tensor_memory(chip, format, swizzled, backend, monkeypatch):
    if not backend.interpreted:
        pytest.skip("another chip's configs run on the CPU")
    stand_in = StandInBackend(backend, backend_for(CHIPS[chip]))
    settings, seen, describe = Settings(timed=False, tuning="defaults"), set(), Product.describe

    def note(product):
        if not product.a.is_meta:
            seen.add(product.swizzled)
        return describe(product)

    monkeypatch.setattr(Product, "describe", note)
    (row,) = measure_case(Case(format, 70, 40, 96), [OpProvider()], stand_in, settings).rows
    assert (row.status, row.reason) == ("ok", "") and seen == {swizzled}
    assert ("scales_by_descriptor" in row.implementation) == swizzled


def test_the_flat_scales_of_one_row_are_plain(backend):
    (a, b, of_a, of_b), _ = operands("mxfp8", 1, 24, 64, backend)
    found = crossgemm.scaled_matmul(a[0], b, of_a[0], of_b)
    assert torch.equal(found, crossgemm.scaled_matmul(a, b, of_a, of_b)[0])
