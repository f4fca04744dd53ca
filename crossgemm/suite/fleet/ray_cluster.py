"""GPU workers as actors on a Ray cluster. Ray is optional, so it is imported where it is used."""

import logging
import re
import socket
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from dataclasses import replace
from importlib.util import find_spec
from typing import Any

from crossgemm.errors import InputError
from crossgemm.suite.fleet.gpu_worker import Answer, GpuWorker
from crossgemm.suite.processes.supervisor import Supervisor
from crossgemm.suite.run.progress import Progress
from crossgemm.suite.settings import Environment, Settings
from crossgemm.wording import counted

_ADDRESS = re.compile(r"auto|(ray://)?(?P<host>[^\s/]+):(?P<port>[0-9]{1,5})")
KNOCK_TIMEOUT_S = 10.0
PLACEMENT_TIMEOUT_S = 120.0  # a GPU that another job holds for longer is left out
INTERPRETERS_A_NODE = 4  # each holds torch, and none measures anything
CALLS_AT_ONCE = 64  # a node's other workers wait on the one that compiles, while it measures


@contextmanager
def ray_workers(address: str, settings: Settings) -> Iterator[list[GpuWorker]]:
    """A worker for each of the cluster's GPUs or, if it has none, for a few interpreters."""
    _check_address(address)
    import ray

    settings = replace(settings, plugins=tuple(path.absolute() for path in settings.plugins))
    with redirect_stdout(sys.stderr):  # where Ray's own notices belong
        try:
            ray.init(address=address, logging_level=logging.ERROR)
        except (OSError, ValueError, RuntimeError, ray.exceptions.RayError) as error:
            raise InputError(f"cannot join the Ray cluster at {address}: {_gist(error)}") from None
        try:
            yield _workers([node for node in ray.nodes() if node["Alive"]], settings)
        finally:
            ray.shutdown()


def _check_address(address: str) -> None:
    match = _ADDRESS.fullmatch(address)  # Ray would start a cluster for "local" or ""
    if not match or int(match["port"] or 0) > 65535:
        raise InputError(f"malformed --ray {address!r}: write HOST:PORT, ray://HOST:PORT or auto")
    if find_spec("ray") is None:
        raise InputError("--ray needs Ray; run: pip install 'crossgemm[ray]'")
    if match["host"]:  # where nothing listens, Ray keeps trying for many minutes
        try:
            peer = match["host"].strip("[]"), int(match["port"])
            socket.create_connection(peer, KNOCK_TIMEOUT_S).close()
        except (OSError, UnicodeError) as error:
            raise InputError(f"no Ray cluster answers at {address}: {error}") from None


def _workers(nodes: list[dict[str, Any]], settings: Settings) -> list[GpuWorker]:
    has_gpus = any(node["Resources"].get("GPU", 0) >= 1 for node in nodes)
    workers: list[GpuWorker] = []
    for node in nodes:
        gpus, cpus = (int(node["Resources"].get(name, 0)) for name in ("GPU", "CPU"))
        count = gpus if has_gpus else min(cpus, INTERPRETERS_A_NODE)
        workers += [RayGpuWorker(node, index, settings, has_gpus) for index in range(count)]
    if not workers:
        raise InputError("the Ray cluster has no GPU and no CPU to offer; start its workers first")
    return workers


class Actor:
    def __init__(self, settings: Settings) -> None:
        self._supervisor = Supervisor(settings, Progress())

    def call(self, work: Callable[[Supervisor], Answer]) -> Answer:
        return work(self._supervisor)


class RayGpuWorker(GpuWorker):
    def __init__(self, node: dict[str, Any], index: int, settings: Settings, has_gpu: bool) -> None:
        self.name = f"worker {index} on {node['NodeManagerAddress']}"
        self.machine, self.has_gpu = node["NodeID"], has_gpu
        self._settings = settings
        self._actor: Any = None
        self._is_placed = False

    def launch(self) -> None:
        import ray
        from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

        self.kill()
        actors: Any = ray.remote(Actor).options(
            num_gpus=int(self.has_gpu),
            num_cpus=int(not self.has_gpu),
            max_concurrency=CALLS_AT_ONCE,
            scheduling_strategy=NodeAffinitySchedulingStrategy(self.machine, soft=False),
        )
        self._actor, self._is_placed = actors.remote(self._settings), False

    def start(self) -> Environment:
        """Ray hides only the GPUs that it counts, so several workers could time on one."""
        environment = super().start()
        seen = len(self.call(lambda one: one.device.gpu_masks()))
        if seen > self.has_gpu:
            raise InputError(
                f"it sees {counted(seen, 'GPU')} and Ray gave it {int(self.has_gpu)}, so "
                "workers could share one. Start Ray so that it counts the GPUs, which for Intel's "
                "needs the dpctl package"
            )
        return environment

    def call(self, work: Callable[[Supervisor], Answer]) -> Answer:
        import ray

        try:
            if not self._is_placed:
                ray.get(self._actor.__ray_ready__.remote(), timeout=PLACEMENT_TIMEOUT_S)
                self._is_placed = True
            return ray.get(self._actor.call.remote(work))
        except ray.exceptions.RayTaskError as error:
            raise InputError(str(error.cause)) from None
        except ray.exceptions.GetTimeoutError:
            raise InputError(f"it was not free within {PLACEMENT_TIMEOUT_S:.0f} s") from None
        except ray.exceptions.RayError as error:
            raise InputError(_gist(error)) from None

    def kill(self) -> None:
        import ray

        if self._actor is not None:
            ray.kill(self._actor)


def _gist(error: Exception) -> str:
    """Of a long message the first line says what happened, and the last of a traceback why."""
    lines = str(error).strip().splitlines() or [type(error).__name__]
    has_traceback = any(line.lstrip().startswith("File ") for line in lines)
    return f"{lines[0]} {lines[-1]}" if has_traceback else lines[0]
