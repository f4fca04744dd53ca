"""GPU workers that exist only as scripts."""

from crossgemm.errors import InputError
from crossgemm.results.schema import Ceilings, Measurement, Row
from crossgemm.specs import Case, Device
from crossgemm.suite.fleet.gpu_worker import GpuWorker
from crossgemm.suite.run.loop import run_suite
from crossgemm.suite.run.progress import Progress
from crossgemm.suite.run.request import Request
from crossgemm.suite.settings import Environment, Failure, PlannedCase, Suspect

SIZES = list(range(1, 9))
PRUNED = {Suspect("triton", "wide"): Failure("unsupported", "spills")}


class Scripted(GpuWorker):
    """`dies(worker, m)` says whether it is lost on that case; it can start `lives` times."""

    has_gpu = True

    def __init__(self, chip="A", *, dies=lambda one, m: False, lives=99, machine="", tunes=()):
        self.name = self.chip = chip
        self.dies, self.lives, self.machine, self.tunes = dies, lives, machine, list(tunes)
        self.timer, self.plugins, self.is_alive = "graph", {}, False
        self.measured, self.compilations = [], 0

    def launch(self):
        self.is_alive, self.lives = self.lives > 0, self.lives - 1

    def kill(self):
        self.is_alive = False

    def call(self, work):
        if not self.is_alive:
            raise InputError("gone")
        return work(_Supervisor(self))


class _Supervisor:
    """And its device service."""

    def __init__(self, worker):
        self.worker, self.device = worker, self

    def environment(self):
        device = Device("cuda", self.worker.chip, "sm_1", 1, 1, 1, 1)
        return Environment(device, {}, self.worker.timer, self.worker.plugins)

    def plan(self, *arguments):
        size = ("is too large", True) if self.worker.chip == "small" else ()
        return [PlannedCase(Case("int8", m, 1, 1), ("triton",), *size) for m in SIZES]

    def compile_ahead(self, cases):
        self.worker.compilations += 1

    def compiled(self, case):
        return PRUNED if self.worker.compilations else {}

    def ceilings(self):
        return Ceilings([], {})

    def measure(self, planned, repeat, ruled_out):
        self.worker.measured.append(ruled_out)
        if self.worker.dies(self.worker, planned.case.m):
            raise InputError("gone")
        return Measurement(planned.case, [Row("triton", "ok", config_source="tuned")])

    def records(self, case, providers):
        return self.worker.tunes


def run(workers, folder, *, resume=False, **options):
    return run_suite(Request(**options), folder, Progress(), resume=resume, workers=workers)


def sizes(run, repeat=0):
    return sorted(one.case.m for one in run.measurements if one.repeat == repeat)
