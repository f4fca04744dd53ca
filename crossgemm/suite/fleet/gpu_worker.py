"""The parent's handle on the supervisor of one GPU, and which of this machine's GPUs to use."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, TypeVar

from crossgemm.errors import InputError
from crossgemm.results.schema import Measurement
from crossgemm.suite.processes.supervisor import Supervisor
from crossgemm.suite.run.progress import Progress
from crossgemm.suite.settings import Environment, PlannedCase, Settings
from crossgemm.tuned.store import adopt_records, saved_records

if TYPE_CHECKING:
    from crossgemm.suite.services.device import DeviceService

Answer = TypeVar("Answer")


class GpuWorker(ABC):
    name: str  # for notices alone: it may name a host, which run files never do
    has_gpu = False  # if so, it may not fall back to the interpreter
    machine = ""  # empty for the parent's own, whose tuning records it shares
    is_up = False
    losses_in_a_row = 0
    _records_for: int | None = None  # the repeat at whose start it got the parent's records

    @abstractmethod
    def launch(self) -> None:
        """Replace the supervisor, without waiting for it."""

    @abstractmethod
    def call(self, work: Callable[[Supervisor], Answer]) -> Answer:
        """Do `work` where the supervisor is. Raises InputError if it or its GPU is lost."""

    @abstractmethod
    def kill(self) -> None:
        """Safe while another thread is in `call`."""

    def close(self) -> None:
        """Free what it held, once no thread is in `call`."""
        self.kill()

    def start(self) -> Environment:
        self._records_for = None
        self._environment = self.call(lambda one: one.device.environment())
        if self.has_gpu and self._environment.timer == "none":
            raise InputError("torch finds no GPU there")
        return self._environment

    def compile_ahead(self, cases: Sequence[PlannedCase]) -> None:
        self._send_records(0)
        self.call(lambda one: one.compile_ahead(cases))

    def measure(
        self, planned: PlannedCase, repeat: int, compiler: "GpuWorker | None"
    ) -> Measurement:
        """`compiler` is the worker that compiles ahead for this one's machine."""
        case, ruled_out = planned.case, {}
        with suppress(InputError):  # then this one compiles as it goes
            ruled_out = compiler.call(lambda one: one.compiled(case)) if compiler else {}
        self._send_records(repeat)
        measurement = self.call(lambda one: one.measure(planned, repeat, ruled_out))
        tuned = [row.provider for row in measurement.rows if row.config_source == "tuned"]
        if tuned and self.machine:
            adopt_records(self.call(lambda one: one.device.records(case, tuned)))
        return measurement

    def _send_records(self, repeat: int) -> None:
        if self.machine and self._records_for != repeat:
            name = self._environment.device.name
            records = [record for record in saved_records() if record.key.device == name]
            self.call(lambda _: adopt_records(records))
            self._records_for = repeat


class LocalGpuWorker(GpuWorker):
    def __init__(
        self, name: str, settings: Settings, progress: Progress, mask: dict[str, str]
    ) -> None:
        self.name, self.has_gpu = name, bool(mask)
        self._new_supervisor = lambda: Supervisor(settings, progress, mask)
        self._supervisor = self._new_supervisor()  # which starts no process until it is asked

    def launch(self) -> None:
        self.close()
        self._supervisor = self._new_supervisor()

    def call(self, work: Callable[[Supervisor], Answer]) -> Answer:
        return work(self._supervisor)

    def kill(self) -> None:
        self._supervisor.kill()

    def close(self) -> None:
        self._supervisor.close()


def local_workers(devices: str | None, settings: Settings, progress: Progress) -> list[GpuWorker]:
    """Without `devices`, or without a GPU, one worker that takes what it finds."""
    gpus = {}
    if devices is not None:
        with Supervisor(settings, progress) as supervisor:
            gpus = choose_gpus(devices, supervisor.device)
    workers: list[GpuWorker] = [
        LocalGpuWorker(f"GPU {number}", settings, progress.about(f"GPU {number}"), mask)
        for number, mask in gpus.items()
    ]
    return workers or [LocalGpuWorker("the worker", settings, progress, {})]


def choose_gpus(devices: str, service: "DeviceService") -> dict[int, dict[str, str]]:
    """By a GPU's number, the variables that show a process that one alone."""
    if devices.strip().lower() == "all":
        return dict(enumerate(service.gpu_masks()))
    parts = [part.strip() for part in devices.split(",")]
    if not all(re.fullmatch(r"[0-9]{1,4}", part) for part in parts):
        raise InputError(f"malformed --devices {devices!r}: write all, or numbers such as 0,2,3")
    numbers = list(map(int, parts))
    if len(set(numbers)) < len(numbers):
        raise InputError(f"--devices {devices} names a GPU twice, and each runs one case at a time")
    masks = service.gpu_masks()
    if max(numbers) >= len(masks):
        found = f"the last is {len(masks) - 1}" if masks else "none is in use"
        raise InputError(f"--devices names GPU {max(numbers)}, and {found}")
    return {number: masks[number] for number in numbers}
