"""The MXFP8 SwiGLU ops, against a reference that shares no code with them or with the gate."""

import math
import random

import pytest
import torch
from torch.nn.functional import silu

import crossgemm
from crossgemm import swiglu_mxfp8, swiglu_mxfp8_backward
from crossgemm.kernels.mx_swiglu_launch import reciprocal

E4M3, E5M2, E8M0 = torch.float8_e4m3fn, torch.float8_e5m2, torch.float8_e8m0fnu


@pytest.fixture
def device(backend):
    try:
        backend.require_mxfp8()
    except crossgemm.Unsupported as reason:
        pytest.skip(str(reason))
    return backend.torch_device


def activated(x, grad, clamped):
    x = x.cpu().double().requires_grad_()
    a, b = x.chunk(2, dim=1)
    if clamped:  # an input that equals the limit still has a gradient
        a, b = a.where(a <= 7, 7.0), b.where(b.abs() <= 7, 7 * b.detach().sign())
    y = silu(1.702 * a) / 1.702 * (b + 1) if clamped else silu(a) * b
    return y.detach() if grad is None else torch.autograd.grad(y, x, grad.cpu().double())[0]


def by_rows(values, dtype):
    """Codes, and scale bytes."""
    peaks = torch.stack([block.abs().amax(1) for block in values.double().split(32, 1)], 1)
    powers = (peaks / torch.finfo(dtype).max).log2().ceil().clamp(min=-127)
    units = values * 2 ** -powers.repeat_interleave(32, 1)[:, : values.shape[1]]
    return units.to(dtype), (powers + 127).to(torch.uint8)


