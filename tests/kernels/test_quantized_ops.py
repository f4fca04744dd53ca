"""dequant_matmul and block-scaled scaled_matmul on inputs whose answers are known exactly."""

import pytest
import torch

import crossgemm

pytestmark = pytest.mark.triton

HALVES = pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
E2M1 = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6, 0, -0.5, -1, -1.5, -2, -3, -4, -6])


@pytest.fixture
def device(backend):
    return backend.torch_device


def multiplied(a, b, format, backend):
    flavour = getattr(torch, backend.fp8_dtype)
    a, scale_a = crossgemm.quantize(a.to(backend.torch_device), format, fp8_dtype=flavour)
    b, scale_b = crossgemm.quantize(b.to(a.device), format, operand="b", fp8_dtype=flavour)
    return crossgemm.scaled_matmul(a, b, scale_a, scale_b).cpu().float()


def every_code(format, dtype):
    """A [16, 256] weight with each code in each place of a word, and another scale each group."""
    codes = (torch.arange(256) + torch.arange(16)[:, None] * 7).to(torch.uint8)
    exponents = (torch.arange(8) + torch.arange(16)[:, None]) % 7 - 5
    if format == "w8a16":
        scales = 2.0 ** exponents[:, :1]
        return (codes.view(torch.int8), scales), codes.view(torch.int8) * scales
    if format == "wfp8a16":
        codes = codes.where(codes & 127 != 127, 0).view(torch.float8_e4m3fn)
        scales = torch.tensor([[0.125, 2.0]])
        return (codes, scales), codes.float() * scales.repeat_interleave(128, 1)
    codes, spread = codes & 15, 2.0 ** exponents.repeat_interleave(32, 1)
    if format == "wmxfp4a16":
        return (codes, (exponents + 127).byte()), E2M1[codes.long()] * spread
    scales = (2.0**exponents).to(dtype)
    if format == "w4a16":
        return (codes, scales), (codes - 8.0) * spread
    zeros = (torch.arange(128).reshape(16, 8) % 17).byte()
    return (codes, scales, zeros), (codes.float() - zeros.repeat_interleave(32, 1)) * spread


@HALVES
@pytest.mark.parametrize("format", ["w8a16", "wfp8a16", "wmxfp4a16", "w4a16", "w4a16 with zeros"])
def test_an_identity_gives_back_every_code_under_its_own_scale(format, dtype, device):
    """Each K step spans several groups of 32."""
    tensors, wanted = every_code(format, dtype)
    group_size = 32 if "4" in format else None
    weight = crossgemm.pack_weight(format.split()[0], *tensors, group_size=group_size).to(device)
    identity = torch.eye(256, dtype=dtype, device=device)
    for rows in (slice(None), slice(40, 45)):
        found = crossgemm.dequant_matmul(identity[rows], weight)
        assert found.dtype == dtype
        assert torch.equal(found.cpu().float(), wanted.T[rows])


@pytest.mark.parametrize("format", ["w8a16", "wfp8a16", "w4a16", "wmxfp4a16"])
def test_zero_blocks_of_weights(format, device):
    weight = torch.zeros(256, 256, dtype=torch.bfloat16, device=device)
    weight[3, 5] = 1
    packed = crossgemm.quantize_weight(weight, format)
    found = crossgemm.dequant_matmul(torch.ones_like(weight[:2]), packed)
    assert found.nonzero().tolist() == [[0, 3], [1, 3]]
    assert found[0, 3].item() == pytest.approx(1, rel=2**-7)
    assert packed.dequantize().nonzero().tolist() == [[3, 5]]


@pytest.mark.parametrize("format", ["fp8-block", "mxfp8", "fp8-row", "fp8-tensor", "int8-scaled"])
def test_zero_blocks_of_operands(format, backend):
    matrix = torch.zeros(256, 256)
    matrix[5, 5] = 1
    assert torch.equal(multiplied(matrix, matrix, format, backend), matrix)


