"""Who runs each case, and whether this device can take it."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence

from crossgemm.backends.base import Backend
from crossgemm.errors import InputError, Unsupported
from crossgemm.specs import Case
from crossgemm.suite.gate.bench import footprint_bytes, least_elements
from crossgemm.suite.measure.case import copy_count
from crossgemm.suite.measure.providers import Provider
from crossgemm.suite.settings import PlannedCase, Settings
from crossgemm.suite.workloads.registry import WORKLOADS
from crossgemm.tuned.record import TUNED_PROVIDERS

# In 128³ tiles a call. Checking a case takes the interpreter 25 to 40 ms for each.
INTERPRETER_STEPS = 1024  # for a case, and for all of a run's cases that are not small
SMALL_STEPS = 64
TOO_LARGE = "needs a GPU, being too large for the interpreter"
ACTIVATION_STEPS = 8  # what a 128² tile counts for where there is no K


def choose_providers(available: Mapping[str, Provider], settings: Settings) -> list[Provider]:
    for name in settings.providers:
        if name not in available:
            raise InputError(f"unknown provider {name!r}; choose from {', '.join(available)}")
    if settings.providers:
        return [available[name] for name in dict.fromkeys(settings.providers)]
    skipped = () if settings.timed else ("crossgemm", "torch", "vendor", "inductor")
    return [one for one in available.values() if one.name not in skipped]


def entering(
    case: Case, providers: Sequence[Provider], backend: Backend, settings: Settings
) -> list[Provider]:
    covering = [provider for provider in providers if provider.enters(case, backend, settings)]
    if not settings.providers and any(provider.is_library(backend) for provider in covering):
        return [provider for provider in covering if provider.name != "inductor"]
    return covering


def for_tuning(
    planned: Sequence[PlannedCase], available: Mapping[str, Provider], settings: Settings
) -> list[PlannedCase]:
    """With only the providers that have configs. Beside a plugin, ours must be named."""
    skipped = TUNED_PROVIDERS if settings.plugins and not settings.providers else ()
    kept = []
    for one in planned:
        names = [name for name in one.providers if available[name].has_configs(one.case.workload)]
        if providers := tuple(name for name in names if name not in skipped):
            kept.append(one._replace(providers=providers))
    idle = [name for name in settings.providers if not any(name in one.providers for one in kept)]
    if idle or not kept:
        who = f"{idle[0]} has no" if idle else "no plugin's provider has"
        raise InputError(f"{who} configs to tune for these workloads; see configs= in the manual")
    return kept


def plan_case(
    case: Case,
    providers: Sequence[Provider],
    backend: Backend,
    settings: Settings,
    refusal: str = "",
) -> PlannedCase:
    """Allocates nothing."""
    covering = entering(case, providers, backend, settings)
    names = tuple(provider.name for provider in covering)
    if refusal:
        return PlannedCase(case, names, refusal)
    if case.workload not in WORKLOADS:
        return PlannedCase(case, names, f"there is no {case.workload} workload")
    if settings.timed and WORKLOADS[case.workload].is_empty(case):
        return PlannedCase(case, names, "an empty product has no time")
    if excess := _beyond_memory(least_elements(case), "over", backend):
        return PlannedCase(case, names, excess, too_big=True)
    try:
        WORKLOADS[case.workload].templates(case, backend)
    except Unsupported as reason:
        return PlannedCase(case, names, str(reason))
    needed = 0
    for workload, outputs in Counter(provider.workload(case) for provider in covering).items():
        copies = copy_count(workload, case, backend, settings)
        needed += footprint_bytes(workload, case, backend, copies, outputs)
    excess = _beyond_memory(needed, "about", backend)
    if not excess and backend.interpreted and _steps(case) > INTERPRETER_STEPS:
        excess = TOO_LARGE
    return PlannedCase(case, names, excess, too_big=bool(excess))


def within_interpreter_budget(planned: Sequence[PlannedCase]) -> list[PlannedCase]:
    """Keeps every small case, and the others from the smallest up until the budget is spent."""
    kept, spent = list(planned), 0
    for index, one in sorted(enumerate(planned), key=lambda pair: _steps(pair[1].case)):
        if not one.refusal and _steps(one.case) > SMALL_STEPS:
            spent += _steps(one.case)
            if spent > INTERPRETER_STEPS:
                refusal = f"{TOO_LARGE} beside this run's other cases"
                kept[index] = one._replace(refusal=refusal, too_big=True)
    return kept


def _beyond_memory(needed: int, roughly: str, backend: Backend) -> str:
    if needed <= (free := backend.free_bytes()):
        return ""
    return (
        f"needs {roughly} {needed / 2**30:.1f} GiB with its references, "
        f"and {free / 2**30:.1f} GiB of memory is free"
    )


def _steps(case: Case) -> int:
    down, across, along = (math.ceil(size / 128) for size in (case.m, case.n, case.k))
    down += min(case.experts, case.m)  # each expert may end in a tile of its own
    return case.batch * down * across * (along or ACTIVATION_STEPS)
