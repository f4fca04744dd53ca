"""Picks the fastest of a provider's verified implementations, and remembers our kernel's."""

import statistics
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from crossgemm.ops.selection import current_records, tuning_key
from crossgemm.suite.gate.contender import Contender
from crossgemm.suite.measure.timer import FINAL_PASS, FIRST_PASS, Pace, race
from crossgemm.suite.workloads.base import TIMED
from crossgemm.tuned.record import TuningRecord
from crossgemm.tuned.store import adopt_records

FINALISTS = 4
FINALIST_MARGIN = 1.08  # the first pass is short, and not at the sustained clock


class Ranking(NamedTuple):
    finalists: list[Contender]  # fastest first
    first_pass_us: dict[str, float]


def rank(contenders: Sequence[Contender]) -> Ranking:
    """A short pass for all of one provider's."""
    times = _medians(contenders, FIRST_PASS)
    order = sorted(contenders, key=times.__getitem__)
    finalists = [one for one in order[1:] if times[one] <= times[order[0]] * FINALIST_MARGIN]
    labelled = {one.implementation.name: round(times[one], 2) for one in order}
    return Ranking([order[0], *finalists][:FINALISTS], labelled)


def decide(finalists: Sequence[Sequence[Contender]]) -> list[tuple[Contender, float]]:
    """Each provider's winner and its time, from one longer pass under load that they all share."""
    times = _medians([one for group in finalists for one in group], FINAL_PASS)
    winners = [min(group, key=times.__getitem__) for group in finalists]
    return [(one, times[one]) for one in winners]


def remember(
    provider: str, winner: Contender, median_us: float, first_pass_us: dict[str, float]
) -> None:
    bench, config = winner.bench, winner.implementation.config
    assert config is not None
    problem = bench.workload.problem(bench.case, bench.backend)
    key = tuning_key(bench.backend.device, problem, config.kernel)
    held = current_records(bench.backend, problem, provider).get(problem.m)
    if held and not first_pass_us:  # timed again, beside the other kernel
        first_pass_us = held.candidates_us
    case = replace(bench.case, name="", count=1)  # records travel, and a layer's name need not
    adopt_records([TuningRecord(key, case, provider, config, round(median_us, 2), first_pass_us)])


def _medians(contenders: Sequence[Contender], pace: Pace) -> dict[Contender, float]:
    for bench in dict.fromkeys(one.bench for one in contenders):
        bench.load(TIMED)
    times = race(contenders[0].bench.backend, [one.recording for one in contenders], pace)
    return dict(zip(contenders, map(statistics.median, times.samples_us), strict=True))
