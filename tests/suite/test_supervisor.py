"""Who is blamed when a worker dies, with a scripted worker."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import replace
from types import SimpleNamespace

import pytest

from crossgemm.errors import InputError
from crossgemm.results.schema import Measurement, Row
from crossgemm.specs import Case, KernelConfig
from crossgemm.suite.processes import ahead
from crossgemm.suite.processes import supervisor as supervising
from crossgemm.suite.processes.supervisor import Supervisor
from crossgemm.suite.processes.worker import NeedsEvents, WorkerLost
from crossgemm.suite.run.progress import Progress
from crossgemm.suite.settings import Failure, PlannedCase, Settings, Suspect

PLANNED = PlannedCase(Case("int8", 1, 1, 1), ("a", "b", "c"))
DEATH = Failure("failed", "died")


def measure(trouble):
    def scripted(case, providers, settings, losses):
        trouble([name for name in providers if Suspect(name) not in losses], settings, losses)
        rows = [Row(name, *losses.get(Suspect(name), ("ok", ""))) for name in providers]
        return Measurement(case, rows, timer="events" if settings.timer == "events" else "graph")

    supervisor = Supervisor(Settings(), Progress(quiet=True))
    supervisor.fallible = SimpleNamespace(measure=scripted)
    return supervisor.measure(PLANNED)


def test_a_death_in_the_shared_race_is_traced_by_running_each_alone():
    def trouble(running, settings, losses):
        if "b" in running:
            raise WorkerLost(DEATH, Suspect())

    assert [row.status for row in measure(trouble).rows] == ["ok", "failed", "ok"]


def test_a_death_that_needs_company_fails_everyone():
    def trouble(running, settings, losses):
        if len(running) > 1:
            raise WorkerLost(DEATH, Suspect())

    assert [row.status for row in measure(trouble).rows] == ["failed"] * 3


def test_a_dead_candidate_does_not_cost_its_provider():
    def trouble(running, settings, losses):
        if Suspect("a", "wide tile") not in losses:
            raise WorkerLost(DEATH, Suspect("a", "wide tile"))

    assert [row.status for row in measure(trouble).rows] == ["ok"] * 3


def test_one_uncapturable_provider_moves_its_rivals_to_events():
    def trouble(running, settings, losses):
        if settings.timer != "events":
            raise NeedsEvents("b")

    measurement = measure(trouble)
    assert (measurement.timer, len(measurement.rows)) == ("events", 3)


@pytest.fixture
def supervisor(tmp_path, monkeypatch):
    """Its worker answers each case with its process's id."""
    monkeypatch.setattr(supervising, "DEVICE_SERVICE", "tests.suite.scripted_device:Service")
    with Supervisor(Settings(), Progress(quiet=True), {"JOBS": str(tmp_path)}) as one:
        yield one


def test_the_notice_says_why_a_capture_failed(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(supervising, "DEVICE_SERVICE", "tests.suite.scripted_device:ShortOfMemory")
    with Supervisor(Settings(), Progress(), {"JOBS": str(tmp_path)}) as supervisor:
        assert supervisor.measure(PLANNED) == "events"
    assert capsys.readouterr().err == (
        "b was not captured in a graph (MemoryError: out of memory), so int8 is timed by events\n"
    )


def test_a_worker_is_replaced_before_its_host_memory_grows_large(supervisor):
    served = Counter(supervisor.measure(PLANNED)[0] for _ in range(450))
    assert list(served.values()) == [400, 50]


def test_a_worker_that_starts_with_an_edited_plugin_measures_nothing(supervisor, tmp_path):
    supervisor.measure(PLANNED)
    (tmp_path / "edit").touch()
    for _ in range(2):
        with pytest.raises(InputError, match="plugin mine's digest was first and is now edited"):
            supervisor.measure(PLANNED, repeat=1)


def test_a_case_is_measured_while_later_ones_still_compile(supervisor, tmp_path, monkeypatch):
    monkeypatch.setattr(ahead, "COMPILE_SERVICE", "tests.suite.scripted_device:SlowCompiler")
    monkeypatch.setenv("GO", str(tmp_path / "go"))
    cases = [replace(PLANNED.case, m=m) for m in range(1, 7)]
    supervisor.compile([(case, "a", KernelConfig(16, 16, 16)) for case in cases])
    assert supervisor.measure(PLANNED)[1] == {}
    with ThreadPoolExecutor() as threads:
        later = threads.submit(supervisor.measure, PLANNED._replace(case=cases[-1]))
        finished, _ = wait([later], 0.2)
        (tmp_path / "go").touch()
        assert (finished, later.result()[1]) == (set(), {})
