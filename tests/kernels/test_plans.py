"""A repeated call skips the checks and Triton's binder, and nothing else may differ."""

import gc
import subprocess
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
from torch.utils._pytree import tree_leaves

import crossgemm
from crossgemm.ops import calling
from crossgemm.specs import KernelConfig
from scripts.host_time import SHAPES, op_arguments
from tests.commands import environment


@pytest.fixture(autouse=True)
def checked(monkeypatch):
    """The calls that no plan served."""
    calls, launch = [], calling._launch
    monkeypatch.setattr(calling, "_plans", {})
    monkeypatch.setattr(calling, "_launch", lambda *given: calls.append(1) or launch(*given))
    return calls


@pytest.fixture
def draw(backend):
    """Small integers, whose products are exact."""
    return lambda *shape: torch.randint(-3, 4, shape).half().to(backend.torch_device)


def every_op(arguments):
    return [getattr(crossgemm, name)(*given) for name, given in arguments.items()]


def bits(results):
    return [
        (one.dtype, one.shape, one.stride(), one.view(torch.uint8).cpu().numpy().tobytes())
        for one in tree_leaves(results)
    ]


def is_product(result, a, b):
    return torch.equal(result.float(), a.float() @ b.float())


def test_each_op_repeats_on_other_tensors_by_its_plan(backend, checked):
    shape = (16, 128, 128) if backend.interpreted else SHAPES[0]  # whose kernels are used below
    first, second = (op_arguments(*shape, backend) for _ in range(2))
    expected = bits(every_op(second))
    calling._plans.clear()
    assert bits(every_op(first)) != expected
    checked.clear()
    assert bits(every_op(second)) == expected
    assert not checked


@pytest.mark.triton
@pytest.mark.parametrize("addressing", ["pointers", "host_descriptors"])
def test_split_k_gets_new_scratch(addressing, draw, checked, monkeypatch):
    config = KernelConfig(16, 16, 32, 4, 2, addressing, "split_k", split_k=2)
    monkeypatch.setattr(calling, "remembered_config", lambda backend, problem: config)
    for _ in range(3):
        a, b = draw(16, 64), draw(16, 64).T
        assert is_product(crossgemm.matmul(a, b), a, b)
    assert len(checked) == 1


def test_one_tensor_as_both_operands_and_then_two(draw, checked):
    a, b = draw(16, 16), torch.nn.Parameter(draw(16, 16))
    for left, right in ((a, a), (a, b), (b, b), (b, a)):
        assert is_product(crossgemm.matmul(left, right), left, right)
    assert len(checked) == 2


def test_a_sign_an_alignment_or_a_subclass_is_another_signature(draw, checked):
    class Subclass(torch.Tensor):
        pass

    a, b = draw(16, 16), draw(16, 16)
    crossgemm.matmul(a, b)
    for other in (a._neg_view(), draw(257)[1:].view(16, 16), a.as_subclass(Subclass)) * 2:
        assert is_product(crossgemm.matmul(other, b), other, b)
    assert len(checked) == 6  # only the misaligned one has a plan


def test_scales_with_gaps_are_copied_on_every_call(draw):
    a, b = (draw(16, 32).to(torch.int8) for _ in range(2))
    for _ in range(2):
        scale_a, scale_b = draw(16, 2).float()[:, :1], draw(1, 16).float().sign()
        result = crossgemm.scaled_matmul(a, b.T, scale_a, scale_b, out_dtype=torch.float16)
        assert is_product(result, a * scale_a, b.T * scale_b)


def test_a_plan_hides_no_error(draw):
    a = draw(16, 16)
    crossgemm.matmul(a, a)
    with pytest.raises(TypeError, match="b must be a dense tensor"):
        crossgemm.matmul(a, a.to_sparse())
    with pytest.raises(TypeError, match="must share a type"):
        crossgemm.matmul(a, a.view(torch.bfloat16))
    with pytest.raises(ValueError, match="but b is on meta"):
        crossgemm.matmul(a, a.to("meta"))


def test_plans_are_few_and_keep_no_tensor(draw, monkeypatch):
    monkeypatch.setattr(calling, "MOST_PLANS", 2)
    for m in (2, 3, 4):
        tensors = [draw(m, 16), draw(16, 16)]
        tensors.append(crossgemm.matmul(*tensors))
    storages = [weakref.ref(one.untyped_storage()) for one in tensors]
    del tensors
    gc.collect()
    assert len(calling._plans) == 2
    assert [one() for one in storages] == [None] * 3


