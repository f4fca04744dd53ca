"""Each format's whole range of codes and scales through the public ops, against its definition.

A row of A has one element that is not zero, so each result shows one code under one scale.
"""

import pytest
import torch

import crossgemm

pytestmark = pytest.mark.triton

E2M1 = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6, 0, -0.5, -1, -1.5, -2, -3, -4, -6]).double()
M, N, K = 48, 256, 768


class Draw:
    def __init__(self, seed):
        self.generator = torch.Generator().manual_seed(seed)

    def spanning(self, low, high, *shape):
        """Integers spread evenly from one end to the other, in any order."""
        count = torch.Size(shape).numel()
        evenly = torch.linspace(low, high, count).round().long()
        return evenly[torch.randperm(count, generator=self.generator)].view(shape)

    def scales(self, low, high, *shape):
        """Of either sign and any mantissa, and at most 2^high."""
        mantissas = 1 - self.spanning(0, 63, *shape) / 128
        signs = 1 - 2 * self.spanning(0, 1, *shape)
        return (signs * mantissas * 2.0 ** self.spanning(low, high, *shape).double()).float()

    def codes(self, dtype, *shape):
        codes = self.spanning(0, 255, *shape).byte()
        return (codes * ~codes.view(dtype).float().isnan()).view(dtype)

    def one_a_row(self, values):
        places = torch.nn.functional.one_hot(self.spanning(0, K - 1, M), K)
        return (places * values.float()).to(values.dtype)


def spread(scales, rows, columns):
    down, across = rows // len(scales), columns // scales.shape[1]
    return scales.double().repeat_interleave(down, 0).repeat_interleave(across, 1)


def packed_parts(format, dtype, draw):
    """Arguments of pack_weight, and the codes' own values."""
    low, high = (-24, 17) if dtype == torch.float16 else (-126, 24)
    if format in ("w8a16", "wfp8a16"):
        codes = draw.codes(torch.int8 if format == "w8a16" else torch.float8_e4m3fn, N, K)
        shape = (N, 1) if format == "w8a16" else (N // 128, K // 128)
        return codes, draw.scales(low, high, *shape), None, codes.double()
    codes, shape = draw.spanning(0, 15, N, K).byte(), (N, K // 32)
    if format == "wmxfp4a16":
        powers = 2.0 ** draw.spanning(low - 1, high, *shape).double()
        return codes, powers.to(torch.float8_e8m0fnu), None, E2M1[codes.long()]
    scales = draw.scales(low, 11 if dtype == torch.float16 else high, *shape).to(dtype)
    zeros = None if format == "w4a16" else draw.spanning(0, 16, *shape).byte()
    return codes, scales, zeros, codes.double() - (8 if zeros is None else spread(zeros, N, K))


def normal_once_scaled(codes, scales):
    """Chips without an MX instruction widen scaled values to bf16."""
    sizes = (codes.double() * spread(scales, *codes.shape)).abs()
    is_normal = (sizes >= 2.0**-126) & (sizes < 2.0**128)
    return (codes.view(torch.uint8) * is_normal).view(codes.dtype)


def assert_near(found, wanted, floor):
    """Within three roundings, wherever the result fits its type."""
    limits = torch.finfo(found.dtype)
    error = (found.cpu().double() - wanted).abs()
    fits = wanted.abs() < limits.max / 2
    assert fits.double().mean() > 0.5
    assert (error <= 1.5 * limits.eps * wanted.abs() + floor)[fits].all()


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("format", ["w8a16", "wfp8a16", "wmxfp4a16", "w4a16", "w4a16 with zeros"])
def test_packed_weights(format, dtype, backend):
    draw, device = Draw(len(format)), backend.torch_device
    codes, scales, zeros, values = packed_parts(format, dtype, draw)
    weights = values * spread(scales, N, K)
    fits = weights.abs() < torch.finfo(dtype).max / 2
    codes = (codes.view(torch.uint8) * fits).view(codes.dtype)
    weight = crossgemm.pack_weight(format.split()[0], codes, scales, zeros).to(device)
    a = draw.one_a_row(torch.ones(M, 1, dtype=dtype))
    floor = 2.0**-126
    if dtype == torch.float16:  # a scale may be rounded to a subnormal, as well as the weight
        floor = 2.0**-24 * (1 + a.double() @ values.abs().T)
    found = crossgemm.dequant_matmul(a.to(device), weight)
    assert_near(found, a.double() @ (weights * fits).T, floor)


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize(
    ("format", "of_a", "of_b"),
    [
        ("fp8-tensor", (1, 1), (1, 1)),
        ("fp8-row", (M, 1), (N, 1)),
        ("int8-scaled", (M, 1), (N, 1)),
        ("fp8-block", (M, K // 128), (N // 128, K // 128)),
        ("mxfp8", (M, K // 32), (N, K // 32)),
    ],
)
def test_scaled_operands(format, of_a, of_b, seed, backend):
    draw, dtype = Draw(seed), torch.int8
    if format != "int8-scaled":
        try:
            dtype = getattr(torch, backend.fp8_dtype)
            if format == "mxfp8":
                backend.require_mxfp8()
        except crossgemm.Unsupported as reason:
            pytest.skip(str(reason))
    a, b = draw.one_a_row(draw.codes(dtype, M, 1)), draw.codes(dtype, N, K)
    scale_a, scale_b = (draw.scales(-50, 50, *shape) for shape in (of_a, of_b))
    if format == "mxfp8":  # every byte, each against one that keeps the product finite
        bytes_a = draw.spanning(0, 254, 1, K // 32).expand(of_a)
        bytes_b = (254 - bytes_a[:1] + draw.spanning(-30, 30, *of_b)).clamp(0, 254)
        scale_a, scale_b = (one.byte().view(torch.float8_e8m0fnu) for one in (bytes_a, bytes_b))
        a, b = (normal_once_scaled(*pair) for pair in ((a, scale_a), (b, scale_b)))
    wanted = (a.double() * spread(scale_a, M, K)) @ (b.double() * spread(scale_b, N, K)).T
    operands = (one.to(backend.torch_device) for one in (a, b.T, scale_a, scale_b.T))
    found = crossgemm.scaled_matmul(*operands, out_dtype=torch.bfloat16)
    assert_near(found, wanted, 2.0**-126)
