"""Measures one case in the caller's own process, where a kernel may be any closure."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from crossgemm.backends.base import Backend
from crossgemm.backends.interpreter.late import interpreting
from crossgemm.backends.registry import live_backend
from crossgemm.errors import InputError, Uncapturable, Unsupported
from crossgemm.results.schema import Measurement
from crossgemm.suite.arguments import check_experts, shape_text
from crossgemm.suite.measure.case import measure_case
from crossgemm.suite.measure.planning import choose_providers, plan_case
from crossgemm.suite.measure.providers import BUILT_IN, Provider
from crossgemm.suite.plugins.provider import UserKernel, UserProvider
from crossgemm.suite.rivals.provider import rival_providers
from crossgemm.suite.settings import NO_GPU, Settings
from crossgemm.suite.shapes.sweeps import parse_sweep
from crossgemm.suite.workloads.cases import expand_cases


def measure_here(
    kernel: Callable[..., Any] | str,
    workload: str,
    shape: tuple[int, int, int] | str,
    variant: str = "",
    prepare: Callable[..., Any] | None = None,
    *,
    timed: bool = True,
    experts: int | None = None,
    require_gpu: bool = False,
) -> Measurement:
    """`kernel`, a function or a built-in provider's name, makes the first row; vendor, the next."""
    if not isinstance(workload, str) or not isinstance(variant, str):
        raise InputError(f"workload and variant must be text, not {workload!r} and {variant!r}")
    if prepare is not None and (isinstance(kernel, str) or not callable(prepare)):
        raise InputError("prepare must be a function, and goes with a function of your own")
    shapes = parse_sweep(shape_text(shape))
    if len(shapes) > 1:
        raise InputError(f"{shape!r} is {len(shapes)} shapes; give one, and parametrize the test")
    check_experts(experts)
    case, _ = expand_cases([replace(shapes[0], experts=experts or 0)], [workload], variant)[0]
    available: dict[str, Provider] = {one.name: one for one in (*BUILT_IN, *rival_providers())}
    if isinstance(kernel, str):
        name = kernel
    elif callable(kernel):
        name = "kernel"
        available[name] = UserProvider(name, {workload: UserKernel(kernel, prepare)})
    else:
        raise InputError(f"the kernel must be a function or a provider's name, not {kernel!r}")
    settings = Settings((name, "vendor") if timed else (name,), timed=timed)
    providers = choose_providers(available, settings)
    if not providers[0].covers(workload):
        raise Unsupported(f"{name} has no {workload} kernel")
    with _any_backend() as backend:
        if require_gpu and backend.interpreted:
            raise InputError(NO_GPU)
        planned = plan_case(case, providers, backend, settings)
        if planned.too_big and backend.interpreted:  # a skip would let any kernel through
            case = replace(case, m=_cut(case.m), n=_cut(case.n), k=_cut(case.k))
            planned = plan_case(case, providers, backend, settings)
        if planned.refusal:
            raise Unsupported(planned.refusal)
        try:
            return measure_case(case, providers, backend, settings)
        except Uncapturable:
            return measure_case(case, providers, backend, replace(settings, timer="events"))


def _cut(size: int) -> int:
    """Under 512, and as ragged as before for any tile of up to 256."""
    return min(size, 256 + size % 256)


@contextmanager
def _any_backend() -> Iterator[Backend]:
    """With no GPU the interpreter, though the caller has imported Triton without it."""
    try:
        backend = live_backend()
    except ValueError:
        backend = None
    if backend:
        yield backend
        return
    try:
        with interpreting():
            yield live_backend()
    finally:
        live_backend.cache_clear()
