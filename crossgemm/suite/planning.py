"""Shapes times workloads, and which of those cases this device can take."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

from crossgemm.backends.base import Backend
from crossgemm.errors import InputError, Unsupported
from crossgemm.specs import Case, variant_text
from crossgemm.suite.bench import footprint_bytes, least_elements
from crossgemm.suite.measure import copy_count
from crossgemm.suite.providers import Provider
from crossgemm.suite.settings import PlannedCase, Settings
from crossgemm.suite.shapes.shape import Shape
from crossgemm.suite.workloads.base import Workload
from crossgemm.suite.workloads.placement import VIEWS
from crossgemm.suite.workloads.registry import WORKLOADS, find_workloads

INTERPRETER_STEPS = 4096  # 128³ tiles a call, which take it about half a minute
ACTIVATION_STEPS = 8  # what a 128² tile counts for where there is no K
MAX_PAD = 1 << 20


def expand_cases(
    shapes: Sequence[Shape], names: Sequence[str], variant: str
) -> list[tuple[Case, str]]:
    """Each case, and why its source says that it cannot run, if it does.

    A shape that states its type runs as written, unless workloads are named.
    """
    workloads = find_workloads(names)
    options = _parse_variant(variant, workloads)
    cases = []
    for name in dict.fromkeys(names or [*WORKLOADS, *(shape.workload for shape in shapes)]):
        for text in _variants(WORKLOADS.get(name), options) if name else ():
            for shape in shapes:
                if names or shape.workload == name or (not shape.workload and name in WORKLOADS):
                    as_written = shape.workload == name and "dtype" not in options
                    cases.append((_case(shape, name, text, as_written), shape.unsupported))
    return _merged(cases)


def _case(shape: Shape, workload: str, variant: str, as_written: bool) -> Case:
    sizes = shape.m, shape.n, shape.k
    case = Case(workload, *sizes, variant, shape.batch, shape.layout, 0, shape.name, shape.count)
    if as_written and shape.activations and "dtype" in case.options:
        return replace(case, variant=variant_text(case.options | {"dtype": shape.activations}))
    return case


def _merged(cases: list[tuple[Case, str]]) -> list[tuple[Case, str]]:
    """Rows that differ in type can make the same case, which a run file holds once."""
    merged: dict[tuple[Case, str], tuple[Case, str]] = {}
    for case, refusal in cases:
        key = case, case.name
        if key in merged and bool(refusal) == bool(merged[key][1]):
            merged[key] = replace(case, count=case.count + merged[key][0].count), refusal
        elif key not in merged or not refusal:
            merged[key] = case, refusal
    return list(merged.values())


def choose_providers(available: Mapping[str, Provider], settings: Settings) -> list[Provider]:
    for name in settings.providers:
        if name not in available:
            raise InputError(f"unknown provider {name!r}; choose from {', '.join(available)}")
    if settings.providers:
        return [available[name] for name in dict.fromkeys(settings.providers)]
    skipped = () if settings.timed else ("torch", "vendor", "inductor")
    return [one for one in available.values() if one.name not in skipped]


def plan_case(
    case: Case,
    providers: Sequence[Provider],
    backend: Backend,
    settings: Settings,
    refusal: str = "",
) -> PlannedCase:
    """Allocates nothing."""
    covering = [provider for provider in providers if provider.enters(case, settings)]
    names = tuple(provider.name for provider in covering)
    if refusal:
        return PlannedCase(case, names, refusal)
    if case.workload not in WORKLOADS:
        return PlannedCase(case, names, f"there is no {case.workload} workload")
    if settings.timed and WORKLOADS[case.workload].is_empty(case):
        return PlannedCase(case, names, "an empty product has no time")
    if excess := _too_big(case, covering, backend, settings, quickly=True):
        return PlannedCase(case, names, excess, too_big=True)
    try:
        WORKLOADS[case.workload].templates(case, backend)
    except Unsupported as reason:
        return PlannedCase(case, names, str(reason))
    excess = _too_big(case, covering, backend, settings, quickly=False)
    return PlannedCase(case, names, excess, too_big=bool(excess))


def _too_big(
    case: Case, providers: Sequence[Provider], backend: Backend, settings: Settings, quickly: bool
) -> str:
    needed = least_elements(case)
    if not quickly:
        workloads = [provider.workload(case) for provider in providers]
        needed = sum(
            footprint_bytes(
                workload,
                case,
                backend,
                copy_count(workload, case, backend, settings),
                workloads.count(workload),
            )
            for workload in set(workloads)
        )
    free = backend.free_bytes()
    if needed > free:
        return (
            f"needs {'over' if quickly else 'about'} {needed / 2**30:.1f} GiB with its references, "
            f"and {free / 2**30:.1f} GiB of memory is free"
        )
    if not quickly and backend.interpreted and _steps(case) > INTERPRETER_STEPS:
        return "needs a GPU, being too large for the interpreter"
    return ""


def _steps(case: Case) -> int:
    down, across, along = (math.ceil(size / 128) for size in (case.m, case.n, case.k))
    down += min(case.experts, case.m)  # each expert may end in a tile of its own
    return case.batch * down * across * (along or ACTIVATION_STEPS)


def _parse_variant(text: str, workloads: Sequence[Workload]) -> dict[str, str]:
    known = {f"view={view}" for view in VIEWS if view}
    known |= {pair for one in workloads for pair in _all_options(one)}
    options: dict[str, str] = {}
    for pair in text.replace(",", " ").split():
        key, _, value = pair.partition("=")
        is_pad = key == "pad" and re.fullmatch("[0-9]{1,9}", value) and int(value) <= MAX_PAD
        if pair not in known and not is_pad:
            choices = ", ".join([*sorted(known), "pad=ELEMENTS"])
            raise InputError(f"unknown variant {pair!r} for these workloads; choose from {choices}")
        if options.setdefault(key, value) != value:
            raise InputError(f"--variant gives {key} twice; leave it out to run every value")
    if options.get("view") == "sliced" and "pad" in options:
        raise InputError("--variant takes view=sliced or pad, not both: each sets the rows' pitch")
    return options


def _variants(workload: Workload | None, wanted: dict[str, str]) -> list[str]:
    """The workload's variants, with whichever wanted options it has and those common to all."""
    texts = []
    for text in workload.variants if workload else ("",):
        options = dict(pair.split("=") for pair in text.split())
        chosen = {key: value for key, value in wanted.items() if key in (*options, "view", "pad")}
        texts.append(variant_text(options | chosen))
    return list(dict.fromkeys(texts))


def _all_options(workload: Workload) -> list[str]:
    return " ".join(workload.variants + workload.other_variants).split()
