"""Who races whom, and who wins, with scripted times."""

from dataclasses import dataclass
from types import SimpleNamespace

import pytest

from crossgemm.suite.measure.timer import FINAL_HEAT, FIRST_HEAT
from crossgemm.suite.tuning import tuner
from crossgemm.suite.workloads.base import TIMED


class Bench:
    backend = loaded = None

    def load(self, dataset):
        self.loaded = dataset


@dataclass(eq=False)
class Contender:
    name: str
    time_us: float
    bench: Bench

    def __post_init__(self):
        self.implementation, self.recording = SimpleNamespace(name=self.name), self


def contenders(**times_us):
    bench = Bench()
    return [Contender(name, time_us, bench) for name, time_us in times_us.items()]


def names(group):
    return "".join(one.name for one in group)


@pytest.fixture
def heats(monkeypatch):
    held = []

    def race(backend, recordings, pace):
        assert all(one.bench.loaded == TIMED for one in recordings)
        held.append((names(recordings), pace))
        # Neither the best sample nor the mean gives the right order.
        return [[1 / one.time_us, one.time_us, 1e6 / one.time_us] for one in recordings]

    monkeypatch.setattr(tuner, "race", race)
    return held


def test_those_near_the_fastest_reach_the_final(heats):
    ranking = tuner.rank(contenders(a=10.9, b=10.7, c=30.0, d=10.004))
    assert heats == [("abcd", FIRST_HEAT)]
    assert names(ranking.finalists) == "db"
    assert list(ranking.first_heat_us.items()) == [("d", 10), ("b", 10.7), ("a", 10.9), ("c", 30)]


def test_a_close_field_sends_only_its_best_four(heats):
    ranking = tuner.rank(contenders(a=10.5, b=10.4, c=10.3, d=10.2, e=10.1, f=10.0))
    assert (names(ranking.finalists), len(ranking.first_heat_us)) == ("fedc", 6)


def test_providers_share_one_final_and_each_has_its_own_winner(heats):
    groups = [contenders(a=11, b=10), contenders(c=50), contenders(d=21, e=20, f=22)]
    assert names(tuner.decide(groups)) == "bce"
    assert heats == [("abdef", FINAL_HEAT)]


def test_lone_finalists_are_not_raced(heats):
    assert names(tuner.decide([contenders(a=10), contenders(b=20)])) == "ab"
    assert heats == []
