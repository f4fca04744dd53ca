"""Runs an op: checked in full the first time that a signature is seen, and by its plan after."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from contextvars import ContextVar
from threading import Lock
from typing import Any, Protocol

import torch
from triton import knobs
from triton.runtime import driver

from crossgemm.backends.base import Backend
from crossgemm.backends.registry import live_backend
from crossgemm.kernels.launch import Launch
from crossgemm.ops.counters import counters_of
from crossgemm.ops.plan import Plan, Unplannable
from crossgemm.ops.selection import remembered_config
from crossgemm.ops.signature import sign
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
    def inputs(self) -> dict[str, torch.Tensor]:
        """Each by the name that the caller knows."""

    def trace(self) -> None:
        """Shows torch.compile one opaque operator: it cannot know the addresses of a launch."""

    def bind(self, backend: Backend, counters: Callable[[int], torch.Tensor]) -> Launch | None:
        """None if the result needs no kernel, and is ready."""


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


def call_op(check: Callable[..., Call], *arguments: Any, **keywords: Any) -> Any:
    if torch.compiler.is_compiling():
        call = check(*arguments, **keywords)
        call.trace()
        return call.result
    return call_eagerly(check, arguments, keywords)


def call_eagerly(
    check: Callable[..., Call], arguments: tuple[Any, ...], keywords: dict[str, Any]
) -> Any:
    """Every call with one `check` must give the same keywords, in the same order."""
    parts = [check, _forced.get(), knobs.runtime.debug, knobs.compilation.instrumentation_mode]
    tensors: list[torch.Tensor] = []
    addresses: list[int] = []
    try:
        signed = sign((*arguments, *keywords.values()), parts, tensors, addresses)
    except RuntimeError:  # the checks will say what is wrong with that tensor
        signed = False
    if not signed:
        return _launch(check(*arguments, **keywords), None, [])
    if len(set(addresses)) < len(addresses):  # a plan cannot tell such tensors apart
        parts.append(tuple(map(addresses.index, addresses)))
    key = tuple(parts)
    plan = _plans.get(key)
    if plan is not None and (result := plan.run(tensors, addresses)) is not None:
        return result
    return _launch(check(*arguments, **keywords), key, tensors)


def _launch(call: Call, key: tuple[Any, ...] | None, given: list[torch.Tensor]) -> Any:
    inputs = list(call.inputs.values())
    device = inputs[0].device
    backend = live_backend(device)
    taken: list[tuple[int, torch.Tensor]] = []

    def take_counters(count: int) -> torch.Tensor:
        stream = None if backend.interpreted else driver.active.get_current_stream(device.index)
        taken.append((count, counters_of(backend, device).zeroed(count, stream)))
        return taken[-1][1]

    # Triton launches on the current device, wherever the tensors are.
    with nullcontext() if backend.interpreted else backend.runtime.device(device):
        if launch := call.bind(backend, take_counters):
            launch()
            if key is not None:
                with suppress(Unplannable):
                    _remember(key, Plan(launch, backend, given, inputs, taken))
    return call.result


def _remember(key: tuple[Any, ...], plan: Plan) -> None:
    with _changing_plans:
        _plans[key] = plan
        if len(_plans) > MOST_PLANS:
            del _plans[next(iter(_plans))]
