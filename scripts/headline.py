"""Rewrites the tables in README.md and docs/results.md from the reference runs.

python -m scripts.headline
"""

import re
from pathlib import Path
from statistics import geometric_mean

import pandas as pd
from tabulate import tabulate

import crossgemm
from crossgemm.results.reports.labels import USUAL_OPTIONS

ROOT = Path(__file__).resolve().parent.parent
RUNS = {card: ROOT / "results" / card for card in ("h100", "h200")}
REGIMES = ("decode", "middle", "prefill")
RAGGED = "777×2880×2880"
# No library takes these, except tinygemm for w4a16, and a geomean over that would only flatter.
OVER_TORCH = ("mxfp8", "w8a16", "wfp8a16", "w4a16", "wmxfp4a16", "moe-fp8")
LARGE_WEIGHTS = 32 << 20


def our_rows() -> pd.DataFrame:
    runs = [crossgemm.load_runs(folder).assign(card=card) for card, folder in RUNS.items()]
    rows = pd.concat(runs, ignore_index=True)
    rows = rows.query("provider in ('triton', 'native') and status == 'ok'")
    accumulation = rows.variant.str.extract(r"accum=(\w+)")[0].fillna("")
    baseline = [
        "inductor" if row.k == 0 else "torch" if row.workload in OVER_TORCH else "vendor"
        for row in rows.itertuples()
    ]
    return rows.assign(
        label=("`" + rows.workload + "` " + accumulation).str.strip(),
        size=[
            f"{m}×{n}" + f"×{k}" * (k > 0) + f", E={experts}" * (experts > 0)
            for m, n, k, experts in zip(rows.m, rows.n, rows.k, rows.experts, strict=True)
        ],
        is_fused=rows.workload.isin(USUAL_OPTIONS),
        baseline=baseline,
        speedup=[
            rows.at[at, f"speedup_vs_{one}"] for at, one in zip(rows.index, baseline, strict=True)
        ],
    )


def best(rows: pd.DataFrame, column: str) -> pd.Series:
    """By shape, of the faster kernel."""
    return rows.groupby("size", sort=False)[column].max().dropna()


def figure(rows: pd.DataFrame, column: str = "speedup", summary=geometric_mean) -> str:
    """One for each card, if any has it."""
    values = [best(own, column) for _, own in rows.groupby("card")]
    return " / ".join(f"{summary(one):.2f}" for one in values if len(one))


def markdown(lines: list[list[str]], headers: list[str]) -> str:
    return tabulate(lines, headers, "github", disable_numparse=True)


def headline_table(rows: pd.DataFrame) -> str:
    lines = []
    for label, every in rows.groupby("label", sort=False):
        usual = every[every["size"] != RAGGED]
        lines.append(
            [
                label,
                every.baseline.iloc[0],
                figure(usual),
                *(figure(usual[usual.regime == regime]) for regime in REGIMES),
                figure(usual, summary=min),
                figure(every[every["size"] == RAGGED]),
                figure(usual[usual.provider == "triton"]),
            ]
        )
    regimes = map(str.capitalize, REGIMES)
    return markdown(lines, ["Workload", "Over", "All", *regimes, "Worst", "Ragged", "Portable"])


def shape_table(rows: pd.DataFrame, column: str) -> str:
    rows = rows[~rows.is_fused]
    sizes, lines = list(dict.fromkeys(rows["size"])), []
    for label, every in rows.groupby("label", sort=False):
        for provider, own in every.groupby("provider", sort=False):
            figures = [figure(own[own["size"] == size], column) for size in sizes]
            lines += [[label, provider, *figures]] * any(figures)
    return markdown(lines, ["Workload", "Kernel", *sizes])


def fused_table(rows: pd.DataFrame) -> str:
    lines = [
        [
            *key,
            own.baseline.iloc[0],
            *(figure(own[own.provider == provider]) for provider in ("triton", "native")),
            figure(own, "roofline_share"),
        ]
        for key, own in rows[rows.is_fused].groupby(["label", "size"], sort=False)
    ]
    return markdown(lines, ["Workload", "Shape", "Over", "`triton`", "`native`", "Of the roofline"])


def bandwidth_table(rows: pd.DataFrame) -> str:
    rows = rows[~rows.is_fused & (rows.regime == "decode")]
    rows = rows[rows.gbps * rows.median_us * 1e3 > LARGE_WEIGHTS]
    sizes = list(dict.fromkeys(rows["size"]))
    lines = [
        [label, *(figure(own[own["size"] == size], "roofline_share") for size in sizes)]
        for label, own in rows.groupby("label", sort=False)
    ]
    return markdown(lines, ["Workload", *sizes])


def pages() -> dict[Path, str]:
    """Each page with its marked tables made anew."""
    rows = our_rows()
    tables = {
        "headline": headline_table(rows),
        "vendor": shape_table(rows, "speedup_vs_vendor"),
        "torch": shape_table(rows, "speedup_vs_torch"),
        "fused": fused_table(rows),
        "bandwidth": bandwidth_table(rows),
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
