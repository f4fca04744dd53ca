"""Fits the rates of Hopper's cost model to measured tiles, and says how well it then chooses.

python -m scripts.fit_tiles
"""

import json
from collections import defaultdict
from pathlib import Path
from statistics import geometric_mean
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.optimize import least_squares

from crossgemm.backends.chips import CHIPS
from crossgemm.backends.nvidia.hopper_cost import FITTED, Rates, mainloop_of, predict_ns
from crossgemm.backends.nvidia.hopper_tiles import Kind, Tile
from crossgemm.specs import Problem

TIMES = Path(__file__).resolve().parent.parent / "results" / "tiles" / "h100.csv"
TILE_COLUMNS = [f"tile_{field}" for field in Tile._fields if field != "lone_stages"]
SHARED_ERROR = 0.7  # how much is forgiven of an error that all a race's tiles share
PULL = 0.03  # towards the starting rates, for those that the times say little about


class Race(NamedTuple):
    """Tiles that were timed side by side on one problem."""

    problem: Problem
    kind: Kind
    tiles: Tile
    times_ns: Any

    def predicted(self, rates: Rates) -> Any:
        return predict_ns(self.problem, self.kind, self.tiles, CHIPS["sm_90"], rates)

    def share_of_best(self, rates: Rates, tried: int) -> float:
        picks = np.argsort(self.predicted(rates))[:tried]
        return float(self.times_ns.min() / self.times_ns[picks].min())


def read_races() -> dict[str, list[Race]]:
    """By main loop."""
    races = defaultdict(list)
    for _, rows in pd.read_csv(TIMES).groupby("race"):
        fields = rows.drop(columns=["race", "portable", "us", *TILE_COLUMNS]).to_dict("records")[0]
        problem = Problem(**fields)
        kind = Kind.of(problem, promotes=problem.is_fp8 and not problem.fast_accum)
        kind = kind._replace(is_portable=bool(rows.portable.iloc[0]))
        tiles = Tile(*rows[TILE_COLUMNS].to_numpy().T)
        races[mainloop_of(kind)].append(Race(problem, kind, tiles, rows.us.to_numpy() * 1e3))
    return races


def fit(races: list[Race]) -> Rates:
    start = np.log(Rates())
    lowest = np.log(Rates(*[1e-6] * len(start))._replace(sm_sharpness=1, chip_sharpness=1))
    highest = np.log(Rates(*[1e6] * len(start))._replace(busy_stages=2.6))

    def errors(logarithms: Any) -> Any:
        found, rates = [PULL * (logarithms - start)], Rates(*np.exp(logarithms))
        for race in races:
            error = np.log(race.predicted(rates) / race.times_ns)
            weights = (race.times_ns.min() / race.times_ns) ** 2  # slow tiles matter little
            found.append((error - SHARED_ERROR * np.average(error, weights=weights)) * weights)
        return np.concatenate(found)

    best = least_squares(
        errors, start, bounds=(lowest, highest), loss="soft_l1", f_scale=0.04, max_nfev=25
    )
    return Rates(*(float(f"{rate:.3g}") for rate in np.exp(best.x)))


def main() -> None:
    fitted = {}
    for mainloop, races in read_races().items():
        rates = fit(races)
        fitted[mainloop] = rates._asdict()
        print(f"{mainloop}: {len(races)} problems", end="")
        for tried in (1, 4):
            shares = [race.share_of_best(rates, tried) for race in races]
            print(f"; first {tried}: {geometric_mean(shares):.3f}, worst {min(shares):.2f}", end="")
        print()
    FITTED.write_text(json.dumps(fitted, indent=2) + "\n", "utf-8")


if __name__ == "__main__":
    main()