@pytest.mark.parametrize(("format", "group"), [("fp8-block", 128), ("mxfp8", 32)])
def test_each_group_of_k_has_its_own_scale(format, group, backend):
    a = torch.tensor([1.0, 8.0, 64.0]).repeat_interleave(group).expand(70, -1)
    b = torch.tensor([4.0, 1.0, 0.25]).repeat_interleave(group)[:, None] * torch.ones(160)
    b[:, 128:] *= 2
    assert torch.equal(multiplied(a, b, format, backend), a @ b)


def test_block_scales_may_have_any_strides(backend, device):
    a, b = (torch.randn(shape, generator=torch.manual_seed(1)) for shape in ((70, 300), (300, 272)))
    flavour = getattr(torch, backend.fp8_dtype)
    a, scale_a = crossgemm.quantize(a.to(device), "fp8-block", fp8_dtype=flavour)
    b, scale_b = crossgemm.quantize(b.to(device), "fp8-block", operand="b", fp8_dtype=flavour)
    usual = crossgemm.scaled_matmul(a, b, scale_a, scale_b)
    other = crossgemm.scaled_matmul(a, b, scale_a.contiguous(), scale_b.contiguous())
    assert torch.equal(usual, other)


def test_wrong_block_scales_say_what_was_expected(device):
    a = torch.zeros(8, 256, device=device).to(torch.float8_e4m3fn)
    ones = lambda *shape: torch.ones(shape, device=device)  # noqa: E731
    powers = lambda *shape: ones(*shape).to(torch.float8_e8m0fnu)  # noqa: E731
    for operand, scales, message in (
        (a, (ones(8, 2), ones(2, 8)), r"or \[8, 2\] and \[2, 1\]; got \[8, 2\] and \[2, 8\]"),
        (a, (powers(8, 4), powers(8, 8)), r"must be \[8, 8\] and \[8, 8\]; got \[8, 4\]"),
        (a, (powers(8, 8), ones(8, 8)), "scale_b must be a float8_e8m0fnu tensor, not float32"),
        (a, (ones(8, 2).half(), ones(2, 1)), "float32 or float8_e8m0fnu tensor, not float16"),
        (a, (ones(8, 2), ones(2, 1).to("meta")), "scale_b must be on .* not meta"),
        (a.view(torch.int8), (ones(8, 2), ones(2, 1)), r"or \[8, 1\] and \[1, 8\]; got"),
    ):
        with pytest.raises((TypeError, ValueError), match=message):
            crossgemm.scaled_matmul(operand, operand.T, *scales)


def test_wrong_activations_say_what_was_expected(device):
    a = torch.ones(4, 64, dtype=torch.float16, device=device)
    weight = crossgemm.quantize_weight(a, "w4a16")
    for arguments, message in (
        ((a.bfloat16(), weight), "scales, a must be a float16 tensor, not bfloat16"),
        ((a[:, :32], weight), r"a must be \[\.\.\.,64\] for a \[4, 64\] weight, not \[4, 32\]"),
        ((a.to("meta"), weight), "a must be on .* not meta"),
        ((a, a), "must be a crossgemm.PackedWeight, not Tensor"),
    ):
        with pytest.raises((TypeError, ValueError), match=message):
            crossgemm.dequant_matmul(*arguments)


@pytest.mark.gpu
@pytest.mark.parametrize("tokens", [1, 512])
def test_the_weights_are_never_materialised(tokens, backend, device):
    a = torch.randn(tokens, 4096, dtype=torch.bfloat16, device=device)
    weight = crossgemm.quantize_weight(a.new_ones(8192, 4096), "w4a16")
    out = crossgemm.dequant_matmul(a, weight)
    backend.runtime.reset_peak_memory_stats()
    crossgemm.dequant_matmul(a, weight, out=out)
    assert backend.runtime.max_memory_allocated() - backend.runtime.memory_allocated() < 2**22
