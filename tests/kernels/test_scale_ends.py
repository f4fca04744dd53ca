"""Scales at the ends of what the ops take, where a factor folded into them would not fit."""

import pytest
import torch

import crossgemm

pytestmark = pytest.mark.triton

E4M3, E8M0 = torch.float8_e4m3fn, torch.float8_e8m0fnu
K = 256


def uniform_weight(format, code, exponent, dtype):
    """Every weight is code × 2^exponent."""
    if format == "wfp8a16":
        codes, scales = torch.full((64, K), code).to(E4M3), torch.full((1, 2), 2.0**exponent)
    elif format == "wmxfp4a16":
        codes = torch.full((64, K), [0, 0.5, 1, 1.5, 2, 3, 4, 6].index(code)).byte()
        scales = torch.full((64, K // 32), exponent + 127).byte()
    else:
        codes = torch.full((64, K), code + 8).byte()
        scales = torch.full((64, 2), 2.0**exponent).to(dtype)
    return crossgemm.pack_weight(format, codes, scales)


@pytest.mark.parametrize("tokens", [2, 130])
@pytest.mark.parametrize(
    ("format", "dtype", "code", "exponent"),
    [
        ("wfp8a16", torch.float16, 2.0, 8),
        ("wfp8a16", torch.float16, 2.0**-9, 24),
        ("wfp8a16", torch.float16, 0.0, 24),
        ("wfp8a16", torch.float16, 256.0, -32),
        ("wfp8a16", torch.bfloat16, 448.0, -130),
        ("wmxfp4a16", torch.float16, 0.5, 16),
        ("wmxfp4a16", torch.float16, 0, 24),
        ("wmxfp4a16", torch.float16, 4, -26),
        ("wmxfp4a16", torch.bfloat16, 3, -127),
        ("w4a16", torch.bfloat16, -7, -126),
    ],
)
def test_a_weight_that_fits_the_activations_type_is_exact(
    format, dtype, code, exponent, tokens, backend
):
    weight = uniform_weight(format, code, exponent, dtype).to(backend.torch_device)
    a = torch.eye(tokens, K, dtype=dtype, device=backend.torch_device)
    assert crossgemm.dequant_matmul(a, weight).unique().tolist() == [code * 2.0**exponent]


def test_only_tiny_weights_pay_for_the_wider_range_and_gating_keeps_it(backend):
    tiny, zero = (uniform_weight("wmxfp4a16", code, -120, torch.bfloat16) for code in (2, 0))
    assert tiny._has_tiny_scales and not zero._has_tiny_scales
    gated = crossgemm.pack_swiglu(uniform_weight("wmxfp4a16", 1, 6, torch.bfloat16), tiny)
    assert gated.unpack()[1]._has_tiny_scales
    a = torch.eye(2, K, dtype=torch.bfloat16, device=backend.torch_device)
    assert crossgemm.swiglu_matmul(a, gated.to(a.device)).unique().tolist() == [2.0**-113]


@pytest.mark.parametrize("tokens", [8, 256])
@pytest.mark.parametrize(("of_a", "of_b"), [(0, 227), (254, 0), (255, 127)])
def test_mx_scale_bytes_0_254_and_255(of_a, of_b, tokens, backend):
    a, b = (torch.ones(rows, 128, device=backend.torch_device).to(E4M3) for rows in (tokens, 64))
    scale_a, scale_b = (
        torch.full((len(one), 4), byte, device=one.device).byte().view(E8M0)
        for one, byte in ((a, of_a), (b, of_b))
    )
    try:
        found = crossgemm.scaled_matmul(a, b.T, scale_a, scale_b.T)
    except crossgemm.Unsupported as reason:
        pytest.skip(str(reason))
    wanted = torch.nan if of_a == 255 else 128 * 2.0 ** (of_a + of_b - 254)
    torch.testing.assert_close(
        found, torch.full_like(found, wanted), rtol=0, atol=0, equal_nan=True
    )


@pytest.mark.parametrize("batch", [(), (2,)])
@pytest.mark.parametrize("m", [1, 130])
def test_one_scale_for_either_operand_beside_row_scales_for_the_other(m, batch, backend):
    a, b = (torch.ones(*batch, rows, K, device=backend.torch_device) for rows in (m, 48))
    rows, columns = (2.0 ** torch.randint_like(one[..., :1], 4) for one in (a, b))
    a, b, three = a.to(torch.int8), b.to(torch.int8).mT, rows.new_tensor(3)
    for _ in ("checked", "by its plan"):
        for scale_a, scale_b in ((three, columns.mT), (rows, three[None])):
            found = crossgemm.scaled_matmul(a, b, scale_a, scale_b)
            assert torch.equal(found.float(), (K * scale_a * scale_b).expand(found.shape))
