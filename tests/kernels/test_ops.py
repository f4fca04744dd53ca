"""The public ops against fp64 products."""

import random

import pytest
import torch

import crossgemm

pytestmark = pytest.mark.triton


@pytest.fixture
def on(backend):
    torch.manual_seed(0)
    return backend.torch_device


@pytest.fixture
def fp8(backend):
    try:
        return getattr(torch, backend.fp8_dtype)
    except crossgemm.Unsupported as reason:
        pytest.skip(str(reason))


def assert_rounded(out, exact):
    torch.testing.assert_close(
        out.double(),
        exact,
        rtol=torch.finfo(out.dtype).eps,
        atol=2e-3 * exact.std().nan_to_num(1).item(),
    )


def scattered(rng, rows, columns, device):
    """int8 values behind random strides and a random offset."""
    flipped = rng.random() < 0.5
    outer, inner = (columns, rows) if flipped else (rows, columns)
    step, start = rng.choice([1, 1, 3]), rng.choice([0, 0, 1, 16])
    width = rng.choice([inner * step + start, 16 * (inner * step // 16 + 2)])
    buffer = torch.randint(-128, 128, (outer, width), dtype=torch.int8, device=device)
    view = buffer[:, start::step][:, :inner]
    return view.T if flipped else view


@pytest.mark.parametrize("seed", range(12))
def test_int8_is_exact_for_any_shape_and_stride(on, seed):
    rng = random.Random(seed)
    m, n, k = (rng.choice([1, 2, 16, 33, 130, 257]) for _ in range(3))
    a, b = scattered(rng, m, k, on), scattered(rng, k, n, on)
    out = crossgemm.matmul(a, b)
    assert out.dtype == torch.int32
    assert torch.equal(out.double(), a.double() @ b.double())


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("batch", [(), (1,), (3,)])
def test_half_precision(on, dtype, batch):
    a = torch.randn(*batch, 70, 208, device=on).to(dtype)
    b = torch.randn(*batch, 48, 208, device=on).to(dtype).mT
    out = crossgemm.matmul(a, b)
    assert out.dtype == dtype
    assert_rounded(out, a.double() @ b.double())


def test_broadcast_operands(on):
    a = torch.randn(1, 1, 64, device=on).half().expand(2, 40, 64)
    b = torch.randn(64, 32, device=on).half().expand(2, 64, 32)
    assert_rounded(crossgemm.matmul(a, b), a.double() @ b.double())


def test_int8_sums_past_the_exact_range_of_fp32(on):
    a = torch.full((16, 2049), -128, dtype=torch.int8, device=on)
    a[:, 0] = 1
    assert crossgemm.matmul(a, a.T).unique().tolist() == [2048 * 128 * 128 + 1]


def test_a_slice_of_a_wider_buffer_is_not_overrun(on):
    a, b = (
        torch.randint(-128, 128, (rows, 128), dtype=torch.int8, device=on) for rows in (200, 466)
    )
    buffer = torch.full((200, 512), 7, dtype=torch.int32, device=on)
    crossgemm.matmul(a, b.T, out=buffer[:, :466])
    assert torch.equal(buffer[:, :466].double(), a.double() @ b.double().T)
    assert (buffer[:, 466:] == 7).all()


@pytest.mark.parametrize(("m", "n", "k"), [(0, 5, 7), (5, 0, 7), (5, 7, 0)])
def test_empty_dimensions(on, m, n, k):
    a, b = torch.ones(m, k, device=on).half(), torch.ones(k, n, device=on).half()
    assert torch.equal(crossgemm.matmul(a, b), a.new_zeros(m, n))


def test_offsets_past_32_bits(on):
    """Only the rows in use are touched, so the buffer costs address space and no memory."""
    a = torch.empty(2**31 + 64, dtype=torch.int8, device=on).as_strided((3, 32), (2**30, 1))
    a.copy_(torch.randint(-128, 128, (3, 32)))
    b = torch.randint(-128, 128, (32, 16), dtype=torch.int8, device=on)
    assert torch.equal(crossgemm.matmul(a, b).double(), a.double() @ b.double())


def test_long_fp8_sums_are_precise_by_default(on, fp8):
    a = torch.full((16, 8192), 1 / 32, device=on).to(fp8)
    b = torch.full((64, 8192), 3.0, device=on).to(fp8).T
    one = torch.ones((), device=on)
    assert crossgemm.scaled_matmul(a, b, one, one).unique().tolist() == [768]


@pytest.mark.parametrize("by_row", [False, True])
@pytest.mark.parametrize("integer", [False, True])
def test_scales_and_default_output_types(on, fp8, by_row, integer):
    dtype = torch.int8 if integer else fp8
    a, b = (torch.randn(rows, 144, device=on).mul(20).to(dtype) for rows in (40, 48))
    shapes = [(40, 1), (1, 48)] if by_row else [(), (1,)]
    scale_a, scale_b = (torch.rand(shape, device=on) / 10 + 0.05 for shape in shapes)
    out = crossgemm.scaled_matmul(a, b.T, scale_a, scale_b)
    assert out.dtype == (torch.bfloat16 if by_row else torch.float16)
    assert_rounded(out, (a.double() * scale_a) @ (b.double().T * scale_b))


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"b": torch.zeros(8, 4, dtype=torch.int8)}, ValueError, r"got \[4, 16\] @ \[8, 4\]"),
        ({"b": torch.zeros(16, 8)}, TypeError, "got int8 and float32"),
        ({"scale_a": 1.0}, TypeError, "scale_a must be a float32 tensor, not float"),
        ({"scale_b": torch.ones(1, 8).half()}, TypeError, "scale_b must be a float32"),
        ({"scale_b": torch.ones(8)}, ValueError, r"\[4, 1\] and \[1, 8\]; got \[4, 1\] and \[8\]"),
        ({"scale_b": torch.ones(1, 8, device="meta")}, ValueError, "scale_b must be on cpu"),
        ({"out_dtype": torch.float32}, TypeError, "float16 or bfloat16, not float32"),
        ({"out": torch.zeros(4, 9).half()}, ValueError, r"out must be \[4, 8\]"),
        ({"out": torch.zeros(1, 8).half().expand(4, 8)}, ValueError, "broadcast view"),
    ],
)
def test_bad_arguments_say_what_was_expected(change, error, message):
    arguments = {
        "a": torch.zeros(4, 16, dtype=torch.int8),
        "b": torch.zeros(16, 8, dtype=torch.int8),
        "scale_a": torch.ones(4, 1),
        "scale_b": torch.ones(1, 8),
    }
    with pytest.raises(error, match=message):
        crossgemm.scaled_matmul(**arguments | change)


