"""The quantizing kernel against the formulas, bit for bit."""

import pytest
import torch

import crossgemm
from crossgemm.kernels import quantize_launch
from crossgemm.ops import quantize as module
from crossgemm.ops.scales import scale_values
from crossgemm.suite.gate.guarded import bits

pytestmark = pytest.mark.triton
WITH_A_KERNEL = [name for name in module.OPERAND_FORMATS if not name.endswith("fp4")]
each_format = pytest.mark.parametrize("format", WITH_A_KERNEL)


@pytest.fixture
def check(backend, monkeypatch):
    if backend.interpreted:
        divide = torch.Tensor.__truediv__
        monkeypatch.setattr(  # as torch does on a GPU
            torch.Tensor,
            "__truediv__",
            lambda a, b: divide(a, b) if torch.is_tensor(b) else a * (1 / b),
        )
    if not backend.rounds_fp8_once:
        pytest.skip("the kernel makes no FP8 here")
    fp8 = getattr(torch, backend.fp8_dtype)

    def check(matrix, format, operand="a", fp8_dtype=fp8):
        if format == "mxfp8" and fp8_dtype != torch.float8_e4m3fn:
            pytest.skip("MXFP8 is e4m3fn")
        matrix = matrix.to(backend.torch_device)
        wanted = module._checked(matrix, format, operand, fp8_dtype).in_torch()
        monkeypatch.setattr(module, "_kernel_types", lambda device: (torch.int8, fp8_dtype))
        with monkeypatch.context() as patch:
            patch.delattr(module._Rounding, "in_torch")
            found = crossgemm.quantize(matrix, format, operand=operand, fp8_dtype=fp8_dtype)
        for ours, theirs in zip(found, wanted, strict=True):
            assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
            assert 1 in ours.shape or ours.stride() == theirs.stride()
            is_nan = scale_values(theirs).isnan()  # of any sign and payload
            assert torch.equal(scale_values(ours).isnan(), is_nan)
            assert torch.equal(bits(ours)[~is_nan], bits(theirs)[~is_nan])

    return check


def uneven(*shape, dtype=torch.bfloat16, seed=0):
    generator = torch.Generator().manual_seed(seed)
    sizes = torch.rand(shape, generator=generator).mul(8).exp2()
    return (torch.randn(shape, generator=generator) * sizes).to(dtype)


@each_format
@pytest.mark.parametrize("operand", ["a", "b"])
def test_ragged_sizes_and_any_strides(check, format, operand):
    check(uneven(133, 135, dtype=torch.float16), format, operand)
    check(uneven(1, 1, dtype=torch.float32), format, operand)
    for seed in range(2):  # the second call goes by the first one's plan
        check(uneven(10, 1200, seed=seed)[1:, 1::2], format, operand)
    check(torch._neg_view(uneven(3, 40)), format, operand)


@each_format
@pytest.mark.parametrize("dtype", module.FLOAT_TYPES)
def test_every_size_of_number(check, format, dtype):
    limits = torch.finfo(dtype)
    least = limits.smallest_normal * limits.eps
    peaks = torch.logspace(*torch.tensor([least * 3, limits.max / 2]).log2(), 24, 2, dtype=float)
    rows = (uneven(24, 64, dtype=torch.float64) / 512).clamp(-1, 1) * peaks[:, None]
    rows = torch.cat([rows.to(dtype), uneven(5, 64, dtype=dtype)])
    rows[24], rows[25, :40], rows[26, 3], rows[27, 5] = 0.0, -0.0, torch.nan, -torch.inf
    rows[28, 0] = limits.max
    for some in rows[[0, 1, 23, 24, 25, 26, 27], None] if format == "fp8-tensor" else [rows]:
        check(some, format)


@pytest.mark.parametrize("format", ["fp8-row", "int8-scaled"])
def test_quotients_on_and_beside_a_tie_round_as_a_division_does(check, format):
    codes = torch.arange(127, dtype=torch.uint8)
    steps = codes.view(torch.float8_e4m3fn).float() if format == "fp8-row" else codes + 1.0
    scales = torch.rand(48, 1, generator=torch.Generator().manual_seed(0)) + 1
    ties = (steps[1:] + steps[:-1]) / 2 * scales
    near = [(ties.view(torch.int32) + ulps).view(torch.float32) for ulps in (-1, 0, 1)]
    check(torch.cat([*near, steps[-1] * scales], 1), format)


@each_format
@pytest.mark.parametrize("leading", [(), (2, 3), (2, 0, 3)])
def test_activations_may_have_any_leading_sizes(format, leading):
    x = uneven(*leading, 160)
    codes, scales = crossgemm.quantize(x, format)
    flat_codes, flat_scales = crossgemm.quantize(x.reshape(-1, 160), format)
    assert codes.shape == x.shape
    assert scales.shape == (() if format == "fp8-tensor" else (*leading, flat_scales.shape[1]))
    assert torch.equal(bits(codes).flatten(), bits(flat_codes).flatten())
    assert torch.equal(bits(scales).flatten(), bits(flat_scales).flatten())


def test_experts_blocks(check):
    check(uneven(3, 130, 140).mT, "fp8-block", "b")


@pytest.mark.parametrize("format", ["fp8-row", "int8-scaled"])
def test_rows_too_long_for_registers(check, format):
    rows = uneven(2, quantize_launch.LONGEST_ROW + 77)
    rows[1, -1] = 1e4
    check(rows, format)


def test_one_scale_over_more_tiles_than_programs(check, monkeypatch):
    monkeypatch.setattr(quantize_launch, "MOST_PEAKS", 2)
    for corner in (0, -1):
        matrix = uneven(20, 600)
        matrix[corner, corner] = 1e4
        check(matrix, "fp8-tensor")


@pytest.mark.gpu
@each_format
def test_large_matrices(check, format):
    check(uneven(3001, 7168), format)
    check(uneven(300, 28672, dtype=torch.float32), format)


@pytest.mark.gpu
def test_offsets_over_32_bits(check, backend):
    memory = torch.empty(5, 2**29 + 2**20, dtype=torch.float16, device=backend.torch_device)
    check(memory[:, :640].copy_(uneven(5, 640)), "fp8-block")
