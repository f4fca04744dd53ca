"""The public ops inside torch.compile."""

import pytest
import torch

import crossgemm


def plain(x, w):
    return lambda x: crossgemm.matmul(x * 2, w.T) + 1


def into_a_buffer(x, w):
    def function(x):
        out = x.new_zeros(len(x), 2 * len(w))
        crossgemm.matmul(x, w.T, out=out[:, : len(w)])
        return out

    return function


def quantizing(x, w):
    b, scale_b = crossgemm.quantize(w.T, "int8-scaled", operand="b")

    def function(x):
        a, scale_a = crossgemm.quantize(x, "int8-scaled")
        return crossgemm.scaled_matmul(a, b, scale_a, scale_b)

    return function


def packed(x, w):
    weight = crossgemm.quantize_weight(w, "w4a16", zero_points=True)
    return lambda x: crossgemm.dequant_matmul(x, weight).relu()


@pytest.mark.parametrize("build", [plain, into_a_buffer, quantizing, packed])
def test_one_graph_gives_the_eager_result_at_any_token_count(build, backend):
    torch.compiler.reset()
    torch.manual_seed(0)
    x, w = (torch.randn(rows, 64).half().to(backend.torch_device) for rows in (24, 32))
    function = build(x, w)
    compiled = torch.compile(function, backend="aot_eager", fullgraph=True)
    for tokens in (8, 24, 5):  # the second makes the size symbolic
        assert torch.equal(compiled(x[:tokens]), function(x[:tokens]))
