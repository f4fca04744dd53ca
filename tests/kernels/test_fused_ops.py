"""swiglu_matmul and grouped_matmul against plain torch, on seeded random calls."""

import random
import runpy
from pathlib import Path

import pytest
import torch
from torch.nn.functional import silu

import crossgemm
from crossgemm.ops.scales import spread_scales

pytestmark = pytest.mark.triton

PACKED = ["w8a16", "wfp8a16", "w4a16", "wmxfp4a16"]
FORMATS = ["16bit", "fp8-block", *PACKED]


class Call:
    """One call's operands, and the fp64 values that they stand for."""

    def __init__(self, backend, format, *, rows, shape, gated, seed=0):
        self.rng, self.format, self.device = random.Random(seed), format, backend.torch_device
        self.generator = torch.Generator().manual_seed(seed)
        self.dtype = self.rng.choice([torch.float16, torch.bfloat16])
        self.fp8 = getattr(torch, backend.fp8_dtype) if format == "fp8-block" else None
        self.a, self.scale_a, self.scale_b = self.random(rows, shape[-1]), None, None
        self.tokens = self.a.double()
        if self.fp8:
            self.a, self.scale_a = crossgemm.quantize(self.a, format, fp8_dtype=self.fp8)
            self.tokens = self.a.double() * spread_scales(self.scale_a, (1, 128), self.a.shape)
        halves, scales, self.weights = zip(
            *(self.weight(shape) for _ in range(1 + gated)), strict=True
        )
        if gated:
            run = None if "fp8" in format else self.rng.choice([1, 8, 64, 128])
            self.b = crossgemm.pack_swiglu(
                *halves, scales=scales if self.fp8 else None, interleave=run
            )
        else:
            self.b = halves[0] if format in PACKED else halves[0].mT
            self.scale_b = scales[0].mT if self.fp8 else None

    def random(self, *shape):
        return torch.randn(shape, generator=self.generator).to(self.device, self.dtype)

    def weight(self, shape):
        values = self.random(*shape) / shape[-1] ** 0.5
        if self.fp8:
            b, scales = crossgemm.quantize(values.mT, "fp8-block", operand="b", fp8_dtype=self.fp8)
            return b.mT, scales.mT, (b.double() * spread_scales(scales, (128, 128), b.shape)).mT
        if self.format == "16bit":
            return values, None, values.double()
        zero_points = self.format == "w4a16" and self.rng.random() < 0.5
        packed = crossgemm.quantize_weight(values, self.format, zero_points=zero_points)
        return packed, None, packed.dequantize(torch.float64)

    def wanted(self, ends=None, index=None):
        tokens = self.tokens
        if index is not None:
            rows = [at if 0 <= at < len(tokens) else len(tokens) for at in index]
            tokens = torch.cat([tokens, tokens.new_zeros(1, tokens.shape[1])])[rows]
        sums = [tokens.new_zeros(len(tokens), weight.shape[-2]) for weight in self.weights]
        for total, weight in zip(sums, self.weights, strict=True):
            start = 0
            for expert, end in enumerate(ends or [len(tokens)]):
                end = max(start, min(end, len(tokens)))
                total[start:end] = tokens[start:end] @ (weight[expert] if ends else weight).T
                start = end
        return silu(sums[0]) * sums[1] if len(sums) == 2 else sums[0]

    def grouped(self, ends, index=None, **keywords):
        offsets = torch.tensor(ends, dtype=torch.int32, device=self.device)
        if index is not None:
            narrow = all(abs(at) < 2**31 for at in index) and self.rng.random() < 0.5
            index = torch.tensor(index, dtype=torch.int32 if narrow else torch.int64)
            index = index.to(self.device)
        operands = self.a, self.b, offsets, index, self.scale_a, self.scale_b
        return crossgemm.grouped_matmul(*operands, **keywords)


def assert_close(found, wanted):
    """Loosely, since the gate has the tight bounds. What should be zero must be zero."""
    relative = 2**-6
    if isinstance(found, tuple):
        codes, scales = found
        found, relative = codes.float() * spread_scales(scales, (1, 128), codes.shape), 2**-3.8
    torch.testing.assert_close(found.double(), wanted, rtol=relative, atol=0.06)
    assert not found[(wanted == 0).all(1)].any()


