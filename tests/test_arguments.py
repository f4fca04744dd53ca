"""What the Python API makes of unusual and of wrong arguments."""

import pytest
import torch
from torch.utils._pytree import tree_leaves

import crossgemm
from crossgemm import InputError, pack_weight, quantize, quantize_weight
from crossgemm.ops.packed import FORMATS
from crossgemm.ops.quantize import OPERAND_FORMATS
from crossgemm.suite.measure.in_process import measure_here

X = torch.randn(16, 200, generator=torch.manual_seed(0)).half()
PACKED = quantize_weight(X, "w4a16")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: crossgemm.matmul(X, X.T, out=3), "out must be a dense tensor"),
        (lambda: crossgemm.dequant_matmul(X.to_sparse(), PACKED), "a must be a dense tensor"),
        (lambda: quantize(X.to_sparse(), "fp8-row"), "must be a dense tensor"),
        (lambda: quantize_weight(X, "w4a16", group_size="128"), "group_size must be an integer"),
        (lambda: quantize_weight(X, "w4a16", group_size=128.0), "group_size must be an integer"),
        (lambda: quantize_weight(X, "w4a16", zero_points="no"), "must be True or False"),
        (lambda: crossgemm.from_gptq(X, X, X, group_size="128"), "group_size must be an integer"),
        (lambda: crossgemm.from_awq(X, X, X, group_size="128"), "group_size must be an integer"),
        (lambda: PACKED.to(torch.float16), "its device alone"),
        (lambda: PACKED.dequantize(torch.int8), "dtype must be a torch float type"),
        (lambda: crossgemm.run(shapes=(16, 16, 16)), "shapes must be a list"),
        (lambda: crossgemm.run(workloads=None), "workloads must be a list"),
        (lambda: crossgemm.run(providers=[len]), "providers must be a list"),
        (lambda: crossgemm.run(plugins=[len]), "plugins must be a list"),
        (lambda: crossgemm.run(variant={"accum": "fast"}), "variant must be text"),
        (lambda: crossgemm.run(repeats=1.5), "repeats must be an integer"),
        (lambda: crossgemm.run(suite=["smoke"]), "suite must be a name"),
        (lambda: crossgemm.run(out=3), "out must be a folder"),
    ],
)
def test_a_wrong_type_says_what_was_expected(call, message):
    with pytest.raises(TypeError, match=message):
        call()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: crossgemm.provider("x", workloads=3), "needs a list of workloads"),
        (lambda: crossgemm.provider("x", workloads=["int8"], prepare=3), "a function as prepare"),
        (lambda: crossgemm.provider("x", workloads=["int8"])(3), "must decorate a function"),
        (lambda: measure_here("triton", "int8", (16, 16)), "malformed shape"),
        (lambda: measure_here("triton", "int8", (16, -1, 16)), "malformed size"),
        (lambda: measure_here("triton", "int8", "1,2x16x16"), "give one"),
        (lambda: measure_here("triton", "int8", (1, 1, 1), {"pad": 1}), "must be text"),
        (lambda: measure_here("triton", "int8", (1, 1, 1), prepare=len), "function of your own"),
    ],
)
def test_a_provider_or_a_benchmark_that_makes_no_sense(call, message):
    with pytest.raises(InputError, match=message):
        call()


@pytest.mark.parametrize("format", OPERAND_FORMATS)
def test_quantizing_a_parameter_records_no_gradient(format):
    results = tree_leaves(quantize(torch.nn.Parameter(X), format))
    assert not any(one.requires_grad for one in results)


@pytest.mark.parametrize("group_size", FORMATS["w4a16"].group_sizes)
@pytest.mark.parametrize("k", [20, 50, 200])
def test_what_unpack_returns_is_enough_to_pack_again(group_size, k):
    weight = quantize_weight(X[:, :k], "w4a16", group_size=group_size, zero_points=True)
    assert torch.equal(pack_weight("w4a16", *weight.unpack()).dequantize(), weight.dequantize())


@pytest.mark.parametrize("format", FORMATS)
def test_weights_pack_without_data_as_in_a_cross_compilation(format):
    weight = pack_weight(format, *quantize_weight(X.to("meta"), format).unpack())
    assert (weight.shape, weight.device.type) == (X.shape, "meta")
