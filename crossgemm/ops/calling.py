"""Runs an op: checked in full the first time that a signature is seen, and by its plan after."""

from collections.abc import Callable
from contextlib import nullcontext, suppress
from threading import Lock
from typing import Any, Protocol

import torch
from triton import knobs

from crossgemm.backends.base import Backend
from crossgemm.backends.registry import live_backend
from crossgemm.kernels.launch import Launch
from crossgemm.ops.counters import Counters
from crossgemm.ops.plan import Plan, Unplannable
from crossgemm.ops.signature import sign

MOST_PLANS = 4096

_plans: dict[tuple[Any, ...], Plan] = {}
_changing_plans = Lock()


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
    parts = [check, knobs.runtime.debug, knobs.compilation.instrumentation_mode]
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
        taken.append((count, Counters(backend, device).zeroed(count)))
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
