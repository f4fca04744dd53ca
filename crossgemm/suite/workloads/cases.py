"""Shapes times workloads times variants."""

import re
from collections.abc import Sequence
from dataclasses import replace

from crossgemm.backends.base import Backend
from crossgemm.errors import InputError
from crossgemm.results.experts import grouped_form
from crossgemm.specs import MOST_EXPERTS, Case, variant_text
from crossgemm.suite.shapes.shape import DEFAULT_EXPERTS, Shape, nothing_to_time
from crossgemm.suite.workloads.base import Workload
from crossgemm.suite.workloads.placement import VIEWS
from crossgemm.suite.workloads.registry import WORKLOADS, find_workloads

MAX_PAD = 1 << 20
NUMBERED = {"pad": "pad=ELEMENTS", "top_k": "top_k=EXPERTS"}
BATCHED = ("int8", "int8-scaled", "fp8-tensor", "fp8-row")  # of the formats with no grouped form
LAYERS = {"swiglu": "gate_up", "moe": "expert", "activation": "gate_up"}


def expand_cases(
    shapes: Sequence[Shape], names: Sequence[str], variant: str, backend: Backend | None = None
) -> list[tuple[Case, str]]:
    """Each case, and why its source says that it cannot run, if it does.

    A shape that states its type runs as written, unless workloads are named. Given a backend, the
    others leave out the workloads that are not usual on it.
    """
    workloads = find_workloads(names)
    taken = {
        name: [shape for shape in shapes if _takes(name, shape, is_named=bool(names))]
        for name in dict.fromkeys(names or [*WORKLOADS, *(shape.workload for shape in shapes)])
        if name
    }
    for workload in workloads:
        if backend and not names and not workload.is_usual(backend):
            taken[workload.name] = [shape for shape in taken[workload.name] if shape.workload]
    _check_use(shapes, taken, names)
    # What only a fused workload knows is a mistake unless that workload runs.
    running = [one for one in workloads if one.family == "gemm" or taken[one.name]]
    routed = [shape for name, own in taken.items() if _family(name) == "moe" for shape in own]
    for name, own in taken.items():
        if (form := grouped_form(name, {})) and any(shape.grouped for shape in own):
            running.append(WORKLOADS[form[0]])
    options = _parse_variant(variant, running)
    if "top_k" in options and all("top_k" in shape.fixed for shape in routed):
        raise InputError("--variant top_k applies to --shape; these layers state theirs")
    # Formats can share a grouped case with each other, and with a moe workload that is named.
    jobs = dict.fromkeys(
        _as_experts(shape, name, text, options) if shape.grouped else (shape, name, text)
        for name, own in taken.items()
        for text, shape in _each_variant(WORKLOADS.get(name), own, options)
    )
    return _merged(
        [
            _case(shape, name, text, shape.workload == name and "dtype" not in options)
            for shape, name, text in jobs
        ]
    )


def _as_experts(
    shape: Shape, workload: str, variant: str, options: dict[str, str]
) -> tuple[Shape, str, str]:
    """A routed layer in the format's grouped workload, else as a batch, else expert by expert."""
    if shape.grouped and (form := grouped_form(workload, _options(variant))):
        return shape.grouped, form[0], _variants(WORKLOADS[form[0]], options | form[1])[0]
    if workload not in BATCHED:
        shape = replace(shape, batch=1, count=shape.count * shape.batch)
    return shape, workload, variant


def _each_variant(
    workload: Workload | None, shapes: Sequence[Shape], options: dict[str, str]
) -> list[tuple[str, Shape]]:
    pairs = [(text, shape) for text in _variants(workload, options) for shape in shapes]
    for shape in (shape for shape in shapes if shape.also):
        usual = _variants(workload, options)
        further = _variants(workload, _options(shape.also) | options)
        pairs += [(text, shape) for text in further if text not in usual]
    return pairs


def _options(variant: str) -> dict[str, str]:
    return dict(pair.split("=") for pair in variant.split())


def _family(workload: str) -> str:
    return WORKLOADS[workload].family if workload in WORKLOADS else "gemm"


def _takes(workload: str, shape: Shape, is_named: bool) -> bool:
    family = _family(workload)
    if shape.family:
        return shape.family == family and workload in WORKLOADS
    if _is_activation(shape) and family != "activation":
        return False
    if is_named or shape.workload:
        return is_named or shape.workload == workload
    return family == "gemm" and workload in WORKLOADS


def _is_activation(shape: Shape) -> bool:
    """A file's row with no K is flagged instead, since one row must not stop a whole log."""
    return shape.k == 0 and not shape.unsupported