@pytest.mark.gpu
def test_split_k_repeats_itself_across_calls_streams_and_replays(backend, on):
    a, b = torch.randn(5, 16384, device=on).half(), torch.randn(256, 16384, device=on).half().T
    first = crossgemm.matmul(a, b)
    assert_rounded(first, a.double() @ b.double())
    assert all(torch.equal(crossgemm.matmul(a, b), first) for _ in range(200))
    backend.synchronize()
    with backend.private_stream():
        out = crossgemm.matmul(a, b)
        replay = (
            backend.capture(lambda: crossgemm.matmul(a, b, out=out)) if backend.has_graphs else None
        )
        for _ in range(20 if replay else 0):
            out.fill_(torch.nan)
            replay()
            assert torch.equal(out, first)


@pytest.mark.gpu
def test_a_chain_of_overlapped_launches_sees_each_result(on):
    """Dependent launch starts a kernel early, but it must not read its input early."""
    shift = torch.eye(1024, device=on).half().roll(1, 1).T.contiguous().T
    x = start = torch.randn(16, 1024, device=on).half()
    for _ in range(300):
        x = crossgemm.matmul(x, shift)
    assert torch.equal(x, start.roll(300, 1))


def test_what_is_no_dense_tensor_is_named(on):
    a = torch.ones(16, 16, dtype=torch.float16, device=on)
    for other, found in (
        (None, "NoneType"),
        (a.cpu().numpy(), "ndarray"),
        (a.to_sparse(), "sparse"),
    ):
        for operands in ((other, a), (a, other)):
            with pytest.raises(TypeError, match=f"must be a .*tensor, not .*{found}"):
                crossgemm.matmul(*operands)
    one = torch.ones((), device=on)
    with pytest.raises(TypeError, match="out must be a dense tensor or None, not list"):
        crossgemm.scaled_matmul(a.char(), a.char(), one, one, out=[])
    with pytest.raises(ValueError, match="cannot run on meta"):
        crossgemm.matmul(a.to("meta"), a.to("meta"))


def test_the_output_may_lie_beside_an_operand_but_not_on_it(on):
    memory = torch.ones(32, 32, dtype=torch.float16, device=on)
    square = torch.ones_like(memory)
    for a, out in ((memory, memory), (memory[:16], memory[8:24]), (memory[8:24], memory[:16])):
        with pytest.raises(ValueError, match="out shares memory with a"):
            crossgemm.matmul(a, square, out=out)
    with pytest.raises(ValueError, match="out shares memory with b"):
        crossgemm.matmul(square, memory, out=memory)
    crossgemm.matmul(memory[:, :16], square[:16, :16], out=memory[:, 16:])
    assert memory.tolist() == [[1] * 16 + [16] * 16] * 32


def test_a_lazily_negated_operand(on):
    a = torch.ones(16, 16, dtype=torch.float16, device=on)
    assert crossgemm.matmul(a._neg_view(), a).unique().tolist() == [-16]