@pytest.mark.parametrize("seed", range(12))
def test_random_gated_products(seed, backend):
    rng = random.Random(seed)
    m, h, k = rng.choice([1, 5, 33]), rng.choice([1, 40, 64, 129]), rng.choice([3, 64, 160])
    call = Call(backend, FORMATS[seed % 6], rows=m, shape=(h, k), gated=True, seed=seed)
    assert_close(crossgemm.swiglu_matmul(call.a, call.b, call.scale_a), call.wanted())


@pytest.mark.parametrize("seed", range(24))
def test_any_offsets_and_indices_are_safe(seed, backend):
    rng = random.Random(seed)
    rows, experts = rng.choice([1, 7, 20]), rng.choice([1, 3, 4])
    shape = experts, rng.choice([1, 24, 70]), rng.choice([5, 64, 144])
    call = Call(backend, FORMATS[seed % 6], rows=rows, shape=shape, gated=seed >= 12, seed=seed)
    m, index = rows, None
    if seed // 6 % 2:
        m, outside = rng.choice([3, 26]), [-1, rows, -(2**31) + 1, 2**31 - 1, 2**32 * (seed % 2)]
        index = [rng.choice([rng.randrange(rows)] * 15 + outside) for _ in range(m)]
    ends = sorted(rng.randint(1, m) for _ in range(experts))
    if experts > 1:
        ends[rng.randrange(experts)] = rng.choice([-5, 0, m + 9, -(2**31), 2**31 - 1])
    assert_close(call.grouped(ends, index), call.wanted(ends, index))


@pytest.mark.parametrize(("format", "gated"), [("16bit", False), ("fp8-block", True)])
def test_an_index_into_no_rows_gives_zeros(format, gated, backend):
    call = Call(backend, format, rows=0, shape=(2, 16, 32), gated=gated)
    assert_close(call.grouped([1, 3], [0, 1, 2]), call.wanted([1, 3], [0, 1, 2]))


def test_strided_routes_and_a_chosen_output_type(backend):
    call = Call(backend, "fp8-block", rows=6, shape=(2, 16, 32), gated=False)
    routes = torch.tensor([[2, 5], [4, 1], [0, 3], [0, 0]], dtype=torch.int32, device=call.device)
    operands = call.a, call.b, routes[:2, 0], routes[:, 1], call.scale_a, call.scale_b
    found = crossgemm.grouped_matmul(*operands, out_dtype=torch.float16)
    assert found.dtype == torch.float16
    assert_close(found, call.wanted([2, 4], [5, 1, 3, 0]))


def test_fp8_output_is_laid_out_as_quantize_lays_it_out_or_as_asked(backend):
    call = Call(backend, "fp8-block", rows=5, shape=(130, 64), gated=True)
    codes, scales = crossgemm.swiglu_matmul(call.a, call.b, call.scale_a)
    like = crossgemm.quantize(call.wanted().float(), "fp8-block", fp8_dtype=call.fp8)
    assert [one.stride() for one in like] == [codes.stride(), scales.stride()]
    out = codes.new_empty(130, 5).T, scales.new_empty(5, 2)
    found = crossgemm.swiglu_matmul(call.a, call.b, call.scale_a, out=out)
    assert found[0] is out[0] and found[1] is out[1]
    assert torch.equal(out[0].float(), codes.float()) and torch.equal(out[1], scales)


def test_zero_infinite_and_nan_blocks(backend):
    """Each sum is one product. Row 0 is zero, row 1 overflows in one column, row 2 is NaN."""
    fp8, device = getattr(torch, backend.fp8_dtype), backend.torch_device
    largest, ones = torch.finfo(fp8).max, torch.ones(1, 1, device=device)
    gate = torch.ones(4, 1, device=device)
    up = torch.tensor([[128.0], [1], [-1], [0.5]], device=device)
    weight = crossgemm.pack_swiglu(gate.to(fp8), up.to(fp8), scales=(ones, ones))
    scale_a = torch.tensor([[0], [2.0**61], [torch.nan], [32]], device=device)
    codes, scales = crossgemm.swiglu_matmul(gate.to(fp8), weight, scale_a)
    unit, nan = largest / 128, torch.nan
    wanted = [[0, 0, 0, 0], [nan, 0, 0, 0], [nan] * 4, [largest, unit, -unit, unit / 2]]
    torch.testing.assert_close(codes.float().cpu(), torch.tensor(wanted), equal_nan=True)
    peaks = torch.tensor([[1e-8], [torch.inf], [1e-8], [32 * 32 * 128]])
    torch.testing.assert_close(scales.cpu(), peaks / largest, atol=0, rtol=1e-6)


