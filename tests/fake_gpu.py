"""An H100 in this process. It plans as a real one does, and its GEMMs' times are made up."""

from contextlib import nullcontext

from typer.testing import CliRunner

from crossgemm.cli.main import app
from crossgemm.results.schema import Measurement, Row
from crossgemm.suite.fleet.gpu_worker import GpuWorker
from crossgemm.suite.run import contribution, loop
from crossgemm.suite.services import device
from tests.results.synthetic import CEILINGS, row
from tests.suite.simulated import Simulated


class FakeGpu(GpuWorker):
    """`outcome(case, provider)` is a time, or the status of a row that is not ok."""

    name, config_source = "the fake GPU", "default"

    def __init__(self, monkeypatch, outcome=lambda case, provider: 10.0):
        self.outcome, self.measured = outcome, []
        self.backend = backend = Simulated(monkeypatch)
        backend.software, backend.free_bytes = dict, lambda: 2**36
        monkeypatch.setattr(device, "live_backend", lambda: backend)
        monkeypatch.setattr("gc.freeze", lambda: None)
        monkeypatch.setattr(device.DeviceService, "ceilings", lambda _: CEILINGS)
        monkeypatch.setattr(loop, "local_workers", lambda _, *own: [self._open(*own)])
        monkeypatch.setattr(contribution, "Supervisor", lambda *own: nullcontext(self._open(*own)))

    def _open(self, settings, progress):
        self.device, self.progress = device.DeviceService(print, settings), progress
        self.settings = settings
        return self

    def launch(self):
        pass

    def kill(self):
        pass

    def call(self, work):
        return work(self)

    def compile_ahead(self, cases):
        pass

    def measure(self, planned, repeat=0, compiler=None):
        case, providers, refusal, _ = planned
        self.measured.append(case)
        outcomes = {
            name: "unsupported" if refusal else self.outcome(case, name) for name in providers
        }
        rows = [
            Row(name, one, refusal or "it says no")
            if isinstance(one, str)
            else row(name, one, config_source=self.config_source)
            for name, one in outcomes.items()
        ]
        return Measurement(case, rows, timer="graph", launch="spaced")


def invoke(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
