"""Rewrites the tables in README.md and docs/results.md from the reference run and the records.

python -m scripts.headline
"""

import re
from collections import defaultdict
from pathlib import Path
from statistics import geometric_mean, median

from tabulate import tabulate

from crossgemm.results.grouping import BANDS, split_variant
from crossgemm.results.reader import find_runs
from crossgemm.results.schema import Run
from crossgemm.results.scoreboard import Score, scoreboard
from crossgemm.results.statistics import paired_ratios
from crossgemm.results.summary import Geomean, geomean, workload_label
from crossgemm.results.sweep import Sweep, merge_sweeps
from crossgemm.tuned.files import read_records
from crossgemm.tuned.store import SHIPPED

ROOT = Path(__file__).resolve().parent.parent
RUN, RECORDS = ROOT / "results" / "h100", SHIPPED / "h100.jsonl"
# The README has room for these alone. They are named here, and never chosen by their figures.
HEADLINE = (
    "matmul-bf16",
    "int8",
    "int8-scaled",
    "fp8-tensor accum=precise",
    "fp8-row accum=fast",
    "fp8-block",
    "w4a16",
    "wmxfp4a16",
    "moe-bf16",
    "moe-bf16 weights=wmxfp4a16",
    "moe-fp8",
)
USUAL = re.compile(r" (dtype=bf16|group=128|zeros=no)")


def short_label(workload: str, variant: str) -> str:
    return USUAL.sub("", workload_label(workload, variant))


def markdown(lines: list[list[str]], headers: list[str]) -> str:
    return tabulate(lines, headers, "github", disable_numparse=True)


def figure(value: float | None) -> str:
    return "" if value is None else f"{value:.2f}"


def headline_table(scores: dict[str, Score]) -> str:
    lines = []
    for label in HEADLINE:
        best = scores[label].over["best"]
        cells = [
            # A band that we lose names who is ahead.
            figure(value) + f" `{best.rival_by_band[band]}`" * (round(value, 2) < 1)
            if (value := best.by_band.get(band))
            else ""
            for band in BANDS
        ]
        lines.append([f"`{label}`", *cells, worst(best)])
    return markdown(lines, ["Workload", f"{BANDS[0]} tokens", *BANDS[1:], "Worst case"])


def worst(mean: Geomean, with_shape: bool = False) -> str:
    if mean.worst is None:
        return ""
    shape = re.search(r"\d+x\d+x\d+", mean.worst.case)
    where = f" at {shape[0].removesuffix('x0').replace('x', '×')}" if shape and with_shape else ""
    return f"{figure(mean.worst.speedup)} `{mean.worst.rival}`{where}"


def best_table(scores: dict[str, Score]) -> str:
    lines = []
    for label, score in scores.items():
        best = score.over["best"]
        rivals = ", ".join(f"{name} {count}" for name, count in best.rivals.items())
        bands = [figure(best.by_band.get(band)) for band in BANDS]
        lines.append([f"`{label}`", figure(best.overall), *bands, worst(best, True), rivals])
    return markdown(lines, ["Workload", "All", *BANDS, "Worst case", "Fastest rival, and cases"])


def baseline_table(sweep: Sweep, scores: dict[str, Score]) -> str:
    def cell(mean: Geomean) -> str:
        if mean.overall is None or mean.worst is None:
            return ""
        return f"{figure(mean.overall)} ({figure(mean.worst.speedup)})" + " †" * bool(mean.caveat)

    cases, lines = sweep.by_workload(), []
    for label, score in scores.items():
        own = cases[score.workload, score.variant]
        portable = geomean(own, "triton", "best")
        cells = map(cell, (score.over["vendor"], score.over["torch"], portable))
        lines.append([f"`{label}`", *cells])
    headers = ["Over `vendor`", "Over 16-bit `torch`", "Portable, over the best rival"]
    return markdown(lines, ["Workload", *headers])


def default_shares() -> dict[str, list[float]]:
    """For each case, the default config's share of the best's speed in the first tuning pass."""
    from crossgemm.backends.chips import CHIPS
    from crossgemm.backends.registry import backend_for
    from crossgemm.ops.selection import candidates_of

    by_case = defaultdict(dict)
    for record in (one.record for one in read_records(RECORDS)):
        by_case[record.case][record.provider] = record
    shares = defaultdict(list)
    for case, records in by_case.items():
        own = records.get("native") or records["triton"]
        default = candidates_of(backend_for(CHIPS["sm_90"]), own.key.problem, own.provider)[0]
        times_us = own.candidates_us or {default.label: own.median_us}
        # The other kernel was timed beside this one's winner only in the last pass.
        other = min(one.median_us for one in records.values()) / own.median_us
        share = other * min(times_us.values()) / times_us[default.label]
        shares[short_label(case.workload, split_variant(case.variant)[0])].append(share)
    return shares


def untuned_table() -> str:
    lines = [
        [f"`{label}`", str(len(shares)), figure(geometric_mean(shares)), figure(min(shares))]
        for label, shares in sorted(default_shares().items())
    ]
    return markdown(lines, ["Workload", "Cases", "Geomean", "Worst case"])


def twin_table(run: Run) -> str:
    """The op against its own kernel's row, which has the same config."""
    gaps = []
    for measurement in run.measurements:
        op, *others = measurement.rows
        twin = next(row for row in others if row.config == op.config)
        gaps.append(abs(median(paired_ratios(op.samples_us, twin.samples_us)) - 1))
    within = [str(sum(gap <= limit for gap in gaps)) for limit in (0.01, 0.03)]
    line = [str(len(gaps)), f"{median(gaps):.1%}", *within, f"{max(gaps):.1%}"]
    return markdown([line], ["Cases", "Median gap", "Within 1%", "Within 3%", "Largest gap"])


def printout(name: str) -> str:
    return f"```\n{(RUN / name).read_text('utf-8')}```"


def pages() -> dict[Path, str]:
    """Each page with its marked tables made anew."""
    (run,) = find_runs([RUN])
    (sweep,) = merge_sweeps([run])
    scores = {short_label(one.workload, one.variant): one for one in scoreboard(sweep)}
    tables = {
        "headline": headline_table(scores),
        "best": best_table(scores),
        "baselines": baseline_table(sweep, scores),
        "untuned": untuned_table(),
        "twins": twin_table(run),
        "layers": printout("llama_layers.txt"),
        "host": printout("host_time.txt"),
    }
    marked = re.compile(r"(<!-- table: (\w+) -->\n).*?(<!-- end -->)", re.DOTALL)
    return {
        path: marked.sub(
            lambda found: f"{found[1]}{tables[found[2]]}\n{found[3]}", path.read_text("utf-8")
        )
        for path in (ROOT / "README.md", ROOT / "docs" / "results.md")
    }


if __name__ == "__main__":
    for page, text in pages().items():
        page.write_text(text, "utf-8")
