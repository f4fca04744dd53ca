"""A device service without torch, which leaves a file for each job with its process's id."""

import os
import time
from pathlib import Path

from crossgemm.errors import Uncapturable
from crossgemm.specs import Device
from crossgemm.suite.settings import Environment, RivalJob, Suspect


class Service:
    def __init__(self, announce, settings):
        self.folder = Path(os.environ["JOBS"])

    def environment(self):
        plugins = {"mine": "edited" if (self.folder / "edit").exists() else "first"}
        return Environment(Device("cuda", "A", "sm_1", 1, 1, 1, 1), {}, "graph", plugins)

    def configs(self, planned, settings):
        return []

    def compiling_rivals(self, planned):
        return [RivalJob(one.case, "inductor", 1) for one in planned], 6 << 30

    def measure(self, case, providers, settings, losses):
        return os.getpid(), losses

    def warm_up(self):
        pass

    def precompile(self, case, provider):
        (self.folder / str(case.m)).write_text(str(os.getpid()))
        if case.m == 3:
            os.abort()


class ShortOfMemory(Service):
    def __init__(self, announce, settings):
        super().__init__(announce, settings)
        self.announce = announce

    def measure(self, case, providers, settings, losses):
        self.announce(Suspect("b"))
        if settings.timer != "events":
            raise Uncapturable from MemoryError("out of memory")
        return settings.timer


class Aborting:
    def __init__(self, announce, niceness=0):
        pass

    def square(self, number):
        if number == 2:
            os.abort()
        return number**2


class SlowCompiler(Aborting):
    """Compiles the cases with M over 1 only once the file $GO exists."""

    def warm_cache(self, device, case, config):
        while case.m > 1 and not Path(os.environ["GO"]).exists():
            time.sleep(0.01)
        return ""