def placed_in(output, tensor):
    """A tensor like this one, 16 bytes into the output."""
    memory = output.as_strided([output.numel()], [1]).view(torch.uint8)[16:]
    return memory[: tensor.nbytes].view(tensor.dtype).as_strided(tensor.shape, tensor.stride())


def test_no_output_may_overlap_an_input_or_another_output(backend, draw, checked):
    fp8 = getattr(torch, backend.fp8_dtype)
    a, scale_a = crossgemm.quantize(draw(16, 128), "fp8-block", fp8_dtype=fp8)
    half = draw(2, 128, 128).to(fp8), scale_a.new_ones(2, 1, 1)
    weight = crossgemm.pack_swiglu(half[0], half[0], scales=(half[1], half[1]))
    offsets, index = (torch.arange(n, dtype=torch.int32, device=a.device) for n in (2, 16))
    given = {"a": a, "b": weight, "offsets": offsets, "index": index, "scale_a": scale_a}
    codes, scales = out = crossgemm.grouped_matmul(**given)
    inside_weight = placed_in(weight._rows, codes), scales
    for has_plan in (False, True):
        for changes, message in (
            *(
                ({name: placed_in(codes, given[name])}, rf"out\[0\] shares memory with {name},")
                for name in ("offsets", "index", "scale_a")
            ),
            ({"offsets": placed_in(scales, offsets)}, r"out\[1\] shares memory with offsets"),
            ({"out": inside_weight}, r"out\[0\] shares memory with the weight,"),
            ({"out": (codes, placed_in(codes, scales))}, r"out\[0\] shares memory with out\[1\]"),
        ):
            with pytest.raises(ValueError, match=message):
                crossgemm.grouped_matmul(**given | {"out": out} | changes)
        checked.clear()
        result = crossgemm.grouped_matmul(**given, out=out)
        assert result[0] is codes and result[1] is scales and has_plan != bool(checked)


@pytest.mark.parametrize(("field", "name"), [("_scales", "scales"), ("_zeros", "zero points")])
def test_out_may_not_overlap_a_packed_weight(field, name, draw):
    weight = crossgemm.quantize_weight(draw(16, 128), "w4a16", zero_points=True)
    with pytest.raises(ValueError, match=f"out shares memory with the weight's {name}"):
        crossgemm.dequant_matmul(draw(1, 128), weight, out=getattr(weight, field))


@pytest.mark.triton
def test_a_plan_launches_a_compiled_kernel_as_the_jit_does():
    command = [sys.executable, Path(__file__).with_name("recorded_launches.py")]
    done = subprocess.run(command, capture_output=True, text=True, env=environment(), timeout=300)
    assert done.returncode == 0, done.stderr


@pytest.mark.gpu
def test_each_op_gives_the_same_bits_however_it_is_launched(backend, checked):
    def arguments(seed):
        torch.manual_seed(seed)
        decode, large = (op_arguments(*shape, backend) for shape in SHAPES)
        return decode, {"matmul": large["matmul"]}

    def run(given):
        return [every_op(one) for one in given]

    first, second = arguments(0), arguments(1)
    expected = bits(run(second))
    calling._plans.clear()
    assert bits(run(first)) != expected
    checked.clear()
    assert bits(run(second)) == expected

    with ThreadPoolExecutor(1, initializer=backend.synchronize) as thread:
        assert bits(thread.submit(run, second).result()) == expected

    with backend.private_stream():
        assert bits(run(second)) == expected
        if backend.has_graphs:
            results = []
            replay = backend.capture(lambda: results.append(run(second)))
            for _ in range(2):
                for one in tree_leaves(results):
                    one.view(torch.uint8).zero_()
                replay()
                assert bits(results) == expected
    assert not checked

    torch.compiler.reset()
    compiled = torch.compile(run, fullgraph=True)
    for _ in range(2):
        assert bits(compiled(second)) == expected


def test_a_lazily_negated_scale_counts_and_such_an_output_is_refused(draw):
    a, b = (draw(16, 32).to(torch.int8) for _ in range(2))
    scale_a, scale_b = draw(16, 1).float()._neg_view(), draw(1, 16).float().sign()
    for _ in range(2):
        result = crossgemm.scaled_matmul(a, b.T, scale_a, scale_b, out_dtype=torch.float16)
        assert is_product(result, a * scale_a, b.T * scale_b)
    with pytest.raises(ValueError, match="out is a lazily negated view"):
        crossgemm.scaled_matmul(a, b.T, scale_a, scale_b, out=result._neg_view())
