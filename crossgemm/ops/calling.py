"""Runs an op: checked in full the first time that a signature is seen, and by its plan after."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from threading import Lock
from typing import Any, NamedTuple, Protocol

import torch
from torch.autograd import forward_ad
from torch.autograd.graph import increment_version
from torch.compiler import is_compiling
from triton import knobs

from crossgemm.backends.base import Backend
from crossgemm.backends.registry import live_backend
from crossgemm.kernels.launch import Launch, current_stream
from crossgemm.ops import gradients
from crossgemm.ops.counters import counters_of
from crossgemm.ops.plan import Plan, can_plan
from crossgemm.ops.selection import remembered_config
from crossgemm.ops.signature import Slots, sign
from crossgemm.specs import KernelConfig, Problem

MOST_PLANS = 4096

_plans: dict[tuple[Any, ...], Plan] = {}
_changing_plans = Lock()
_forced: ContextVar[KernelConfig | None] = ContextVar("forced", default=None)


class Call(Protocol):
    """An op's checked arguments, with its outputs."""

    @property
    def result(self) -> Any: ...

    @property
    def outputs(self) -> dict[int, torch.Tensor]:
        """The tensors of the result, by slot."""

    def trace(self) -> None:
        """Shows torch.compile one opaque operator: it cannot know the addresses of a launch."""

    def bind(self, backend: Backend, counters: Callable[[int], torch.Tensor]) -> Launch | None:
        """None if the result needs no kernel, and is ready."""


class Op(NamedTuple):
    """`check` and `slots` take the op's arguments, with any `out` as a keyword."""

    check: Callable[..., Call]
    slots: Callable[..., Slots]
    attach: gradients.Attach | None = None  # None if the result is meant to be detached


@contextmanager
def forced(config: KernelConfig) -> Iterator[None]:
    """Inside, every op launches this config in place of its own choice."""
    token = _forced.set(config)
    try:
        yield
    finally:
        _forced.reset(token)


def config_for(backend: Backend, problem: Problem) -> KernelConfig:
    return _forced.get() or remembered_config(backend, problem)


def forget_choices() -> None:
    """Makes the ops read the tuning records again."""
    remembered_config.cache_clear()
    with _changing_plans:
        _plans.clear()


def call_op(op: Op, *arguments: Any, **keywords: Any) -> Any:
    tensors, parts = op.slots(*arguments, **keywords)
    if is_compiling():
        if gradients.wants_gradient(tensors):
            return _with_gradient(op, arguments, keywords)
        call = op.check(*arguments, **keywords)
        call.trace()
        return call.result
    parts += (op.check, _forced.get(), knobs.runtime.debug, knobs.compilation.instrumentation_mode)
    if forward_ad._current_level >= 0 and op.attach:
        gradients.refuse_tangents(tensors)
    try:
        addresses = sign(tensors, parts)
        plan = _plans.get(key := tuple(parts))
    except (RuntimeError, TypeError):  # the checks will say what is wrong with that argument
        addresses = None
    if addresses is None:
        if gradients.wants_gradient(tensors):
            return _with_gradient(op, arguments, keywords)
        return _launch(op.check(*arguments, **keywords), None, tensors)
    if plan is not None and (result := plan.run(tensors, addresses)) is not None:
        return result
    return _launch(op.check(*arguments, **keywords), key, tensors)


def _with_gradient(op: Op, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    """A given `out` is filled by a copy, for which autograd knows every rule."""
    out = keywords.get("out")
    if out is not None:
        keywords = {**keywords, "out": gradients.stand_in(out)}
    with torch.no_grad():
        result = call_op(op, *arguments, **keywords)
    if op.attach is None:
        return result
    tensors, _ = op.slots(*arguments, **{**keywords, "out": None})
    return gradients.attached(result, op.attach, [one for one in tensors if one is not None], out)


def _launch(call: Call, key: tuple[Any, ...] | None, given: list[Any]) -> Any:
    device = given[0].device
    backend = live_backend(device)

    def counters(count: int) -> torch.Tensor:
        return counters_of(backend, device).zeroed(count, current_stream())

    # A kernel is launched on the current device, wherever the tensors are.
    with nullcontext() if backend.interpreted else backend.runtime.device(device):
        if launch := call.bind(backend, counters):
            launch()
            increment_version(call.outputs.values())
            if key is not None and can_plan(launch, given):
                _remember(key, Plan(launch, backend, given, call.outputs))
    return call.result


def _remember(key: tuple[Any, ...], plan: Plan) -> None:
    with _changing_plans:
        _plans[key] = plan
        if len(_plans) > MOST_PLANS:
            del _plans[next(iter(_plans))]
