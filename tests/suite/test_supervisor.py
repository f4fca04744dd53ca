"""Who is blamed when a worker dies, with a scripted worker."""

from crossgemm.results.schema import Measurement, Row
from crossgemm.specs import Case
from crossgemm.suite.processes.supervisor import Supervisor
from crossgemm.suite.processes.worker import NeedsEvents, WorkerLost
from crossgemm.suite.run.progress import Progress
from crossgemm.suite.settings import Failure, PlannedCase, Settings, Suspect

PLANNED = PlannedCase(Case("int8", 1, 1, 1), ("a", "b", "c"))
DEATH = Failure("failed", "died")


def measure(trouble):
    class Scripted(Supervisor):
        def call(self, method, case, providers, settings, losses, **limit):
            trouble([name for name in providers if Suspect(name) not in losses], settings, losses)
            rows = [Row(name, *losses.get(Suspect(name), ("ok", ""))) for name in providers]
            return Measurement(
                case, rows, timer="events" if settings.timer == "events" else "graph"
            )

    return Scripted(Settings(), Progress(quiet=True)).measure(PLANNED)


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


def test_a_worker_is_replaced_before_its_host_memory_grows_large(monkeypatch):
    served = []

    class Counting:
        def __init__(self, *arguments, environment):
            served.append(0)

        def call(self, *arguments, timeout_s):
            served[-1] += 1

        new_output = close = str

    monkeypatch.setattr("crossgemm.suite.processes.supervisor.Worker", Counting)
    supervisor = Supervisor(Settings(), Progress(quiet=True))
    for _ in range(450):
        supervisor.measure(PLANNED)
    assert served == [200, 200, 50]