@pytest.mark.parametrize(
    ("format", "gated", "experts"),
    [
        ("16bit", True, ()),
        ("fp8-block", True, ()),
        ("fp8-block", False, (2,)),
        ("w4a16", True, (2,)),
    ],
)
def test_one_graph_gives_the_eager_result_at_any_token_count(format, gated, experts, backend):
    torch.compiler.reset()
    call = Call(backend, format, rows=9, shape=(*experts, 16, 32), gated=gated)
    offsets = torch.tensor([2, 4], dtype=torch.int32, device=call.device)

    def function(a, scale_a, index):
        if experts:
            out = crossgemm.grouped_matmul(a, call.b, offsets, index, scale_a, call.scale_b)
        else:
            out = crossgemm.swiglu_matmul(a, call.b, scale_a)
        return out[0].float() * out[1] if isinstance(out, tuple) else out + 1

    compiled = torch.compile(function, backend="aot_eager", fullgraph=True)
    for tokens in (4, 9):  # the second makes the size symbolic
        scale_a = None if call.scale_a is None else call.scale_a[:tokens]
        arguments = call.a[:tokens], scale_a, torch.arange(tokens, device=call.device).flip(0)
        assert torch.equal(compiled(*arguments), function(*arguments))


@pytest.mark.gpu
@pytest.mark.parametrize("format", ["16bit", "fp8-block"])
def test_a_gated_output_with_offsets_over_2_to_the_31(format, backend):
    call = Call(backend, format, rows=65536, shape=(128, 128), gated=True)
    wide = call.a.new_empty(65536, 32896)[:, -128:]
    out = (wide, call.scale_a.new_empty(65536, 1)) if call.fp8 else wide
    found = crossgemm.swiglu_matmul(call.a, call.b, call.scale_a, out=out)
    assert_close(found, call.wanted())


@pytest.mark.gpu
@pytest.mark.parametrize("gated", [False, True])
@pytest.mark.parametrize("gathered", [False, True])
@pytest.mark.parametrize("format", ["16bit", "fp8-block"])
def test_any_offsets_and_indices_are_safe_with_many_rows(format, gathered, gated, backend):
    """Enough of them, and aligned, for the op to choose a native kernel where there is one."""
    call = Call(backend, format, rows=3000, shape=(6, 1024, 256), gated=gated)
    index = [call.rng.randint(-50, 3050) for _ in range(3000)] if gathered else None
    for ends in ([-7, 900, 100, 2001, -(2**31), 2900], [1, 700, 2**31 - 1, 5, 3000, 0]):
        assert_close(call.grouped(ends, index), call.wanted(ends, index))


@pytest.mark.gpu
def test_a_replayed_graph_follows_new_offsets(backend):
    """A capture also fails on any synchronisation."""
    call = Call(backend, "16bit", rows=40, shape=(3, 64, 128), gated=True)
    offsets, results = torch.tensor([9, 9, 40], dtype=torch.int32, device=call.device), []
    if not backend.has_graphs:
        pytest.skip("needs graphs")

    def work():
        results.append(crossgemm.grouped_matmul(call.a, call.b, offsets))

    work()
    backend.synchronize()
    with backend.private_stream():
        replay = backend.capture(work)
        offsets.copy_(torch.tensor([0, 30, 33]))
        replay()
    backend.synchronize()
    assert_close(results[-1], call.wanted([0, 30, 33]))


def test_the_example_checks_itself(backend, capsys):
    if backend.fp8_dtype != "float8_e4m3fn":
        pytest.skip("the example quantizes to e4m3fn")
    runpy.run_path(str(Path(__file__).parents[2] / "examples/ffn.py"), run_name="__main__")
    assert capsys.readouterr().out.count("from torch") == 2
