"""A public claim about int8 on an MI300X, to be measured again on the GPU at hand."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

from crossgemm.results.reports import figures
from crossgemm.results.reports.render import Block, Heading, render_document, text_table
from crossgemm.results.result import CaseResults
from crossgemm.results.schema import Run
from crossgemm.results.sweep import merge_sweeps
from crossgemm.specs import Case
from crossgemm.suite.run.request import Request
from crossgemm.suite.settings import Settings

SOURCE = (
    "github.com/triton-lang/triton/issues/7199, for its author's kernel on an MI300X, "
    "where about 2× was expected of int8"
)
REPORTED = {  # speed-up over torch, by shape and workload
    ("128x8192x8192", "matmul-fp16"): 0.66,
    ("128x8192x8192", "int8"): 1.59,
    ("256x16384x16384", "matmul-fp16"): 0.73,
    ("256x16384x16384", "int8"): 1.23,
}


def requests(settings: Settings) -> dict[str, Request]:
    """By the folder that each run goes in."""
    shapes, workloads = (tuple(dict.fromkeys(one)) for one in zip(*REPORTED, strict=True))
    plain = Request(settings, workloads=workloads, shapes=shapes)
    # Every stride is a multiple of 512 bytes, which AMD warns crowds a few memory channels.
    return {"plain": plain, "padded": replace(plain, variant="pad=128")}


def render(runs: Iterable[Run]) -> str:
    sweeps = merge_sweeps(runs)
    entries = {entry.case: entry for sweep in sweeps for entry in sweep.cases}
    order = list(REPORTED)
    cases = sorted(entries, key=lambda one: (order.index((one.shape, one.workload)), one.variant))
    problems = [
        f"{provider} on {case.label}: {result.row.status}: {result.row.reason}"
        for case in cases
        for provider, result in entries[case].results.items()
        if result.row.status != "ok"
    ]
    blocks: list[Block] = [
        Heading(f"Speed-up over fp16 torch.matmul on {sweeps[0].header.device.name}"),
        text_table([_line(case, entries) for case in cases]),
        [
            "roofline limit: the speed-up of a kernel that ran at this device's measured ceilings.",
            f"reported: in {SOURCE}.",
            "padding gain: triton's time without padding over its time with it, in separate runs.",
            *problems,
        ],
    ]
    return render_document(blocks, "table")


def _line(case: Case, entries: Mapping[Case, CaseResults]) -> dict[str, str]:
    results = entries[case].results
    ours, plain = results["triton"], entries[replace(case, variant="")].results["triton"]
    speedup, share = ours.speedups.get("torch"), ours.roofline_share
    gain = plain.time_us.value / ours.time_us.value if plain.time_us and ours.time_us else None
    return {
        "MxNxK": case.shape,
        "workload": case.workload,
        "strides": case.variant or "plain",
        "µs": figures.amount(ours.time_us.value) if ours.time_us else ours.row.status,
        "triton": figures.speedup(speedup),
        "vendor": figures.speedup(results["vendor"].speedups.get("torch")),
        "roofline limit": figures.ratio(speedup.value / share if speedup and share else None),
        "reported": "" if case.variant else f"{REPORTED[case.shape, case.workload]}×",
        "padding gain": figures.ratio(gain if case.variant else None),
    }
