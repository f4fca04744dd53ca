"""Who gets which case, and what happens when a GPU is lost."""

import random

import pytest

from crossgemm.errors import InputError
from crossgemm.results.sweep import merge_sweeps
from crossgemm.suite.fleet.dispatch import ATTEMPTS
from crossgemm.suite.settings import Settings
from crossgemm.tuned.store import adopt_records, saved_records
from tests.fleet.scripted import PRUNED, SIZES, Scripted, run, sizes
from tests.tuned.records import imaginary


def test_every_kind_gets_the_whole_suite_divided_among_its_gpus(tmp_path):
    workers = [Scripted("A"), Scripted("B"), Scripted("A"), Scripted("A", machine="other")]
    runs, unfinished = run(workers, tmp_path)
    assert [(one.path.name, one.header.device.name, sizes(one)) for one in runs] == [
        ("run.jsonl", "A", SIZES),
        ("run-2.jsonl", "B", SIZES),
    ]
    assert (unfinished, all(one.ceilings for one in runs)) == (0, True)
    assert all(worker.measured and not worker.is_alive for worker in workers)
    assert sum(len(worker.measured) for worker in workers) == 2 * len(SIZES)
    assert [worker.compilations for worker in workers] == [0, 1, 1, 1]
    assert all(ruled_out == PRUNED for worker in workers for ruled_out in worker.measured)


@pytest.mark.parametrize("seed", range(10))
def test_however_workers_are_lost_each_case_is_saved_once(tmp_path, seed):
    dice = random.Random(seed)
    flaky = [
        Scripted(dies=lambda worker, m: dice.random() < 0.4, lives=dice.randint(1, 4))
        for _ in range(3)
    ]
    (result,), unfinished = run([*flaky, Scripted()], tmp_path, repeats=2)
    assert (sizes(result, 0), sizes(result, 1), unfinished) == (SIZES, SIZES, 0)


def test_a_case_that_takes_down_every_worker_fails_alone(tmp_path):
    worker = Scripted(dies=lambda worker, m: m == 3)
    (result,), _ = run([worker], tmp_path)
    assert {one.case.m: one.rows[0].status for one in result.measurements} == {
        m: "failed" if m == 3 else "ok" for m in SIZES
    }
    assert len(worker.measured) == len(SIZES) - 1 + ATTEMPTS


def test_a_gpu_that_loses_every_case_is_left_out(tmp_path, capsys):
    _, unfinished = run([Scripted(dies=lambda worker, m: True)], tmp_path)
    assert unfinished == len(SIZES) - 1
    assert "A is left out: it keeps failing" in capsys.readouterr().err


def test_a_gpu_that_comes_back_as_the_interpreter_is_left_out(tmp_path):
    def drops_out(worker, m):
        worker.timer = "none" if m == 3 else worker.timer
        return m == 3

    (result,), unfinished = run([Scripted(dies=drops_out)], tmp_path)
    assert (sizes(result), unfinished) == ([1, 2], 6)


def test_a_kind_that_was_lost_resumes_in_its_own_file(tmp_path):
    doomed = Scripted("B", dies=lambda worker, m: m == 4, lives=1)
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
    with pytest.raises(InputError, match="A: gone"):
        run([Scripted(lives=0)], tmp_path / "none")


def test_what_one_machine_learns_comes_home_and_reaches_the_others(tmp_path, monkeypatch):
    record, adopted = imaginary(device="A"), []
    monkeypatch.setattr(
        "crossgemm.suite.fleet.gpu_worker.adopt_records",
        lambda records: (adopted.append(records), adopt_records(records)),
    )
    tuner, other = Scripted(tunes=[record], machine="1"), Scripted(machine="2")
    run([tuner, other], tmp_path, repeats=2)
    assert saved_records() == [record]
    assert adopted.count([record]) == len(tuner.measured) + 2  # and to each, for the second repeat


@pytest.mark.parametrize(
    ("options", "plugins", "message"),
    [
        ({"repeats": 2}, {}, "its repeats was 1 and is now 2"),
        ({"settings": Settings(tuning="never")}, {}, "its tuning was missing and is now never"),
        ({"settings": Settings(launch="chained")}, {}, "its launch was spaced"),
        ({"settings": Settings(cache="warm")}, {}, "its cache was cold"),
        ({"settings": Settings(tunableop=True)}, {}, "its tunableop was None"),
        ({"draw": 3}, {}, "its draw was 0 and is now 3"),
        ({}, {"mine": "ab"}, "its plugin mine's digest was None and is now ab"),
    ],
)
def test_a_run_is_neither_resumed_nor_merged_across_a_change(tmp_path, options, plugins, message):
    def changed(folder, shard, resume):
        worker = Scripted()
        worker.plugins = plugins
        return run([worker], folder, resume=resume, suite="models", shard=shard, **options).runs

    (first,), _ = run([Scripted()], tmp_path, suite="models", shard="0/2")
    saved = first.path.read_bytes()
    with pytest.raises(InputError, match=message):
        changed(tmp_path, "0/2", True)
    assert first.path.read_bytes() == saved
    assert len(merge_sweeps([first, *changed(tmp_path / "other", "1/2", False)])) == 2


def test_cases_too_large_for_one_kind_still_run_on_another(tmp_path):
    with pytest.raises(InputError, match="is refused: it is too large"):
        run([Scripted("small")], tmp_path)
    runs, _ = run([Scripted("small"), Scripted()], tmp_path)
    assert [sizes(one) for one in runs] == [SIZES, SIZES]
