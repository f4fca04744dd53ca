"""GEMM time per forward pass: a model's layers, each weighted by how often it is called."""

import re
from dataclasses import dataclass

from crossgemm.results.reports.labels import USUAL_OPTIONS
from crossgemm.results.result import CaseResults, Result
from crossgemm.results.summary import providers_of
from crossgemm.results.sweep import Sweep
from crossgemm.specs import Case

# As in "llama3-8b/qkv tokens=16". The model's own name may hold slashes.
_LAYER_NAME = re.compile(r"(?P<model>.+)/(?P<layer>[^/ ]+) (?P<settings>tokens=\S+( \w+=\S+)*)")


@dataclass(frozen=True)
class ForwardPass:
    model: str
    settings: str  # such as "tokens=16 tp=2"
    workload: str
    variant: str
    provider: str
    total_us: float | None
    gap: str  # why there is no total


def forward_passes(sweep: Sweep) -> list[ForwardPass]:
    passes: dict[tuple[str, str, str, str], dict[str, CaseResults]] = {}
    model_layers: dict[str, dict[str, None]] = {}
    for entry in sweep.cases if sweep.is_measured else ():
        if not _is_fused(entry.case) and (name := _LAYER_NAME.fullmatch(entry.case.name)):
            key = name["model"], name["settings"], entry.case.workload, entry.case.variant
            passes.setdefault(key, {})[name["layer"]] = entry
            model_layers.setdefault(name["model"], {})[name["layer"]] = None
    # An unfinished run may lack a layer everywhere, which nothing in the file would show.
    unfinished = "the run is incomplete" if sweep.shortfall else ""
    found = []
    for key, layers in passes.items():
        for provider in providers_of(layers.values()):
            results = {
                layer: layers[layer].results.get(provider) if layer in layers else None
                for layer in model_layers[key[0]]
            }
            gap = _gap(results) or unfinished
            total_us = sum(
                result.time_us.value * result.case.count
                for result in results.values()
                if result and result.time_us
            )
            found.append(ForwardPass(*key, provider, None if gap else total_us, gap))
    return found


def _is_fused(case: Case) -> bool:
    """Such a workload fits only a few of a model's layers, whose sum is no forward pass."""
    return case.workload in USUAL_OPTIONS


def _gap(results: dict[str, Result | None]) -> str:
    return ", ".join(
        f"{layer} {result.row.status if result and result.row.status != 'ok' else 'missing'}"
        for layer, result in results.items()
        if not (result and result.time_us)
    )
