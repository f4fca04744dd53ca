"""matmul is differentiable, and the other ops raise rather than drop a gradient."""

import gc
import weakref

import pytest
import torch
from torch.autograd import forward_ad
from torch.utils._pytree import tree_leaves

import crossgemm
from scripts.host_time import op_arguments

OTHERS = (
    *("scaled_matmul", "dequant_matmul", "swiglu_matmul", "grouped_matmul"),
    *("swiglu_mxfp8", "swiglu_mxfp8_backward"),
)
eager_and_compiled = pytest.mark.parametrize("compiled", [False, True])


def maybe_compiled(function, compiled):
    torch.compiler.reset()
    return torch.compile(function, backend="aot_eager", fullgraph=True) if compiled else function


@pytest.fixture
def draw(backend):
    """Small integers, whose products are exact."""
    torch.manual_seed(0)
    return lambda *shape: torch.randint(-2, 3, shape).half().to(backend.torch_device)


@eager_and_compiled
@pytest.mark.parametrize(
    ("of_a", "of_b", "transposed"),
    [((2, 3, 16), (8, 16), True), ((16,), (16, 8), False), ((2, 5, 16), (2, 16, 8), False)],
)
def test_matmul_has_torchs_gradients(of_a, of_b, transposed, compiled, draw):
    a, b = draw(*of_a).requires_grad_(), draw(*of_b).requires_grad_()

    def gradients(matmul, compiled=False):
        def loss(a, b):
            return matmul(a, b.mT if transposed else b).add_(1).relu().sum()

        return torch.autograd.grad(maybe_compiled(loss, compiled)(a, b), (a, b))

    assert all(map(torch.equal, gradients(crossgemm.matmul, compiled), gradients(torch.matmul)))


def test_one_operand_alone_and_second_derivatives(draw):
    a, b = draw(4, 16), draw(16, 8).requires_grad_()

    def second(matmul):
        (first,) = torch.autograd.grad(matmul(a, b).square().sum(), b, create_graph=True)
        return torch.autograd.grad(first.sum(), b)[0]

    assert torch.equal(second(crossgemm.matmul), second(torch.matmul))


@eager_and_compiled
def test_a_gradient_passes_through_out(compiled, draw):
    a, b, before = draw(4, 16), draw(16, 8).requires_grad_(), draw(4, 16).requires_grad_()

    def loss(b, before):
        buffer = before * 2
        crossgemm.matmul(a, b, out=buffer[:, :8])
        return buffer.sum()

    maybe_compiled(loss, compiled)(b, before).backward()
    assert torch.equal(b.grad, a.sum(0)[:, None].expand(16, 8))
    assert before.grad.tolist() == [[0] * 8 + [2] * 8] * 4


def test_a_reused_out_keeps_no_earlier_call(draw):
    b, out, first = draw(16, 8).requires_grad_(), draw(4, 8), draw(4, 16)
    assert crossgemm.matmul(first, b, out=out) is out
    first = weakref.ref(first.untyped_storage())
    crossgemm.matmul(draw(4, 16), b, out=out)
    gc.collect()
    assert first() is None


def test_autograd_sees_that_out_was_overwritten(draw):
    w, buffer = draw(4, 8).requires_grad_(), draw(4, 8)
    for _ in ("checked", "by its plan"):
        loss = (w * buffer).sum()
        crossgemm.matmul(draw(4, 16), draw(16, 8), out=buffer)
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            loss.backward()


@eager_and_compiled
@pytest.mark.parametrize("name", OTHERS)
def test_the_others_run_and_raise_at_backward(name, compiled, backend):
    op, arguments = getattr(crossgemm, name), list(op_arguments(4, 32, 128, backend)[name])
    expected = tree_leaves(op(*arguments))[0]
    at = 2 if name == "scaled_matmul" else 0
    arguments[at] = arguments[at].detach().requires_grad_()
    found = maybe_compiled(lambda *given: tree_leaves(op(*given))[0].float(), compiled)(*arguments)
    assert torch.equal(found, expected.float())
    with pytest.raises(NotImplementedError, match=f"crossgemm.{name} has no gradient"):
        found.sum().backward()
    with torch.no_grad():
        assert not tree_leaves(op(*arguments))[0].requires_grad


def test_a_tangent_is_refused(draw):
    a = draw(16, 16)
    crossgemm.matmul(a, a)
    with forward_ad.dual_level(), pytest.raises(NotImplementedError, match="forward-mode"):
        crossgemm.matmul(forward_ad.make_dual(a, a), a)
