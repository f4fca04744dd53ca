"""MXFP4 and NVFP4, held against torchao's quantizers and against their definitions."""

import pytest
import torch

import crossgemm
from crossgemm.ops.fp4 import E4M3, from_pairs
from crossgemm.ops.scales import swizzled_scales

E2M1 = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6]).double()


def hard_matrix(dtype, largest):
    """Rows over many binades, with blocks of zeros, every tie, and a peak at each power of two."""
    generator = torch.Generator().manual_seed(0)
    matrix = torch.randn(200, 224, generator=generator) / 8
    matrix[::3, :32] = torch.arange(-24, 8) / 4
    matrix[1::3, :32] = torch.arange(32) / 31
    matrix *= 2.0 ** torch.linspace(-69, 0, 200).round()[:, None]
    matrix[:, 64:96], matrix[5], matrix[7, 96:128] = 0, 0, -0.0
    return (matrix.double() * 2.0**largest).to(dtype)


def same_bytes(ours, theirs):
    return torch.equal(*(one.contiguous().view(torch.uint8).flatten() for one in (ours, theirs)))


@pytest.mark.parametrize("largest", [-70, 0, 125])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32])
def test_mxfp4_equals_torchao(dtype, largest):
    mx = pytest.importorskip("torchao.prototype.mx_formats.mx_tensor")
    matrix = hard_matrix(dtype, largest)
    theirs = matrix, torch.float4_e2m1fn_x2, 32, mx.ScaleCalculationMode.RCEIL
    codes, scales = crossgemm.quantize(matrix, "mxfp4")
    assert all(map(same_bytes, (scales, codes), mx.to_mx(*theirs)))
    assert same_bytes(swizzled_scales(scales), mx.to_mx(*theirs, is_swizzled_scales=True)[0])


@pytest.mark.parametrize("largest", [-100, 0, 125])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32])
@pytest.mark.parametrize("calibration", [None, 0.3, 2.0**-12])
def test_nvfp4_equals_torchao(dtype, largest, calibration):
    nv = pytest.importorskip("torchao.prototype.mx_formats.nvfp4_tensor")
    matrix = hard_matrix(dtype, largest)[-70:]
    matrix[3], matrix[4, :16] = 0, matrix[4, :16] * 2.0**-20
    outer = nv.per_tensor_amax_to_scale(matrix.abs().max())
    given = None if calibration is None else (outer := (outer * calibration).clamp(2.0**-120))
    their_scales, their_codes = nv.nvfp4_quantize(matrix, per_tensor_scale=outer)
    codes, (scales, found) = crossgemm.quantize(matrix, "nvfp4", tensor_scale=given)
    assert all(
        map(same_bytes, (codes, scales, found[None]), (their_codes, their_scales, outer[None]))
    )
    assert same_bytes(swizzled_scales(scales), nv.to_blocked(their_scales))
    weight = crossgemm.quantize_weight(matrix, "wnvfp4a16", tensor_scale=given)
    weight_codes, (weight_scales, _), _ = weight.unpack()
    assert torch.equal(weight_codes, from_pairs(codes)) and same_bytes(weight_scales, scales)


