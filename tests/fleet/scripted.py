"""Links to stations that exist only as scripts."""

from crossgemm.results.schema import Ceilings, Measurement, Row
from crossgemm.specs import Case, Device
from crossgemm.suite.fleet.run import run_fleet
from crossgemm.suite.fleet.station import Link, StationLost
from crossgemm.suite.run.progress import Progress
from crossgemm.suite.run.request import Request
from crossgemm.suite.settings import Environment, Failure, PlannedCase, Suspect

SIZES = list(range(1, 9))
PRUNED = {Case("int8", 1, 1, 1): {Suspect("triton", "wide"): Failure("unsupported", "spills")}}


class Scripted(Link):
    """`dies(link, m)` says whether it is lost on that case; it can start `lives` times."""

    has_gpu = True

    def __init__(self, chip="A", *, dies=lambda link, m: False, lives=99, machine="", tunes=()):
        self.name = self.chip = chip
        self.dies, self.lives, self.machine, self.tunes = dies, lives, machine, list(tunes)
        self.timer, self.calls, self.is_alive = "graph", [], False

    def launch(self):
        self.is_alive, self.lives = self.lives > 0, self.lives - 1

    def kill(self):
        self.is_alive = False

    def call(self, method, *arguments):
        self.calls.append((method, *arguments))
        if not self.is_alive or (method == "measure" and self.dies(self, arguments[0].case.m)):
            raise StationLost("gone")
        if method == "measure":
            return Measurement(arguments[0].case, [Row("triton", "ok")]), self.tunes
        environment = Environment(Device("cuda", self.chip, "sm_1", 1, 1, 1, 1), {}, self.timer)
        size = ("is too large", True) if self.chip == "small" else ()
        return {
            "start": environment,
            "environment": environment,
            "plan": [PlannedCase(Case("int8", m, 1, 1), ("triton",), *size) for m in SIZES],
            "compile_ahead": PRUNED,
            "ceilings": Ceilings([], {}),
        }.get(arguments[0] if method == "ask" else method)

    def asked(self, method):
        return [arguments for name, *arguments in self.calls if name == method]


def run(links, folder, *, resume=False, **options):
    return run_fleet(Request(**options), links, folder, Progress(), resume=resume)


def sizes(run, repeat=0):
    return sorted(one.case.m for one in run.measurements if one.repeat == repeat)
