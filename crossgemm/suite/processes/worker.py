"""The parent's handle on a worker process. It imports neither torch nor Triton."""

import os
import re
import signal
import socket
import subprocess
import sys
import tempfile
from collections.abc import Callable, Mapping
from contextlib import suppress
from multiprocessing.connection import Connection
from operator import methodcaller
from typing import Any, Generic, Self, TypeVar

from crossgemm.errors import InputError
from crossgemm.suite.reasons import public_words
from crossgemm.suite.settings import Failure, Suspect

SERVE = "crossgemm.suite.services.serve"
START_TIMEOUT_S = 300.0  # importing torch from a cold network disk takes minutes
# Blocks until the parent's end of its stdin closes, even by kill -9, then ends the process group.
GUARD_SCRIPT = "read _; kill -9 0"
# torch prints this from C++ when the vendor baseline selects a BLAS.
_EXPERIMENTAL_NOTICE = re.compile(r".*preferred_blas_library is an experimental feature.*\n")

Service = TypeVar("Service")


class WorkerLost(Exception):
    """The worker died, hung or lost its device, and is gone."""

    def __init__(self, failure: Failure, suspect: Suspect, was_killed: bool = False) -> None:
        super().__init__(failure.reason)
        self.failure, self.suspect = failure, suspect
        self.was_killed = was_killed  # by the system or a person, as no fault in a kernel would


class NeedsEvents(Exception):
    """A graph capture failed, which can leave torch unusable. The worker is gone."""


class _Calls:
    def __init__(self, send: Callable[[methodcaller], Any]) -> None:
        self._send = send

    def __getattr__(self, method: str) -> Callable[..., Any]:
        return lambda *values, **named: self._send(methodcaller(method, *values, **named))


def proxy(send: Callable[[methodcaller], Any]) -> Any:
    """Hands each method call to `send`. Annotate it as the service, and mypy checks the calls."""
    return _Calls(send)


class Worker(Generic[Service]):
    """Holds a service in a process of its own, and passes whatever it prints to `show`.

    `factory` is a "module:function" name, since the parent must not import what builds a service.
    """

    def __init__(
        self,
        factory: str,
        *arguments: Any,
        environment: Mapping[str, str] | None = None,
        show: Callable[[str], None] = lambda text: None,
    ) -> None:
        self._show = show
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
        self._connection.send((factory, arguments))

    def service(self, timeout_s: float = START_TIMEOUT_S) -> Service:
        """The time limit starts again at each step that the service announces."""
        return proxy(lambda call: self._call(call, timeout_s))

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

    def _call(self, call: methodcaller, timeout_s: float) -> Any:
        if not self._started:
            self._reply(max(timeout_s, START_TIMEOUT_S))
            self._started = True
        with suppress(OSError):  # if it has died, the reply says how
            self._connection.send(call)
        return self._reply(timeout_s)

    def _reply(self, timeout_s: float) -> Any:
        suspect = Suspect()
        while self._connection.poll(timeout_s):
            try:
                kind, content = self._connection.recv()
            except (EOFError, OSError):
                raise self._death(suspect) from None
            if kind == "step":
                suspect = content
                continue
            self._show_output()
            if kind == "result":
                return content
            if kind == "bad input":
                raise InputError(content)
            self.close()
            if kind == "uncapturable":
                raise NeedsEvents(f"{suspect.provider} was not captured in a graph ({content})")
            raise WorkerLost(content, suspect)
        self._show_output()
        self.close()
        raise WorkerLost(Failure("timeout", f"no progress in {timeout_s:g} s"), suspect)

    def _death(self, suspect: Suspect) -> WorkerLost:
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(timeout=10)
        code = self._process.returncode or 0
        reason = f"the worker exited with status {code}"
        if code < 0:
            reason = f"the worker died of signal {-code} ({signal.strsignal(-code)})"
        if last_words := public_words(self._show_output().rpartition("\n")[2]).strip("… "):
            reason += f": {last_words}"
        self.close()
        was_killed = code in (-signal.SIGKILL, -signal.SIGTERM)
        return WorkerLost(Failure("failed", reason), suspect, was_killed)

    def _show_output(self) -> str:
        size = os.fstat(self._log.fileno()).st_size
        data = os.pread(self._log.fileno(), size - self._log_read, self._log_read)
        self._log_read = size
        if text := _EXPERIMENTAL_NOTICE.sub("", data.decode(errors="replace")).rstrip():
            self._show(text)
        return text