def _check_use(
    shapes: Sequence[Shape], taken: dict[str, list[Shape]], names: Sequence[str]
) -> None:
    families = {_family(name) for name, own in taken.items() if any(not s.family for s in own)}
    for shape in (shape for shape in shapes if not shape.family):
        if _is_activation(shape) and not shape.workload and "activation" not in families:
            raise InputError(
                f"shape '{shape.m}x{shape.n}x0': K must be 1 or more, "
                f"except for {_members('activation')}"
            )
        if shape.experts and not shape.from_file and "moe" not in families:
            raise InputError(f"--experts applies to {_members('moe')}")
    for name in names:
        if taken[name]:
            continue
        if any(shape.family for shape in shapes):  # a suite has shapes for every family
            layers = LAYERS[_family(name)]
            raise InputError(f"{name} runs a model's {layers} layers, and this model has none")
        raise InputError(f"{name} needs a shape whose K is 1 or more")


def _members(family: str) -> str:
    names = ", ".join(name for name, one in WORKLOADS.items() if one.family == family)
    return f"the {family} workloads, which --workload must name ({names})"


def _case(shape: Shape, workload: str, variant: str, as_written: bool) -> tuple[Case, str]:
    family, k, refusal = _family(workload), shape.k, shape.unsupported
    if family == "activation":
        k, refusal = 0, "" if refusal == nothing_to_time("K") else refusal
    experts = (shape.experts or DEFAULT_EXPERTS) if family == "moe" else 0
    if family == "moe" and shape.fixed:
        usual, fixed = _options(variant), _options(shape.fixed)
        known = [key for key in fixed if key in usual or key == "top_k"]
        variant = variant_text(usual | {key: fixed[key] for key in known})
    sizes = shape.m, shape.n, k
    case = Case(
        workload, *sizes, variant, shape.batch, shape.layout, experts, shape.name, shape.count
    )
    if as_written and shape.activations and "dtype" in case.options:
        case = replace(case, variant=variant_text(case.options | {"dtype": shape.activations}))
    return case, refusal


def _merged(cases: list[tuple[Case, str]]) -> list[tuple[Case, str]]:
    """Rows that differ in type, or in a dropped K, can make one case, which a run holds once."""
    merged: dict[tuple[Case, str], tuple[Case, str]] = {}
    for case, refusal in cases:
        key = case, case.name
        if key in merged and bool(refusal) == bool(merged[key][1]):
            merged[key] = replace(case, count=case.count + merged[key][0].count), refusal
        elif key not in merged or not refusal:
            merged[key] = case, refusal
    return list(merged.values())


def _parse_variant(text: str, workloads: Sequence[Workload]) -> dict[str, str]:
    known = {f"view={view}" for view in VIEWS if view}
    known |= {pair for one in workloads for pair in _all_options(one)}
    numbers = {"pad": range(MAX_PAD + 1)}
    if any(one.family == "moe" for one in workloads):
        numbers["top_k"] = range(1, MOST_EXPERTS + 1)
    options: dict[str, str] = {}
    for pair in text.replace(",", " ").split():
        key, _, value = pair.partition("=")
        if re.fullmatch("[0-9]{1,9}", value) and int(value) in numbers.get(key, ()):
            value = str(int(value))
        elif pair not in known:
            choices = ", ".join([*sorted(known), *(NUMBERED[key] for key in numbers)])
            raise InputError(f"unknown variant {pair!r} for these workloads; choose from {choices}")
        if options.setdefault(key, value) != value:
            raise InputError(f"--variant gives {key} twice; leave it out to run every value")
    if options.get("view") == "sliced" and "pad" in options:
        raise InputError("--variant takes view=sliced or pad, not both: each sets the rows' pitch")
    return options


def _variants(workload: Workload | None, wanted: dict[str, str]) -> list[str]:
    """The workload's variants, with whichever wanted options it has and those common to all."""
    known = _all_options(workload) if workload else []
    common = ("view", "pad", "top_k") if workload and workload.family == "moe" else ("view", "pad")
    chosen = {
        key: value for key, value in wanted.items() if key in common or f"{key}={value}" in known
    }
    chosen = (workload.implied_options(chosen) if workload else {}) | chosen
    usual = workload.variants if workload else ("",)
    return list(dict.fromkeys(variant_text(_options(text) | chosen) for text in usual))


def _all_options(workload: Workload) -> list[str]:
    return [f"{key}={value}" for key, values in workload.options.items() for value in values]