def values_of(codes, scales):
    """Of [lines, K/2] pairs, by the definition."""
    blocks, outer = scales if isinstance(scales, tuple) else (scales, torch.ones(()))
    pairs = codes.view(torch.uint8).cpu().long()
    values = torch.stack([E2M1[pairs % 16], E2M1[pairs // 16]], -1).flatten(-2)
    spread = blocks.cpu().double().repeat_interleave(16 if blocks.dtype == E4M3 else 32, -1)
    return values * spread[..., : values.shape[-1]] * outer.cpu().double()


@pytest.mark.parametrize("format", ["mxfp4", "nvfp4"])
def test_a_product_of_what_quantize_gives(format, backend):
    for seed in range(2):  # the second call takes the first one's plan
        torch.manual_seed(seed)
        x, w = (torch.randn(shape, device=backend.torch_device) for shape in ((2, 5, 77), (24, 77)))
        a, scale_a = crossgemm.quantize(x * 10**seed, format)
        b, scale_b = crossgemm.quantize(w.T, format, operand="b")
        assert (a.shape, b.shape, a.dtype) == ((2, 5, 39), (39, 24), torch.float4_e2m1fn_x2)
        of_rows = (scale_b[0].T, scale_b[1]) if format == "nvfp4" else scale_b.T
        wanted = values_of(a, scale_a) @ values_of(b.T, of_rows).T
        found = crossgemm.scaled_matmul(a, b, scale_a, scale_b)
        torch.testing.assert_close(found.cpu().double(), wanted, rtol=2**-8, atol=1e-4)
    traced = torch.compile(crossgemm.scaled_matmul, backend="aot_eager", fullgraph=True)
    assert torch.equal(traced(a, b, scale_a, scale_b), found)


@pytest.mark.parametrize("format", ["mxfp4", "nvfp4"])
def test_zeros_stay_zeros_and_a_nan_shows(format, backend):
    def product(x):
        a, scale_a = crossgemm.quantize(x, format)
        b, scale_b = crossgemm.quantize(torch.ones_like(x).T, format, operand="b")
        return crossgemm.scaled_matmul(a, b, scale_a, scale_b)

    x = torch.zeros(2, 64, device=backend.torch_device)
    assert product(x).tolist() == [[0, 0], [0, 0]]
    x[0, 3] = torch.nan
    assert product(x)[0].isnan().all()


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_each_expert_and_each_half_keeps_its_own_tensor_scale(dtype, backend):
    torch.manual_seed(0)
    sizes = torch.tensor([0.3, 0.01, 0.1])[:, None, None]
    gate, up = ((torch.randn(3, 24, 80) * sizes * one).to(backend.torch_device) for one in (1, 7))
    gate, up = (crossgemm.quantize_weight(one, "wnvfp4a16") for one in (gate, up))
    x = torch.randn(3, 2, 80).to(backend.torch_device, dtype)
    ends = torch.tensor([2, 4, 6], dtype=torch.int32, device=x.device)
    found = crossgemm.grouped_matmul(x.flatten(0, 1), crossgemm.pack_swiglu(gate, up), ends)
    of_gate, of_up = (x.double() @ one.dequantize(torch.float64).mT for one in (gate, up))
    wanted = (torch.nn.functional.silu(of_gate) * of_up).flatten(0, 1)
    torch.testing.assert_close(found.double(), wanted, rtol=2**-7, atol=1e-5)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_every_code_times_every_scale_is_exact(dtype, backend):
    codes = torch.arange(16, dtype=torch.uint8).repeat(127, 5)
    scales = ((torch.arange(127)[:, None] + 31 * torch.arange(5)) % 127).byte().view(E4M3)
    wanted = E2M1[codes.long()] * scales.double().repeat_interleave(16, 1) * 4
    weight = crossgemm.pack_weight("wnvfp4a16", codes, (scales, torch.tensor([4.0])))
    again = crossgemm.pack_weight("wnvfp4a16", *weight.unpack())
    assert torch.equal(again.dequantize(torch.float64), wanted)
    tokens = torch.eye(80, dtype=dtype, device=backend.torch_device)
    found = crossgemm.dequant_matmul(tokens, weight.to(tokens.device))
    assert torch.equal(found.cpu().double(), wanted.T)


CODES, SCALES, ONE = torch.zeros(4, 32).byte(), torch.ones(4, 2).to(E4M3), torch.ones(())


@pytest.mark.parametrize(
    ("scales", "message"),
    [
        (SCALES, "NVFP4's pair"),
        ((SCALES, 1.0), "float32 tensor, not float"),
        ((SCALES, torch.ones(4)), "one element"),
        ((SCALES, ONE / 0), "finite"),
        (((SCALES.float() * torch.nan).to(E4M3), ONE), "finite"),
        (((-SCALES.float()).to(E4M3), ONE), "negative"),
        ((SCALES[:, :1], ONE), r"shape \[4, 2\]"),
    ],
)
def test_bad_scales_of_a_weight_are_named(scales, message):
    with pytest.raises((TypeError, ValueError), match=message):
        crossgemm.pack_weight("wnvfp4a16", CODES, scales)


def test_bad_arguments_are_named():
    pairs = CODES[:, :16]
    with pytest.raises(TypeError, match="scale_a must be NVFP4's pair"):
        crossgemm.scaled_matmul(pairs, pairs.T, SCALES, SCALES.T)
    with pytest.raises(ValueError, match=r"scale_b must have the shape \[2, 4\]"):
        crossgemm.scaled_matmul(pairs, pairs.T, (SCALES, ONE), (SCALES, ONE))
    with pytest.raises(ValueError, match="mxfp8 takes none"):
        crossgemm.quantize(torch.ones(4, 32), "mxfp8", tensor_scale=ONE)
    with pytest.raises(ValueError, match="above zero"):
        crossgemm.quantize_weight(torch.ones(4, 32), "wnvfp4a16", tensor_scale=ONE * 0)
