"""Stations as actors on a Ray cluster, each holding one whole GPU."""

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from dataclasses import replace
from typing import Any

import ray
from ray.exceptions import GetTimeoutError, RayError, RayTaskError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from crossgemm.errors import InputError
from crossgemm.suite.fleet.station import Link, Station, StationLost
from crossgemm.suite.settings import Settings

PLACEMENT_TIMEOUT_S = 120.0  # a GPU that another job holds for longer is left out
INTERPRETERS_A_NODE = 4  # each holds torch, and none measures anything


@contextmanager
def ray_links(address: str, settings: Settings) -> Iterator[list[Link]]:
    """A link for each of the cluster's GPUs or, if it has none, for a few interpreters."""
    settings = replace(settings, plugins=tuple(path.absolute() for path in settings.plugins))
    with redirect_stdout(sys.stderr):  # where Ray's own notices belong
        try:
            ray.init(address=address, logging_level=logging.ERROR)
        except (OSError, ValueError, RuntimeError, RayError) as error:
            raise InputError(f"cannot join the Ray cluster at {address}: {_gist(error)}") from None
        try:
            yield _links([node for node in ray.nodes() if node["Alive"]], settings)
        finally:
            ray.shutdown()


def _links(nodes: list[dict[str, Any]], settings: Settings) -> list[Link]:
    has_gpus = any(node["Resources"].get("GPU", 0) >= 1 for node in nodes)
    links: list[Link] = []
    for node in nodes:
        gpus, cpus = (int(node["Resources"].get(name, 0)) for name in ("GPU", "CPU"))
        count = gpus if has_gpus else min(cpus, INTERPRETERS_A_NODE)
        links += [RayLink(node, index, settings, has_gpus) for index in range(count)]
    if not links:
        raise InputError("the Ray cluster has no GPU and no CPU to offer; start its workers first")
    return links


class RayLink(Link):
    def __init__(self, node: dict[str, Any], index: int, settings: Settings, has_gpu: bool) -> None:
        self.name = f"worker {index} on {node['NodeManagerAddress']}"
        self.machine, self.has_gpu = node["NodeID"], has_gpu
        self._settings = settings
        self._actor: Any = None
        self._is_placed = False

    def launch(self) -> None:
        self.kill()
        actors: Any = ray.remote(Station).options(
            num_gpus=int(self.has_gpu),
            num_cpus=int(not self.has_gpu),
            scheduling_strategy=NodeAffinitySchedulingStrategy(self.machine, soft=False),
        )
        self._actor, self._is_placed = actors.remote(self._settings), False

    def call(self, method: str, *arguments: Any) -> Any:
        try:
            if not self._is_placed:
                ray.get(self._actor.__ray_ready__.remote(), timeout=PLACEMENT_TIMEOUT_S)
                self._is_placed = True
            return ray.get(getattr(self._actor, method).remote(*arguments))
        except RayTaskError as error:
            kind = InputError if isinstance(error.cause, InputError) else StationLost
            raise kind(str(error.cause)) from None
        except GetTimeoutError:
            raise StationLost(f"it was not free within {PLACEMENT_TIMEOUT_S:.0f} s") from None
        except RayError as error:
            raise StationLost(_gist(error)) from None

    def kill(self) -> None:
        if self._actor is not None:
            ray.kill(self._actor)


def _gist(error: Exception) -> str:
    """Of a long message the first line says what happened, and the last of a traceback why."""
    lines = str(error).strip().splitlines() or [type(error).__name__]
    has_traceback = any(line.lstrip().startswith("File ") for line in lines)
    return f"{lines[0]} {lines[-1]}" if has_traceback else lines[0]
