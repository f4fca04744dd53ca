"""GEMM time per forward pass: a model's layers, each weighted by how often it is called."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from crossgemm.results.experts import is_grouped_form
from crossgemm.results.reports.labels import USUAL_OPTIONS
from crossgemm.results.result import CaseResults, Result
from crossgemm.results.schema import OURS
from crossgemm.results.summary import providers_of
from crossgemm.results.sweep import Sweep

# As in "llama3-8b/qkv tokens=16". The model's own name may hold slashes.
LAYER_NAME = re.compile(r"(?P<model>.+)/(?P<layer>[^/ ]+) (?P<settings>tokens=\S+( \w+=\S+)*)")


@dataclass(frozen=True)
class ForwardPass:
    model: str
    settings: str  # such as "tokens=16 tp=2"
    workload: str
    variant: str
    provider: str
    total_us: float | None
    gap: str  # why there is no total
    stood_in: str  # who ran the layers that the provider lacks, such as "vendor for qkv, o"
    experts: str  # how routed layers ran, where the format has no grouped kernel of its own


def forward_passes(sweep: Sweep) -> list[ForwardPass]:
    passes: dict[tuple[str, str, str, str], dict[str, CaseResults]] = {}
    grouped: dict[tuple[str, str], list[tuple[str, CaseResults]]] = {}
    model_layers: dict[str, dict[str, None]] = {}
    shown = {entry.case.workload for entry in sweep.cases}
    # A hidden workload may hold the experts of one that is shown.
    for entry in (*sweep.cases, *sweep.hidden) if sweep.is_measured else ():
        case, name = entry.case, LAYER_NAME.fullmatch(entry.case.name)
        if not name:
            continue
        model_layers.setdefault(name["model"], {})[name["layer"]] = None
        if case.experts:
            grouped.setdefault((name["model"], name["settings"]), []).append((name["layer"], entry))
        elif case.workload in shown - USUAL_OPTIONS.keys():  # a fused one fits only a few layers
            key = name["model"], name["settings"], case.workload, case.variant
            passes.setdefault(key, {})[name["layer"]] = entry
    # An unfinished run may lack a layer everywhere, which nothing in the file would show.
    unfinished = "the run is incomplete" if sweep.shortfall else ""
    found = []
    for key, layers in passes.items():
        _add_experts(layers, grouped.get(key[:2], ()))
        entries = {layer: layers.get(layer) for layer in model_layers[key[0]]}
        for provider in providers_of(layers.values()):
            total_us, gap, stood_in = _total(provider, entries)
            if gap := gap or unfinished:
                found.append(ForwardPass(*key, provider, None, gap, "", ""))
            else:
                found.append(ForwardPass(*key, provider, total_us, "", stood_in, _experts(layers)))
    return found


def _add_experts(
    layers: dict[str, CaseResults], grouped: Iterable[tuple[str, CaseResults]]
) -> None:
    """The full suite has experts as a batch too, which counts wherever it ran."""
    dense = next(iter(layers.values())).case
    for layer, entry in grouped:
        if is_grouped_form(entry.case, dense) and not (layer in layers and _ran(layers[layer])):
            layers[layer] = entry


def _ran(entry: CaseResults) -> bool:
    return any(result.row.status != "unsupported" for result in entry.results.values())


def _total(provider: str, entries: Mapping[str, CaseResults | None]) -> tuple[float, str, str]:
    """The time, why it is no total, and who stood in."""
    has_a_layer = any(entry and _timed(entry, provider) for entry in entries.values())
    total_us, gaps = 0.0, []
    stood_in: dict[str, list[str]] = {}
    for layer, entry in entries.items():
        own = entry.results.get(provider) if entry else None
        lacks = own is None or own.row.status == "unsupported"
        result = _stand_in(entry, provider) if entry and lacks and has_a_layer else own
        if result and result.time_us:
            total_us += result.time_us.value * result.case.count
            if result is not own:
                stood_in.setdefault(result.row.provider, []).append(layer)
        else:
            gaps.append(
                f"{layer} {own.row.status if own and own.row.status != 'ok' else 'missing'}"
            )
    who = "; ".join(f"{name} for {', '.join(layers)}" for name, layers in stood_in.items())
    return total_us, ", ".join(gaps), who


def _timed(entry: CaseResults, provider: str) -> bool:
    return provider in entry.results and entry.results[provider].time_us is not None


def _stand_in(entry: CaseResults, provider: str) -> Result | None:
    """The fastest of the others, as a server would mix them. No library adds to our totals."""
    if provider in OURS:
        return entry.results.get("triton") if provider == "native" else None
    ranked = [
        (name in OURS, result.time_us.value, name)
        for name, result in entry.results.items()
        if result.time_us
    ]
    return entry.results[min(ranked)[-1]] if ranked else None


def _experts(layers: Mapping[str, CaseResults]) -> str:
    dense = next(iter(layers.values())).case.options
    is_usual_int4 = (dense.get("group", "128"), dense.get("zeros", "no")) == ("128", "no")
    for layer, entry in layers.items():
        if entry.case.experts:
            return "" if is_usual_int4 else "experts have groups of 128 and no zero points"
        if "experts_" in layer:
            return f"experts ran {'as a batch' if entry.case.batch > 1 else 'one at a time'}"
    return ""
