"""A model's formats side by side: time per forward pass, memory and loss."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

from crossgemm.results.grouping import grouped
from crossgemm.results.reports.forward_pass import LAYER_NAME, ForwardPass, forward_passes
from crossgemm.results.result import CaseResults
from crossgemm.results.schema import FormatCosts, Quantizing
from crossgemm.results.statistics import median_estimate, usable
from crossgemm.results.sweep import Sweep
from crossgemm.wording import counted


@dataclass(frozen=True)
class PassTime:
    """One format at one token count, by the provider with the least total."""

    provider: str = ""
    gemm_us: float | None = None
    quantizing_us: float | None = None  # 0 where the activations keep their 16 bits
    gap: str = ""  # why there is no time
    stood_in: str = ""  # as in ForwardPass, like `experts`
    experts: str = ""

    @property
    def total_us(self) -> float | None:
        return None if self.gemm_us is None else self.gemm_us + (self.quantizing_us or 0.0)


@dataclass(frozen=True)
class Choice:
    costs: FormatCosts
    fits: bool | None  # None where the memory is not known
    times: dict[str, PassTime]  # by token count; empty if the format was not timed


@dataclass(frozen=True)
class Advice:
    sweep: Sweep
    model: str  # with its parallelism
    memory_bytes: int | None
    tokens: list[str]
    choices: list[Choice]
    shortfall: str


def advice_of(sweep: Sweep, memory_bytes: int | None = None) -> Advice | None:
    """None unless crossgemm advise made the run. The memory is the GPU's unless it is given."""
    formats = [costs for run in sweep.parts for costs in run.formats]
    if not formats:
        return None
    if memory_bytes is None and sweep.is_measured:
        memory_bytes = sweep.header.device.memory_bytes
    passes = forward_passes(replace(sweep, cases=[_in_its_format(one) for one in sweep.cases]))
    choices = []
    for costs in formats:
        own = (p for p in passes if (p.workload, p.variant) == (costs.workload, costs.variant))
        rivals = grouped(own, _tokens)
        times = {
            tokens: _fastest(totals, costs.quantizing, sweep) for tokens, totals in rivals.items()
        }
        size = costs.weight_bytes
        fits = None if size is None or memory_bytes is None else size <= memory_bytes
        choices.append(Choice(costs, fits, times))
    planned = sweep.header.plan.get("formats")
    shortfall = sweep.shortfall
    if not shortfall and isinstance(planned, int) and len(formats) < planned:
        shortfall = f"Incomplete: {len(formats)} of {counted(planned, 'format')}."
    return Advice(
        sweep,
        f"{formats[0].model} {formats[0].parallelism}".strip(),
        memory_bytes,
        list(dict.fromkeys(tokens for choice in choices for tokens in choice.times)),
        choices,
        shortfall,
    )


def _in_its_format(entry: CaseResults) -> CaseResults:
    """torch runs 16 bits in every workload, so it can serve no other format."""
    workload, weights = entry.case.workload, entry.case.options.get("weights")
    if workload.startswith("matmul-") or weights == "16bit":
        return entry
    return replace(entry, results={k: v for k, v in entry.results.items() if k != "torch"})


def _tokens(total: ForwardPass) -> str:
    return total.settings.split()[0].removeprefix("tokens=")


def _fastest(totals: list[ForwardPass], layers: Iterable[Quantizing], sweep: Sweep) -> PassTime:
    whole = [one for one in totals if one.total_us is not None]
    if not whole:
        return PassTime(gap=_gap(totals, sweep))
    best = min(whole, key=lambda one: one.total_us or 0.0)
    quantizing_us = 0.0
    for layer in layers:
        if (name := LAYER_NAME.fullmatch(layer.layer)) and name["settings"] == best.settings:
            if not (samples_us := usable(layer.samples_us)):
                return PassTime(gap=f"quantizing for {name['layer']} failed: {layer.failure}")
            quantizing_us += median_estimate(samples_us).value * layer.count
    return PassTime(best.provider, best.total_us, quantizing_us, "", best.stood_in, best.experts)


def _gap(totals: list[ForwardPass], sweep: Sweep) -> str:
    """The first provider's gaps, and the reason of a layer that none could run."""
    first = totals[0]
    reasons = (
        entry.results[first.provider].row.reason
        for entry in sweep.cases
        if entry.case.workload == first.workload and entry.case.name.endswith(first.settings)
        if first.provider in entry.results
        and not any(one.time_us for one in entry.results.values())
    )
    return ": ".join(filter(None, (first.gap, next(reasons, ""))))
