"""Rewrites the tables in README.md and docs/results.md from the reference run.

python -m scripts.headline
"""

import re
from pathlib import Path
from statistics import geometric_mean

import pandas as pd
from tabulate import tabulate

import crossgemm
from crossgemm.suite.shapes.suites import HEADLINE

ROOT = Path(__file__).resolve().parent.parent
RUN = ROOT / "results" / "h100"
SHAPES = [f"{shape.m}×{shape.n}×{shape.k}" for shape in HEADLINE]
REGIMES = {"Decode": SHAPES[:3], "Middle": SHAPES[3:6], "Prefill": SHAPES[6:]}
RAGGED = "777×2880×2880"
# tinygemm is not made for many tokens, so a geomean over it would only flatter.
OVER_TORCH = ("mxfp8", "w8a16", "wfp8a16", "w4a16", "wmxfp4a16")


def our_rows() -> pd.DataFrame:
    rows = crossgemm.load_runs(RUN).query("provider in ('triton', 'native') and status == 'ok'")
    accumulation = rows.variant.str.extract(r"accum=(\w+)")[0].fillna("")
    return rows.assign(
        label=("`" + rows.workload + "` " + accumulation).str.strip(),
        size=[f"{m}×{n}×{k}" for m, n, k in zip(rows.m, rows.n, rows.k, strict=True)],
    )


def speedups(rows: pd.DataFrame, baseline: str) -> pd.Series:
    """By shape, of the faster kernel."""
    return rows.groupby("size")[f"speedup_vs_{baseline}"].max().dropna()


def geomean(values: pd.Series, shapes: list[str]) -> str:
    chosen = values[values.index.isin(shapes)]
    return f"{geometric_mean(chosen):.2f}" if len(chosen) else ""


def markdown(lines: list[list[str]], headers: list[str]) -> str:
    return tabulate(lines, headers, "github", disable_numparse=True)


def headline_table(rows: pd.DataFrame) -> str:
    lines = []
    for label, group in rows.groupby("label", sort=False):
        baseline = "torch" if group.workload.iloc[0] in OVER_TORCH else "vendor"
        best = speedups(group, baseline)
        figures = [geomean(best, shapes) for shapes in (SHAPES, *REGIMES.values())]
        worst = f"{best[best.index.isin(SHAPES)].min():.2f}"
        portable = geomean(speedups(group.query("provider == 'triton'"), baseline), SHAPES)
        lines.append([label, baseline, *figures, worst, geomean(best, [RAGGED]), portable])
    return markdown(lines, ["Workload", "Over", "All", *REGIMES, "Worst", "Ragged", "Portable"])


def shape_table(rows: pd.DataFrame, baseline: str) -> str:
    lines = []
    for (label, provider), group in rows.groupby(["label", "provider"], sort=False):
        values = speedups(group, baseline)
        if len(values):
            lines.append([label, provider, *(geomean(values, [one]) for one in (*SHAPES, RAGGED))])
    order = list(dict.fromkeys(rows.label))
    lines.sort(key=lambda line: order.index(line[0]))
    return markdown(lines, ["Workload", "Kernel", *SHAPES, RAGGED])


def pages() -> dict[Path, str]:
    """Each page with its marked tables made anew."""
    rows = our_rows()
    tables = {"headline": headline_table(rows)}
    tables |= {baseline: shape_table(rows, baseline) for baseline in ("vendor", "torch")}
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
