"""Rewrites the tables in README.md and docs/results.md from the runs under results/.

python -m scripts.headline
"""

import re
from pathlib import Path
from statistics import median

from tabulate import tabulate

from crossgemm.results.advice import advice_of
from crossgemm.results.compare import read_sweep
from crossgemm.results.grouping import BANDS
from crossgemm.results.reports.advice import advice_sheet
from crossgemm.results.schema import Run
from crossgemm.results.scoreboard import Score, scoreboard
from crossgemm.results.statistics import paired_ratios
from crossgemm.results.summary import Geomean, geomean, workload_label
from crossgemm.results.sweep import Sweep

ROOT = Path(__file__).resolve().parent.parent
H100_RUN, H200_RUN, UNTUNED_RUN, ADVICE_RUN = (
    ROOT / "results" / name for name in ("h100", "h200", "h100-untuned", "h200-llama3-8b")
)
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


def marked(text: str, mean: Geomean) -> str:
    return text + " †" * bool(mean.caveat)


def scores_of(sweep: Sweep) -> dict[str, Score]:
    return {short_label(one.workload, one.variant): one for one in scoreboard(sweep)}


def headline_table(h100: dict[str, Score], h200: dict[str, Score]) -> str:
    lines = []
    for label in HEADLINE:
        best, other = h100[label].over["best"], h200[label].over["best"]
        cells = [
            # A band that we lose names who is ahead.
            figure(value) + f" `{best.rival_by_band[band]}`" * (round(value, 2) < 1)
            if (value := best.by_band.get(band))
            else ""
            for band in BANDS
        ]
        cells += [worst(best), marked(figure(other.overall), other), worst(other)]
        lines.append([marked(f"`{label}`", best), *cells])
    headers = [f"H100: {BANDS[0]} tokens", *BANDS[1:], "Worst case", "H200: all", "Worst case"]
    return markdown(lines, ["Workload", *headers])


def worst(mean: Geomean, with_shape: bool = False) -> str:
    if mean.worst is None:
        return ""
    shape = re.search(r"\d+x\d+x\d+", mean.worst.case)
    where = f" at {shape[0].removesuffix('x0').replace('x', '×')}" if shape and with_shape else ""
    return f"{figure(mean.worst.speedup)} `{mean.worst.rival}`{where}"


def best_table(scores: dict[str, Score], with_rivals: bool) -> str:
    lines = []
    for label, score in scores.items():
        best = score.over["best"]
        rivals = ", ".join(f"{name} {count}" for name, count in best.rivals.items())
        bands = [figure(best.by_band.get(band)) for band in BANDS]
        line = [marked(f"`{label}`", best), figure(best.overall), *bands, worst(best, True)]
        lines.append(line + [rivals] * with_rivals)
    headers = ["Workload", "All", *BANDS, "Worst case"]
    return markdown(lines, headers + ["Fastest rival, and cases"] * with_rivals)


def baseline_table(sweep: Sweep, scores: dict[str, Score]) -> str:
    def cell(mean: Geomean) -> str:
        if mean.overall is None or mean.worst is None:
            return ""
        return marked(f"{figure(mean.overall)} ({figure(mean.worst.speedup)})", mean)

    cases, lines = sweep.by_workload(), []
    for label, score in scores.items():
        own = cases[score.workload, score.variant]
        portable = geomean(own, "triton", "best")
        cells = map(cell, (score.over["vendor"], score.over["torch"], portable))
        lines.append([f"`{label}`", *cells])
    headers = ["Over `vendor`", "Over 16-bit `torch`", "Portable, over the best rival"]
    return markdown(lines, ["Workload", *headers])


def untuned_table() -> str:
    lines = []
    for key, cases in read_sweep(UNTUNED_RUN).by_workload().items():
        share = geomean(cases, "crossgemm", "tuned")
        bands = [figure(share.by_band.get(band)) for band in BANDS]
        least = worst(share, with_shape=True).replace(" `tuned`", "")
        lines.append([f"`{short_label(*key)}`", figure(share.overall), *bands, least])
    return markdown(lines, ["Workload", "All", *BANDS, "Worst case"])


def advice_table() -> str:
    """The formats that were timed, without the remarks below them."""
    advice = advice_of(read_sweep(ADVICE_RUN))
    assert advice
    sheet = advice_sheet(advice)
    return markdown([line for line in sheet.rows if line[-1]], sheet.columns)


def twin_table(runs: list[Run]) -> str:
    """The op against its own kernel's row, which has the same config."""
    lines = []
    for run in runs:
        gaps = []
        for measurement in run.measurements:
            op, *others = measurement.rows
            twin = next(row for row in others if row.config == op.config)
            gaps.append(abs(median(paired_ratios(op.samples_us, twin.samples_us)) - 1))
        within = [str(sum(gap <= limit for gap in gaps)) for limit in (0.01, 0.03)]
        card = run.header.device.name.split()[1]
        lines.append([card, str(len(gaps)), f"{median(gaps):.1%}", *within, f"{max(gaps):.1%}"])
    return markdown(lines, ["Card", "Cases", "Median gap", "Within 1%", "Within 3%", "Largest gap"])


def printout(path: Path) -> str:
    return f"```\n{path.read_text('utf-8')}```"


def pages() -> dict[Path, str]:
    """Each page with its marked tables made anew."""
    h100, h200 = read_sweep(H100_RUN), read_sweep(H200_RUN)
    h100_scores, h200_scores = scores_of(h100), scores_of(h200)
    tables = {
        "headline": headline_table(h100_scores, h200_scores),
        "best": best_table(h100_scores, with_rivals=True),
        "h200": best_table(h200_scores, with_rivals=False),
        "baselines": baseline_table(h100, h100_scores),
        "untuned": untuned_table(),
        "twins": twin_table([*h100.parts, *h200.parts]),
        "verdicts": printout(H200_RUN / "verdict_trial.txt"),
        "advice": advice_table(),
        "layers": printout(H100_RUN / "llama_layers.txt"),
        "host": printout(H100_RUN / "host_time.txt"),
    }
    blocks = re.compile(r"(<!-- table: (\w+) -->\n).*?(<!-- end -->)", re.DOTALL)
    return {
        path: blocks.sub(
            lambda found: f"{found[1]}{tables[found[2]]}\n{found[3]}", path.read_text("utf-8")
        )
        for path in (ROOT / "README.md", ROOT / "docs" / "results.md")
    }


if __name__ == "__main__":
    for page, text in pages().items():
        page.write_text(text, "utf-8")