def swizzle(scales):
    lines, groups = scales.shape
    fours = math.ceil(groups / 4)
    i, j = torch.arange(lines)[:, None], torch.arange(groups)
    flat = scales.new_zeros(math.ceil(lines / 128) * fours * 512)
    flat[(i // 128 * fours + j // 4) * 512 + i % 32 * 16 + i % 128 // 32 * 4 + j % 4] = scales
    return flat


def passed_through(b, **options):
    """The op's codes and scale bytes for exactly the values b: silu(32) is 32, even in fp32."""
    codes, scales = swiglu_mxfp8(torch.cat([torch.full_like(b, 32), b / 32], 1), **options)
    return codes.float().cpu(), scales.view(torch.uint8).cpu()


@pytest.mark.parametrize("seed", range(12))
def test_random_options_and_sizes(device, seed):
    rng = random.Random(seed)
    torch.manual_seed(seed)
    m, h = rng.choice([1, 31, 33, 129]), rng.choice([5, 32, 48, 96, 130])
    dtype, fp8 = rng.choice([torch.bfloat16, torch.float16]), rng.choice([E4M3, E5M2])
    axes, clamped = ("rowwise", "columnwise", "both")[seed % 3], rng.random() < 0.5
    swizzled, backward = divmod(seed // 3, 2)
    x = (4 * torch.randn(2 * h, m, device=device)).to(dtype).T
    grad = torch.randn(m, 2 * h, device=device).to(dtype)[:, ::2] if backward else None
    options = {"axes": axes, "fp8_dtype": fp8, "clamped": clamped, "swizzled": bool(swizzled)}
    found = swiglu_mxfp8_backward(x, grad, **options) if backward else swiglu_mxfp8(x, **options)

    values, wanted = activated(x, grad, clamped).to(dtype), []
    if axes != "columnwise":
        codes, scales = by_rows(values, fp8)
        wanted += [codes, swizzle(scales) if swizzled else scales]
    if axes != "rowwise":
        codes, scales = by_rows(values.T, fp8)
        wanted += [codes.T, swizzle(scales) if swizzled else scales.T]
    assert [one.dtype for one in found] == [fp8, E8M0] * (len(wanted) // 2)
    for ours, theirs in zip(found, wanted, strict=True):
        assert ours.shape == theirs.shape
        differing = ours.cpu().view(theirs.dtype).float() != theirs.float()
        assert differing.sum() <= ours.numel() // 1000  # ties at a rounding boundary


@pytest.mark.triton
@pytest.mark.parametrize(("fp8", "largest"), [(E4M3, 448.0), (E5M2, 57344.0)])
def test_scales_step_just_above_the_largest_code(device, fp8, largest):
    peaks = [largest * 2.0**power * up for power in (-127, -126, 0, 100) for up in (1, 1 + 1 / 224)]
    b = torch.tensor(peaks, device=device).bfloat16()[:, None]
    codes, scales = passed_through(b, fp8_dtype=fp8)
    assert scales.flatten().tolist() == [0, 1, 1, 2, 127, 128, 227, 228]
    assert codes.flatten().tolist() == [largest, largest / 2] * 4


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize(("fp8", "top", "byte"), [(E4M3, 448, 119), (E5M2, 57344, 112)])
def test_zero_infinite_and_nan_blocks(device, dtype, fp8, top, byte):
    rows = [[0, 0], [-math.inf, 1], [math.nan, 1.75], [math.nan, math.nan]]
    codes, scales = passed_through(torch.tensor(rows, dtype=dtype, device=device), fp8_dtype=fp8)
    wanted = torch.tensor([[0, 0], [-top, 0], [math.nan, top], [math.nan, math.nan]])
    torch.testing.assert_close(codes, wanted, rtol=0, atol=0, equal_nan=True)
    assert scales.flatten().tolist() == [0, 254, byte, 0]


@pytest.mark.triton
def test_the_result_feeds_scaled_matmul(device):
    torch.manual_seed(0)
    x, w = torch.randn(20, 400, device=device).bfloat16(), torch.randn(48, 200, device=device)
    a, scale_a = swiglu_mxfp8(x)
    b, scale_b = crossgemm.quantize(w.T, "mxfp8", operand="b")
    try:
        y = crossgemm.scaled_matmul(a, b, scale_a, scale_b).cpu()
    except crossgemm.Unsupported as reason:
        pytest.skip(str(reason))
    exact = activated(x, None, False) @ w.T.cpu().double()
    assert (y - exact).norm() < 0.05 * exact.norm()


def test_torch_compile_traces_both_directions(device):
    def both(x, grad):
        return *swiglu_mxfp8(x, axes="both", swizzled=True), *swiglu_mxfp8_backward(x, grad)

    x, grad = (torch.randn(8, n, device=device).half() for n in (128, 64))
    traced = torch.compile(both, fullgraph=True, backend="aot_eager")(x, grad)
    for ours, theirs in zip(traced, both(x, grad), strict=True):
        assert torch.equal(ours.view(torch.uint8), theirs.view(torch.uint8))


@pytest.mark.gpu
def test_a_graph_replays_on_new_data(backend, device):
    if not backend.has_graphs:
        pytest.skip("this backend has no graphs")
    with backend.private_stream():
        x = torch.zeros(64, 512, dtype=torch.bfloat16, device=device)
        out = swiglu_mxfp8(x)
        replay = backend.capture(lambda: swiglu_mxfp8(x, out=out))
        x.normal_()
        replay()
        assert torch.equal(out[0].float(), swiglu_mxfp8(x)[0].float())


def test_out_gives_the_type_and_a_negative_view_keeps_its_sign(device):
    x = torch.randn(3, 64, device=device).half()
    out = swiglu_mxfp8(torch.zeros_like(x), fp8_dtype=E5M2)
    assert swiglu_mxfp8(torch._neg_view(-x), out=out)[0] is out[0]
    assert torch.equal(out[0].float(), swiglu_mxfp8(x, fp8_dtype=E5M2)[0].float())


def test_bad_arguments(device):
    x = torch.zeros(4, 64, dtype=torch.bfloat16, device=device)
    codes, scales = swiglu_mxfp8(x)
    for error, message, inputs, options in [
        (TypeError, "x must be a float16 or bfloat16 tensor, not float32", [x.float()], {}),
        (ValueError, r"side by side, not \[\]", [x[0, 0]], {}),
        (ValueError, r"x must be \[\.\.\.,2H\]", [x[:, 1:]], {}),
        (ValueError, r"under 2\^31", [x[:1].expand(2**31, 64)], {}),
        (TypeError, "grad must be a bfloat16 tensor, not NoneType", [x, None], {}),
        (ValueError, r"grad must have the shape \[4, 32\]", [x, x], {}),
        (ValueError, "axes must be", [x], {"axes": "rows"}),
        (TypeError, "clamped must be True or False", [x], {"clamped": 5.0}),
        (TypeError, "fp8_dtype must be", [x], {"fp8_dtype": torch.float8_e4m3fnuz}),
        (TypeError, r"out must be \(codes, scales\) or None, not Tensor", [x], {"out": codes}),
        (TypeError, "not 2 items", [x], {"out": (codes, scales), "axes": "both"}),
        (TypeError, "float8_e5m2 tensor", [x], {"out": (codes, scales), "fp8_dtype": E5M2}),
        (ValueError, r"out\[1\] must have the shape", [x], {"out": (codes, scales[:2])}),
        (ValueError, "broadcast", [x], {"out": (codes[:1].expand(4, 32), scales)}),
        (ValueError, "shares memory with x", [x], {"out": (x.view(E4M3)[:, :32], scales)}),
        (ValueError, r"memory with out\[1\]", [x], {"out": (codes, codes.view(E8M0)[:, :1])}),
    ]:
        with pytest.raises(error, match=message):
            (swiglu_mxfp8 if len(inputs) == 1 else swiglu_mxfp8_backward)(*inputs, **options)


def test_the_reciprocal_divides_exactly():
    rng = random.Random(0)
    for divisor in [1, 2, 3, 7, 2**26 - 1, *(rng.randrange(1, 2**26) for _ in range(200))]:
        factor, shift = reciprocal(divisor)
        last = (2**31 - 1) // divisor * divisor
        assert 2**31 <= factor < 2**32  # so it is always the same type of argument
        for n in (0, divisor - 1, divisor, last - 1, last, 2**31 - 1):
            assert n * factor >> shift == n // divisor
