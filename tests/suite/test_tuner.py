"""Which config wins, what is saved of it, and what the op then launches."""

from contextlib import nullcontext
from dataclasses import replace

import pytest
import torch

from crossgemm.ops.selection import candidates_of, fastest_config
from crossgemm.specs import Case
from crossgemm.suite.measure.case import measure_case
from crossgemm.suite.measure.providers import BUILT_IN
from crossgemm.suite.measure.timer import FINAL_PASS, FIRST_PASS
from crossgemm.suite.settings import Failure, Settings, Suspect
from crossgemm.suite.tuning import tuner
from crossgemm.suite.workloads.dense import Dense
from crossgemm.suite.workloads.registry import WORKLOADS
from crossgemm.tuned.store import saved_records
from tests.suite.simulated import Simulated

CASE = Case("matmul-bf16", 16, 16, 16)
OURS = ("crossgemm", "triton", "native")


class Rig:
    """Six real configs of each kernel, which cost 50 us until a test says otherwise."""

    def __init__(self, monkeypatch):
        self.chip = chip = Simulated(monkeypatch)
        self.problem = WORKLOADS[CASE.workload].problem(CASE, chip)
        large = replace(self.problem, m=777, n=2880, k=2880)
        self.triton, self.native = (
            [replace(candidates_of(chip, large, name)[0], group=group) for group in range(1, 7)]
            for name in ("triton", "native")
        )
        chip.candidates, chip.native_candidates = lambda _: self.triton, lambda _: self.native
        self.costs, self.wrong, self.passes = {}, set(), []
        chip.replace_op(CASE, lambda one: self.costs.get(one, 50), self.wrong.__contains__)
        race = tuner.race

        def counted(backend, recordings, pace):
            self.passes.append((len(recordings), pace, all(one.spaced for one in recordings)))
            return race(backend, recordings, pace)

        monkeypatch.setattr(tuner, "race", counted)

    def run(self, *names, case=CASE, losses=None, winners=None, **settings):
        providers = [one for one in BUILT_IN if one.name in names]
        self.passes.clear()
        self.chip.log.clear()
        measured = measure_case(
            case, providers, self.chip, Settings(names, **settings), losses, winners=winners
        )
        return {row.provider: row for row in measured.rows}

    @property
    def launched_by_the_op(self):
        return {one[0] for one in self.chip.log if isinstance(one, tuple) and not one[1]}


@pytest.fixture
def rig(monkeypatch):
    return Rig(monkeypatch)


def records():
    return {one.provider: (one.config, one.median_us) for one in saved_records()}


@pytest.mark.parametrize(("triton_us", "native_us"), [(20, 21), (21, 20)])
def test_the_op_launches_the_fastest_of_both_kernels(rig, triton_us, native_us):
    triton, native = rig.triton[3], rig.native[4]
    rig.costs |= {triton: triton_us, native: native_us}
    kernel, best = ("triton", triton) if triton_us < native_us else ("native", native)
    rig.run("crossgemm", tuning="never")  # the op remembers its untuned choice
    rows = rig.run(*OURS)
    assert records() == {"triton": (triton, triton_us), "native": (native, native_us)}
    assert rig.passes == [(6, FIRST_PASS, True)] * 2 + [(2, FINAL_PASS, True)]
    row = rows["crossgemm"]
    assert rig.launched_by_the_op == {best}
    assert (row.implementation, row.config) == (f"{kernel}: {best.label}", best.to_dict())
    assert (row.config_source, set(row.samples_us)) == ("tuned", {20})


def test_the_four_within_8_percent_race_again_and_that_pass_decides(rig, monkeypatch):
    rig.costs |= dict(zip(rig.triton, (10.5, 10.4, 10.3, 10.2, 10.1, 10), strict=True))
    rig.costs |= dict(zip(rig.native, (10.9, 10.7, 30, 10), strict=False))
    race = tuner.race

    def slower_under_load(backend, recordings, pace):
        times = race(backend, recordings, pace)
        if pace == FINAL_PASS:  # so that neither the best sample nor the mean picks the winner
            times.samples_us[0][:] = [1, 12, 12]
            times.samples_us[1].append(1e6)
        return times

    monkeypatch.setattr(tuner, "race", slower_under_load)
    rig.run("triton", "native")
    assert rig.passes[-1] == (4 + 2, FINAL_PASS, True)
    assert records() == {"triton": (rig.triton[4], 10.1), "native": (rig.native[3], 10)}
    assert {len(one.candidates_us) for one in saved_records()} == {6}


