"""Conversions and bf16 arithmetic in a kernel equal torch's, interpreted or not."""

import pytest
import torch
import triton
import triton.language as tl
from triton.runtime import interpreter

pytestmark = pytest.mark.triton


@triton.jit
def convert(source_ptr, target_ptr, COUNT: tl.constexpr):
    index = tl.arange(0, COUNT)
    tl.store(target_ptr + index, tl.load(source_ptr + index).to(target_ptr.dtype.element_ty))


@triton.jit
def add_to_itself_reversed(x_ptr, out_ptr, COUNT: tl.constexpr):
    index = tl.arange(0, COUNT)
    tl.store(out_ptr + index, tl.load(x_ptr + index) + tl.load(x_ptr + COUNT - 1 - index))


@triton.jit
def doubled(x):
    return x + x


@triton.jit
def double_and_sum(x_ptr, out_ptr, TIMES: tl.constexpr):
    x = tl.load(x_ptr + tl.arange(0, 4))
    for _ in tl.static_range(TIMES):
        x = doubled(x)
    tl.store(out_ptr, tl.sum(x))


@pytest.mark.parametrize("name", ["bfloat16", "fp8"])
def test_narrowing_rounds_to_nearest_even(backend, name):
    dtype = getattr(torch, backend.fp8_dtype if name == "fp8" else name)
    values = torch.randn(1024, generator=torch.Generator().manual_seed(0)).to(backend.torch_device)
    values[0] = 1.94
    out = values.new_empty(1024, dtype=dtype)
    convert[(1,)](values, out, 1024)
    assert torch.equal(out.float(), values.to(dtype).float())


def test_every_fp8_code_widens_to_its_value(backend):
    codes = (
        torch.arange(256, device=backend.torch_device)
        .to(torch.uint8)
        .view(getattr(torch, backend.fp8_dtype))
    )
    out = codes.new_empty(256, dtype=torch.float32)
    convert[(1,)](codes, out, 256)
    torch.testing.assert_close(out, codes.float(), rtol=0, atol=0, equal_nan=True)


def test_bf16_addition(backend):
    x = torch.linspace(-3, 50, 256, device=backend.torch_device).bfloat16()
    out = torch.empty_like(x)
    add_to_itself_reversed[(1,)](x, out, 256)
    assert torch.equal(out, x + x.flip(0))


def test_more_calls_cost_no_more_patching_and_a_launch_undoes_it(backend, monkeypatch):
    if not backend.interpreted:
        pytest.skip("a GPU is in use")
    patch, patched, counts = interpreter._patch_lang_core, [], []
    monkeypatch.setattr(interpreter, "_patch_lang_core", lambda *to: patched.append(patch(*to)))
    load, out = tl.load, torch.zeros(1)
    for times in (1, 2, 10):  # the first launch also rewrites the functions
        patched.clear()
        double_and_sum[(1,)](torch.ones(4), out, times)
        assert out.item() == 4 * 2**times and tl.load is load
        counts.append(len(patched))
    assert counts[1] == counts[2] > 0
