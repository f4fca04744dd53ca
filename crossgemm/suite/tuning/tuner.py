"""Picks the fastest of a provider's verified implementations, and remembers our kernel's."""

import statistics
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from crossgemm.ops.selection import tuning_key
from crossgemm.suite.gate.contender import Contender
from crossgemm.suite.measure.timer import FINAL_HEAT, FIRST_HEAT, Pace, race
from crossgemm.suite.workloads.base import TIMED
from crossgemm.tuned.record import TuningRecord
from crossgemm.tuned.store import adopt_records

FINALISTS = 4
FINALIST_MARGIN = 1.08  # the first heat is short, and not at the sustained clock


class Ranking(NamedTuple):
    finalists: list[Contender]  # fastest first
    first_heat_us: dict[str, float]


def rank(contenders: Sequence[Contender]) -> Ranking:
    """A short heat for all of one provider's."""
    times = _heat(contenders, FIRST_HEAT)
    order = sorted(contenders, key=times.__getitem__)
    finalists = [one for one in order if times[one] <= times[order[0]] * FINALIST_MARGIN]
    labelled = {one.implementation.name: round(times[one], 2) for one in order}
    return Ranking(finalists[:FINALISTS], labelled)


def decide(finalists: Sequence[Sequence[Contender]]) -> list[Contender]:
    """Each provider's winner, from one longer heat under load that they all share."""
    undecided = [one for group in finalists if len(group) > 1 for one in group]
    times = _heat(undecided, FINAL_HEAT) if undecided else {}
    return [min(group, key=lambda one: times.get(one, 0.0)) for group in finalists]


def remember(
    provider: str, winner: Contender, samples_us: list[float], first_heat_us: dict[str, float]
) -> None:
    bench, config = winner.bench, winner.implementation.config
    if config is None:
        return
    key = tuning_key(bench.backend.device, bench.workload.problem(bench.case, bench.backend))
    case = replace(bench.case, name="", count=1)  # records travel, and a layer's name need not
    median_us = round(statistics.median(samples_us), 2)
    adopt_records([TuningRecord(key, case, provider, config, median_us, first_heat_us)])


def _heat(contenders: Sequence[Contender], pace: Pace) -> dict[Contender, float]:
    for bench in dict.fromkeys(one.bench for one in contenders):
        bench.load(TIMED)
    samples = race(contenders[0].bench.backend, [one.recording for one in contenders], pace)
    return dict(zip(contenders, map(statistics.median, samples), strict=True))