def test_a_wrong_or_deadly_config_never_wins(rig):
    rig.costs |= {rig.triton[1]: 10, rig.triton[2]: 20, rig.triton[3]: 30}
    rig.wrong.add(rig.triton[1])
    losses = {Suspect("triton", rig.triton[2].label): Failure("failed", "a fault")}
    rows = rig.run(*OURS, losses=losses)
    assert rig.launched_by_the_op == {rig.triton[3]}
    assert len(rows["triton"].notes) == 2


def test_a_winner_that_fails_the_last_check_gives_way_to_the_next(rig, monkeypatch):
    rig.costs |= {rig.triton[1]: 10, rig.triton[2]: 20}
    decide = tuner.decide
    monkeypatch.setattr(tuner, "decide", lambda all_: rig.wrong.add(rig.triton[1]) or decide(all_))
    rows = rig.run(*OURS)
    assert (rows["triton"].status, len(rows["triton"].notes)) == ("ok", 1)
    assert records()["triton"] == (rig.triton[2], 20)
    assert rig.launched_by_the_op == {rig.triton[2]}


def test_the_op_alone_still_tunes_and_compiles_ahead(rig):
    rig.costs[rig.native[2]] = 10
    op = next(one for one in BUILT_IN if one.name == "crossgemm")
    ahead = [op.choices(CASE, rig.chip, Settings(named)) for named in [("crossgemm",), OURS, ()]]
    assert [[one.config for one in each] for each in ahead] == [rig.triton + rig.native, [], []]
    assert list(rig.run("crossgemm")) == ["crossgemm"]
    assert rig.launched_by_the_op == {rig.native[2]}
    rig.run("crossgemm")
    assert (rig.passes, rig.launched_by_the_op) == ([], {rig.native[2]})


def test_an_earlier_record_is_timed_again_beside_the_other_kernel(rig):
    rig.costs |= {rig.triton[1]: 10, rig.native[1]: 15}
    rig.run("triton")
    rig.costs[rig.triton[1]] = 20  # as on a hotter day
    rig.run(*OURS)
    assert records() == {"triton": (rig.triton[1], 20), "native": (rig.native[1], 15)}
    assert {len(one.candidates_us) for one in saved_records()} == {6}


def test_a_stale_record_seeds_the_next_tuning(rig, monkeypatch):
    former = rig.triton[5]
    rig.costs[former] = 10
    rig.run("triton")
    rig.triton.remove(former)
    monkeypatch.setattr("triton.__version__", "another")
    assert rig.run("triton", tuning="never")["triton"].config_source == "default"
    assert rig.run("triton")["triton"].config == former.to_dict()


def test_defaults_make_the_op_ignore_records(rig):
    untuned = fastest_config(rig.chip, rig.problem)
    rig.costs[rig.triton[1]] = 10
    rig.run(*OURS)
    rows = rig.run(*OURS, tuning="defaults")
    assert (rig.passes, rig.launched_by_the_op) == ([], {untuned})
    assert {row.config_source for row in rows.values()} == {"default"}


def test_tuning_is_spaced_even_for_a_chained_run(rig):
    rows = rig.run(*OURS, launch="chained")
    assert {spaced for *_, spaced in rig.passes} == {True}
    assert set(rows["crossgemm"].samples_us) == {50}


def test_a_shared_baseline_is_ranked_once(rig, monkeypatch):
    modes = {"": nullcontext, ", other": nullcontext}
    monkeypatch.setattr(rig.chip, "matmul_modes", lambda: modes)
    monkeypatch.setattr(Dense, "formula", lambda *_: rig.chip.kernel(5, torch.matmul))
    winners, ranked = {}, []
    for workload, variant in [
        ("matmul-bf16", ""),
        ("int8-scaled", ""),
        ("w8a16", "dtype=fp16"),
        ("fp8-row", "accum=fast pad=8"),
    ]:
        rows = rig.run("torch", case=Case(workload, 4, 8, 16, variant), winners=winners)
        assert rows["torch"].status == "ok"
        ranked += [workload] if rig.passes else []
    assert ranked == ["matmul-bf16", "w8a16", "fp8-row"]  # another type, or other strides
