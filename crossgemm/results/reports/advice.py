"""The table of crossgemm advise, and what it leaves out. The dashboard shows the same text."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import pandas as pd

from crossgemm.results.advice import Advice, Choice, PassTime
from crossgemm.results.reports import figures
from crossgemm.results.reports.render import (
    TERMINAL_COLUMNS,
    Block,
    Heading,
    render_document,
    render_screen,
    render_table,
)
from crossgemm.results.result import FLAGS, GRAVE_FLAGS
from crossgemm.results.schema import OURS, OUTLIER_SIZE, OUTLIER_SPACING
from crossgemm.results.summary import providers_of, workload_label
from crossgemm.wording import counted

GIB = 2**30
TIME_LEAVES_OUT = (
    "A time is one GPU's GEMMs in a forward pass; quant. is the part spent quantizing activations. "
    "It leaves out attention, which at long contexts can outweigh all of this, and also norms, "
    "activation functions, communication and the host."
)
NO_TIME = "No GPU was in use, so nothing is timed. A time would leave out attention in any case."
MEMORY_LEAVES_OUT = (
    "GiB is one GPU's weights, with their scales. Embeddings, activations and attention's KV "
    "cache need room too. Every layer counts in the format, though many checkpoints keep the head "
    "and routers in 16 bits."
)
LOSS_IS_SYNTHETIC = (
    "The loss is synthetic, and not the model's quality: one layer's relative error on Gaussian "
    f"data, rounded to nearest, with 1 activation channel in {OUTLIER_SPACING} made "
    f"{OUTLIER_SIZE} times larger."
)


class Sheet(NamedTuple):
    title: str
    columns: list[str]
    rows: list[list[str]]
    remarks: list[str]  # about this run
    limits: list[str]  # of any such table


def render_advice(advices: Sequence[Advice], format: str) -> str:
    if format in ("csv", "json"):
        records = [record for advice in advices for record in _records(advice)]
        return render_table(pd.DataFrame(records, dtype=object), format)
    blocks: list[Block] = []
    sheets = [advice_sheet(advice) for advice in advices]
    for sheet in sheets:
        blocks += [Heading(sheet.title), pd.DataFrame(sheet.rows, columns=sheet.columns)]
        blocks += [sheet.remarks] if sheet.remarks else []
    limits = dict.fromkeys(limit for sheet in sheets for limit in sheet.limits)
    if format == "table":
        return f"{render_screen(blocks, TERMINAL_COLUMNS)}\n\n{render_document(limits, format)}"
    return render_document([*blocks, *limits], format)


def advice_sheet(advice: Advice) -> Sheet:
    sweep, memory_bytes = advice.sweep, advice.memory_bytes
    columns = ["format", "GiB", "fits", "synthetic loss"]
    for tokens in advice.tokens:
        columns += [f"ms at {tokens}", "quant.", "fastest"]
    timed_first = sorted(advice.choices, key=lambda choice: not choice.times)
    rows = [_row(choice, advice.tokens) for choice in timed_first]
    used = [index for index in range(len(columns)) if any(row[index] for row in rows)]
    title = f"Formats for {advice.model}"
    if sweep.is_measured:
        title += f" by tokens, measured on {sweep.header.device.name}"
    return Sheet(
        title + (f", in {memory_bytes / GIB:.4g} GiB" if memory_bytes else ""),
        [columns[index] for index in used],
        [[row[index] for index in used] for row in rows],
        list(dict.fromkeys(_remarks(advice))),
        [TIME_LEAVES_OUT if sweep.is_measured else NO_TIME, MEMORY_LEAVES_OUT, LOSS_IS_SYNTHETIC],
    )


def _row(choice: Choice, token_counts: list[str]) -> list[str]:
    costs = choice.costs
    loss = "none" if costs.loss is None else f"{costs.loss:.1%}"
    cells = [
        costs.workload,
        "" if costs.weight_bytes is None else figures.amount(costs.weight_bytes / GIB),
        {True: "yes", False: "no", None: ""}[choice.fits],
        "" if costs.weight_bytes is None else loss,
    ]
    for tokens in token_counts:
        time = choice.times.get(tokens, PassTime())
        times_ms = _in_ms(time.total_us), _in_ms(time.quantizing_us or None)
        cells += [*map(figures.amount, times_ms), time.provider]
    return cells


def _in_ms(time_us: float | None) -> float | None:
    return None if time_us is None else time_us / 1e3


def _remarks(advice: Advice) -> Iterator[str]:
    sweep, results = advice.sweep, list(advice.sweep.results())
    if advice.shortfall:
        yield advice.shortfall
    for flag in GRAVE_FLAGS:
        if count := sum(flag in result.flags for result in results):
            yield f"Doubt these times. In {count} of {counted(len(results), 'row')}: {FLAGS[flag]}."
    if advice.memory_bytes is None:
        yield "To see what fits, give a GPU's GiB to --memory."
    untimed = []
    refused: dict[str, list[str]] = {}
    for choice in advice.choices:
        name = choice.costs.workload
        if choice.costs.refusal:
            refused.setdefault(choice.costs.refusal, []).append(name)
        elif sweep.is_measured and not choice.times:
            untimed.append(name)
        if choice.costs.weakness:
            yield f"{name}: {choice.costs.weakness}."
        for tokens, time in choice.times.items():
            if time.gap:
                yield f"{name} at {tokens} has no time: {time.gap}."
            if time.stood_in:
                yield f"{name} at {tokens}: {time.provider}'s time has {time.stood_in}."
            if time.experts:
                yield f"{name}: {time.experts}."
    yield from (f"{', '.join(names)}: {reason}." for reason, names in refused.items())
    if untimed:
        yield f"Not timed: {', '.join(untimed)}. Name the formats to time with --workload."
    options = (
        workload_label(choice.costs.workload, choice.costs.variant)
        for choice in advice.choices
        if choice.costs.variant not in ("", "dtype=bf16")
    )
    if labels := "; ".join(options):
        yield f"Variants: {labels}."
    if sweep.cases:
        untuned = any(r.row.provider in OURS and r.row.config_source == "default" for r in results)
        tuning = " Ours was not tuned; --tuning missing does that." if untuned else ""
        yield f"Providers: {', '.join(providers_of(sweep.cases))}.{tuning}"


def _records(advice: Advice) -> Iterator[dict[str, Any]]:
    """A record for each format and token count. One that was not timed has one record."""
    sweep = advice.sweep
    for choice in advice.choices:
        costs = choice.costs
        for tokens, time in (choice.times or {"": PassTime()}).items():
            yield {
                "device": sweep.header.device.name if sweep.is_measured else "",
                "model": advice.model,
                "workload": costs.workload,
                "variant": costs.variant,
                "weight_bytes": costs.weight_bytes,
                "fits": choice.fits,
                "synthetic_loss": costs.loss,
                "tokens": int(tokens) if tokens.isdecimal() else None,
                "total_us": time.total_us,
                "gemm_us": time.gemm_us,
                "quantizing_us": time.quantizing_us,
                "provider": time.provider,
                "stood_in": time.stood_in,
                "weakness": costs.weakness,
                "reason": costs.refusal or time.gap,
            }
