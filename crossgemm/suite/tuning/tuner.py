"""Picks the fastest of a provider's verified implementations, and remembers its config."""

import statistics
from collections.abc import Sequence
from dataclasses import replace
from itertools import islice
from typing import Any

from crossgemm.suite.gate.contender import Contender
from crossgemm.suite.measure.providers import Provider
from crossgemm.suite.measure.timer import FINAL_PASS, FIRST_PASS, Pace, race
from crossgemm.suite.workloads.base import TIMED
from crossgemm.tuned.record import PluginRecord, TuningRecord
from crossgemm.tuned.store import adopt_records

FINALISTS = 4
FINALIST_MARGIN = 1.08  # the first pass is short, and not at the sustained clock
RECORDED_CANDIDATES = 200  # the fastest; so many of the longest labels fit a record's line

Ranking = dict[Contender, float]  # microseconds a call, the best first


def rank(contenders: Sequence[Contender]) -> Ranking:
    """A short pass for all of one provider's."""
    return _raced(contenders, FIRST_PASS)


def finalists(ranking: Ranking) -> list[Contender]:
    limit_us = min(ranking.values(), default=0) * FINALIST_MARGIN
    return [one for one, time_us in ranking.items() if time_us <= limit_us][:FINALISTS]


def decide(rankings: Sequence[Ranking]) -> list[Ranking]:
    """Each with its finalists in a new order, from one longer pass under load that all share."""
    final = _raced([one for ranking in rankings for one in finalists(ranking)], FINAL_PASS)
    return [
        {one: final[one] for one in final if one in ranking}
        | {one: ranking[one] for one in ranking if one not in final}
        for ranking in rankings
    ]


def remember(
    provider: Provider, winner: Contender, median_us: float, first_pass_us: dict[str, float]
) -> None:
    bench, plugin_config = winner.bench, winner.implementation.plugin_config
    config: Any = plugin_config or winner.implementation.config
    problem = bench.workload.problem(bench.case, bench.backend)
    key = provider.tuning_key(bench.backend.device, bench.case.workload, problem, config)
    held = None if plugin_config else provider.record(bench.case, bench.backend)
    if held and not first_pass_us:  # timed again, beside the other kernel
        first_pass_us = held.candidates_us
    case = replace(bench.case, name="", count=1)  # records travel, and a layer's name need not
    kind = PluginRecord if plugin_config else TuningRecord
    times_us = dict(islice(first_pass_us.items(), RECORDED_CANDIDATES))
    adopt_records([kind(key, case, provider.name, config, round(median_us, 2), times_us)])


def _raced(contenders: Sequence[Contender], pace: Pace) -> Ranking:
    for bench in dict.fromkeys(one.bench for one in contenders):
        bench.load(TIMED)
    times = race(contenders[0].bench.backend, [one.recording for one in contenders], pace)
    medians = zip(contenders, map(statistics.median, times.samples_us), strict=True)
    return dict(sorted(medians, key=lambda pair: pair[1]))
