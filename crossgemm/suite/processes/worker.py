"""The parent's handle on a worker process. It imports neither torch nor Triton."""

import os
import re
import signal
import socket
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any, Self

from crossgemm.errors import InputError
from crossgemm.suite.reasons import publishable
from crossgemm.suite.settings import Failure, Suspect

SERVE = "crossgemm.suite.services.serve"
START_TIMEOUT_S = 300.0  # importing torch from a cold network disk takes minutes
# Blocks until the parent's end of its stdin closes, even by kill -9, then ends the process group.
GUARD_SCRIPT = "read _; kill -9 0"
# torch prints this from C++ when the vendor baseline selects a BLAS.
_EXPERIMENTAL_NOTICE = re.compile(r".*preferred_blas_library is an experimental feature.*\n")


class WorkerLost(Exception):
    """The worker died, hung or lost its device, and is gone."""

    def __init__(self, failure: Failure, suspect: Suspect, was_killed: bool = False) -> None:
        super().__init__(failure.reason)
        self.failure, self.suspect = failure, suspect
        self.was_killed = was_killed  # by the system or a person, as no fault in a kernel would


class NeedsEvents(Exception):
    """A graph capture failed, which can leave torch unusable. The worker is gone."""


class Worker:
    """Holds one instance of `service` ("module:Class") in a process of its own."""

    def __init__(
        self, service: str, *arguments: Any, environment: Mapping[str, str] | None = None
    ) -> None:
        self._log = tempfile.TemporaryFile("a+b")  # noqa: SIM115
        self._log_read = 0
        self._started = False
        ours, theirs = socket.socketpair()
        with theirs:
            # Its own process group keeps Ctrl-C away, and lets one signal reach ptxas and the like.
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-u", "-m", SERVE, str(theirs.fileno())],
                pass_fds=[theirs.fileno()],
                stdin=subprocess.DEVNULL,
                stdout=self._log,
                stderr=self._log,
                env={
                    **os.environ,
                    "PYTHONPATH": os.pathsep.join(entry or os.curdir for entry in sys.path),
                    **(environment or {}),
                },
                process_group=0,
            )
        self._guard = subprocess.Popen(
            ["/bin/sh", "-c", GUARD_SCRIPT], stdin=subprocess.PIPE, process_group=self._process.pid
        )
        self._connection = Connection(ours.detach())
        self._connection.send((service, arguments))

    def call(self, method: str, *arguments: Any, timeout_s: float = START_TIMEOUT_S) -> Any:
        """The service's answer. The time limit starts again at each step that it announces."""
        if not self._started:
            self._reply(max(timeout_s, START_TIMEOUT_S))
            self._started = True
        with suppress(OSError):  # if it has died, the reply says how
            self._connection.send((method, arguments))
        return self._reply(timeout_s)

    def new_output(self) -> str:
        """What the worker has printed since this was last called."""
        if self._log.closed:
            return ""
        size = os.fstat(self._log.fileno()).st_size
        data = os.pread(self._log.fileno(), size - self._log_read, self._log_read)
        self._log_read = size
        return _EXPERIMENTAL_NOTICE.sub("", data.decode(errors="replace"))

    def kill(self) -> None:
        """Safe from another thread, whose call then raises WorkerLost."""
        if self._guard.returncode is None:  # until it is reaped, the group's id cannot be reused
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.pid, signal.SIGKILL)

    def close(self) -> None:
        self.kill()
        self._process.wait()
        if self._guard.stdin:
            self._guard.stdin.close()
        self._guard.wait()
        self._connection.close()
        self._log.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _reply(self, timeout_s: float) -> Any:
        suspect = Suspect()
        while True:
            if not self._connection.poll(timeout_s):
                raise self._lost(Failure("timeout", f"no progress in {timeout_s:g} s"), suspect)
            try:
                kind, content = self._connection.recv()
            except (EOFError, OSError):
                failure = Failure("failed", self._cause_of_death())
                was_killed = self._process.returncode in (-signal.SIGKILL, -signal.SIGTERM)
                raise self._lost(failure, suspect, was_killed) from None
            if kind == "step":
                suspect = content
            elif kind == "result":
                return content
            elif kind == "bad input":
                raise InputError(content)
            elif kind == "uncapturable":
                self.close()
                raise NeedsEvents(suspect.provider)
            else:
                raise self._lost(Failure("failed", content), suspect)

    def _lost(self, failure: Failure, suspect: Suspect, was_killed: bool = False) -> WorkerLost:
        self.close()
        return WorkerLost(failure, suspect, was_killed)

    def _cause_of_death(self) -> str:
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(timeout=10)
        code = self._process.returncode or 0
        how = f"exited with status {code}"
        if code < 0:
            how = f"died of signal {-code} ({signal.strsignal(-code)})"
        last_words = self.new_output().strip().splitlines()[-1:]
        return publishable(": ".join([f"the worker {how}", *last_words]))
