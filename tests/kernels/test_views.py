"""Leading dimensions, and outputs that lie close to inputs."""

import itertools
import random

import pytest
import torch
from torch.utils._pytree import tree_leaves

import crossgemm
from crossgemm.ops.overlap import overlaps, overlaps_itself
from scripts.host_time import op_arguments


def bytes_of(view):
    indices = itertools.product(*map(range, view.shape))
    starts = [sum(map(int.__mul__, index, view.stride())) * view.itemsize for index in indices]
    return [view.data_ptr() + start + byte for start in starts for byte in range(view.itemsize)]


def test_overlap_is_exact():
    draw, memory, answers = random.Random(0), torch.empty(1024, dtype=torch.uint8), set()

    def view():
        rank, typed = draw.randint(0, 3), memory.view(draw.choice([torch.int8, torch.float32]))
        shape, strides = ([draw.randint(0, most) for _ in range(rank)] for most in (4, 15))
        return typed.as_strided(shape, strides, draw.randint(0, 12))

    for _ in range(1000):
        first, second = view(), view()
        own = bytes_of(first)
        wanted = bool(set(own) & set(bytes_of(second))), len(set(own)) < len(own)
        assert (overlaps(first, second), overlaps_itself(first)) == wanted
        answers.add(wanted)
    assert len(answers) == 4


def test_views_with_gaps_may_interleave_but_not_overlap(backend):
    buffer, b = (torch.randint(-2, 3, (rows, 128)).half() for rows in (20, 64))
    buffer, b = buffer.to(backend.torch_device), b[:, :64].to(backend.torch_device)
    a = buffer[:19, :64]
    for _ in ("checked", "by its plan"):
        for out in (buffer[1:, :64], buffer[:19, 56:120]):
            with pytest.raises(ValueError, match="out shares memory with a"):
                crossgemm.matmul(a, b, out=out)
        assert torch.equal(crossgemm.matmul(a, b, out=buffer[1:, 64:]), a @ b)
    with pytest.raises(ValueError, match="out is a view whose elements share memory"):
        crossgemm.matmul(a, b, out=buffer.clone().as_strided((19, 64), (32, 1)))


def calls(backend):
    """Each op's arguments for six rows, and which of them have those rows."""
    given = op_arguments(6, 32, 256, backend)
    x, w = given["matmul"]
    fp8 = {"fp8_dtype": getattr(torch, backend.fp8_dtype)}
    a, scale_a = crossgemm.quantize(x, "fp8-block", **fp8)
    b, scale_b = crossgemm.quantize(w, "fp8-block", operand="b", **fp8)
    gated = crossgemm.pack_swiglu(b.T, b.T, scales=(scale_b.T, scale_b.T))
    rows = {"scaled_matmul": (0, 2), "swiglu_mxfp8_backward": (0, 1)}
    yield from ((name, arguments, rows.get(name, (0,))) for name, arguments in given.items())
    yield "scaled_matmul", (a, b, scale_a, scale_b), (0, 2)
    yield "scaled_matmul", (a, b, scale_a[0, 0], given["scaled_matmul"][3]), (0,)
    yield "swiglu_matmul", (a, gated, scale_a), (0, 2)


@pytest.mark.parametrize(
    "arrange",
    [
        lambda rows: rows.unflatten(0, (2, 3)),
        lambda rows: rows.unflatten(0, (2, 3)).transpose(0, 1),  # needs a copy
        lambda rows: rows[0],
    ],
    ids=["[B,S,K]", "[S,B,K]", "[K]"],
)
def test_activations_may_have_any_leading_dimensions(arrange, backend):
    for name, arguments, rows in calls(backend):
        op = getattr(crossgemm, name)
        arranged = [arrange(one) if at in rows else one for at, one in enumerate(arguments)]
        flat = [
            one.reshape(-1, one.shape[-1]) if at in rows else one for at, one in enumerate(arranged)
        ]
        expected = tree_leaves(op(*flat))
        for _ in ("checked", "by its plan"):
            for found, wanted in zip(tree_leaves(op(*arranged)), expected, strict=True):
                assert found.shape == (*arranged[0].shape[:-1], wanted.shape[-1]), name
                assert torch.equal(found.float().reshape(wanted.shape), wanted.float()), name


def test_the_rows_of_out_must_be_evenly_spaced(backend):
    a, b, out = (torch.ones(2, 4, 16).half().to(backend.torch_device) for _ in range(3))
    assert crossgemm.matmul(a, b[0].T, out=out[..., :4]).unique().tolist() == [16]
    with pytest.raises(ValueError, match="evenly spaced"):
        crossgemm.matmul(a[:, :3], b[0].T, out=out[:, :3, :4])
