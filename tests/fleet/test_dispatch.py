"""Who gets which case, and what happens when a GPU is lost."""

import random

import pytest

from crossgemm.errors import InputError
from crossgemm.suite.fleet.dispatch import ATTEMPTS
from crossgemm.tuned.store import saved_records
from tests.fleet.scripted import PRUNED, SIZES, Scripted, run, sizes
from tests.tuned.records import imaginary


def test_every_kind_gets_the_whole_suite_divided_among_its_gpus(tmp_path):
    links = [Scripted("A"), Scripted("B"), Scripted("A"), Scripted("A", machine="other")]
    runs, unfinished = run(links, tmp_path)
    assert [(one.path.name, one.header.device.name, sizes(one)) for one in runs] == [
        ("run.jsonl", "A", SIZES),
        ("run-2.jsonl", "B", SIZES),
    ]
    assert (unfinished, all(one.ceilings for one in runs)) == (0, True)
    assert all(link.asked("measure") and not link.is_alive for link in links)
    assert sum(len(link.asked("measure")) for link in links) == 2 * len(SIZES)
    assert [len(link.asked("compile_ahead")) for link in links] == [0, 1, 1, 1]


@pytest.mark.parametrize("seed", range(10))
def test_however_workers_are_lost_each_case_is_saved_once(tmp_path, seed):
    dice = random.Random(seed)
    flaky = [
        Scripted(dies=lambda link, m: dice.random() < 0.4, lives=dice.randint(1, 4))
        for _ in range(3)
    ]
    (result,), unfinished = run([*flaky, Scripted()], tmp_path, repeats=2)
    assert (sizes(result, 0), sizes(result, 1), unfinished) == (SIZES, SIZES, 0)


def test_a_case_that_takes_down_every_worker_fails_alone(tmp_path):
    link = Scripted(dies=lambda link, m: m == 3)
    (result,), _ = run([link], tmp_path)
    assert {one.case.m: one.rows[0].status for one in result.measurements} == {
        m: "failed" if m == 3 else "ok" for m in SIZES
    }
    assert len(link.asked("measure")) == len(SIZES) - 1 + ATTEMPTS


def test_a_gpu_that_loses_every_case_is_left_out(tmp_path, capsys):
    _, unfinished = run([Scripted(dies=lambda link, m: True)], tmp_path)
    assert unfinished == len(SIZES) - 1
    assert "A is left out: it keeps failing" in capsys.readouterr().err


def test_a_gpu_that_comes_back_as_the_interpreter_is_left_out(tmp_path):
    def drops_out(link, m):
        link.timer = "none" if m == 3 else link.timer
        return m == 3

    (result,), unfinished = run([Scripted(dies=drops_out)], tmp_path)
    assert (sizes(result), unfinished) == ([1, 2], 6)


def test_a_kind_that_was_lost_resumes_in_its_own_file(tmp_path):
    doomed = Scripted("B", dies=lambda link, m: m == 4, lives=1)
    runs, unfinished = run([Scripted("A"), doomed], tmp_path)
    assert ([sizes(one) for one in runs], unfinished) == ([SIZES, [1, 2, 3]], 5)
    with pytest.raises(InputError, match="already exists"):
        run([Scripted("B")], tmp_path)
    with pytest.raises(InputError, match="its device name was"):
        run([Scripted("C")], tmp_path, resume=True)
    with pytest.raises(InputError, match="other cases or options"):
        run([Scripted("C"), Scripted("B")], tmp_path, resume=True, repeats=2)
    runs, unfinished = run([Scripted("C"), Scripted("B")], tmp_path, resume=True)
    assert [(one.path.name, sizes(one)) for one in runs] == [
        ("run-3.jsonl", SIZES),
        ("run-2.jsonl", SIZES),
    ]


def test_a_gpu_that_cannot_start_is_left_out_unless_none_can(tmp_path, capsys):
    blind = Scripted("B")
    blind.timer = "none"
    (result,), _ = run([Scripted(lives=0), blind, Scripted()], tmp_path)
    assert sizes(result) == SIZES
    assert "B is left out: torch finds no GPU there" in capsys.readouterr().err
    with pytest.raises(InputError, match="A cannot start: gone"):
        run([Scripted(lives=0)], tmp_path / "none")


def test_what_one_gpu_learns_comes_home_and_reaches_the_others(tmp_path):
    record = imaginary(device="A")
    tuner, other = Scripted(tunes=[record]), Scripted()
    run([tuner, other], tmp_path, repeats=2)
    assert saved_records() == [record]
    for link in (tuner, other):
        assert link.asked("brief") == [[(0, [], PRUNED)], [(1, [record], PRUNED)]]


def test_cases_too_large_for_one_kind_still_run_on_another(tmp_path):
    with pytest.raises(InputError, match="is refused: it is too large"):
        run([Scripted("small")], tmp_path)
    runs, _ = run([Scripted("small"), Scripted()], tmp_path)
    assert [sizes(one) for one in runs] == [SIZES, SIZES]
