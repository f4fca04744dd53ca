"""A device service without torch, which leaves a file for each job with its process's id."""

import os
from pathlib import Path

from crossgemm.suite.processes.pool import SPENT


class Service:
    def __init__(self, announce, settings):
        self.folder = Path(os.environ["JOBS"])

    def configs(self, planned, settings):
        return []

    def graphs(self, planned):
        return [(one.case, "inductor") for one in planned], 2

    def warm_up(self):
        pass

    def precompile(self, case, provider):
        (self.folder / str(case.m)).write_text(str(os.getpid()))
        if case.m == 3:
            os.abort()
        return SPENT if case.m == 5 else ""
