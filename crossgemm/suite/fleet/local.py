"""Stations on this machine's GPUs."""

import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from crossgemm.errors import InputError
from crossgemm.suite.fleet.station import Link, Station, StationLost
from crossgemm.suite.processes.supervisor import Supervisor
from crossgemm.suite.processes.worker import Worker, WorkerLost
from crossgemm.suite.run.progress import Progress
from crossgemm.suite.settings import Settings, Suspect

NO_LIMIT_S = 2e6  # a station limits each step itself


def parse_devices(text: str) -> list[int] | None:
    """The GPUs' numbers, or None for all."""
    if text.strip().lower() == "all":
        return None
    parts = [part.strip() for part in text.split(",")]
    if not all(re.fullmatch(r"[0-9]{1,4}", part) for part in parts):
        raise InputError(f"malformed --devices {text!r}: write all, or numbers such as 0,2,3")
    numbers = list(map(int, parts))
    if len(set(numbers)) < len(numbers):
        raise InputError(f"--devices {text} names a GPU twice, and each runs one case at a time")
    return numbers


def choose_gpus(devices: str, supervisor: Supervisor) -> dict[int, dict[str, str]]:
    """By a GPU's number, the variables that show a process that one alone."""
    numbers = parse_devices(devices)
    masks: list[dict[str, str]] = supervisor.ask("gpu_masks")
    for number in numbers or ():
        if number >= len(masks):
            found = f"the last is {len(masks) - 1}" if masks else "none is in use"
            raise InputError(f"--devices names GPU {number}, and {found}")
    return {number: masks[number] for number in numbers or range(len(masks))}


def local_links(devices: str, settings: Settings, progress: Progress) -> list[Link]:
    with Supervisor(settings, progress) as supervisor:
        gpus = choose_gpus(devices, supervisor)
    links: list[Link] = [LocalLink(f"GPU {n}", settings, mask) for n, mask in gpus.items()]
    return links or [LocalLink("the interpreter", settings, {})]


class LocalLink(Link):
    machine = ""

    def __init__(self, name: str, settings: Settings, mask: dict[str, str]) -> None:
        self.name, self.has_gpu = name, bool(mask)
        self._settings, self._mask = settings, mask
        self._worker: Worker | None = None

    def launch(self) -> None:
        self.close()
        self._worker = Worker(f"{__name__}:serve_station", self._settings, environment=self._mask)

    def call(self, method: str, *arguments: Any) -> Any:
        assert self._worker
        try:
            return self._worker.call(method, *arguments, timeout_s=NO_LIMIT_S)
        except WorkerLost as lost:
            raise StationLost(str(lost)) from None

    def kill(self) -> None:
        if self._worker:
            self._worker.kill()

    def close(self) -> None:
        if self._worker:
            self._worker.close()

    def new_output(self) -> str:
        with suppress(OSError, ValueError):  # the thread in `call` closes a dead worker's log
            return self._worker.new_output() if self._worker else ""
        return ""


def serve_station(announce: Callable[[Suspect], None], settings: Settings) -> Station:
    return Station(settings)
