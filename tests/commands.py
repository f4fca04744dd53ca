"""Runs the command line as a user does."""

import csv
import io
import os
import subprocess
import sys
import textwrap
from contextlib import chdir, redirect_stderr, redirect_stdout
from copy import deepcopy
from pathlib import Path
from unittest.mock import patch

import pytest

from crossgemm.cli.main import main
from crossgemm.suite.processes.worker import proxy

ROOT = Path(__file__).parent.parent
COMMAND = [sys.executable, "-m", "crossgemm"]


def environment():
    paths = [str(ROOT), *os.environ.get("PYTHONPATH", "").split(os.pathsep)]
    inherited = {name: value for name, value in os.environ.items() if name != "TRITON_INTERPRET"}
    absolute = [str(Path(path).absolute()) for path in paths if path]
    return inherited | {"PYTHONPATH": os.pathsep.join(absolute)}


def crossgemm(*arguments, **options):
    command = [*COMMAND, *map(str, arguments)]
    return subprocess.run(
        command, capture_output=True, text=True, env=environment(), timeout=600, **options
    )


class WorkerHere:
    """A device worker with no process of its own."""

    def __init__(self, factory, settings, **options):
        assert not settings.backend, "a process keeps its first backend, so --backend needs its own"
        self._settings, self._service = settings, None

    def service(self, timeout_s):
        from crossgemm.suite.services.device import DeviceService

        self._service = self._service or DeviceService(lambda suspect: None, self._settings)
        return proxy(lambda call: deepcopy(call(self._service)))

    def kill(self):
        pass

    close = kill


def crossgemm_here(*arguments, cwd="."):
    """Like `crossgemm`, but seconds cheaper: for tests that are not about processes."""
    out, errors = io.StringIO(), io.StringIO()
    with (
        chdir(cwd),
        redirect_stdout(out),
        redirect_stderr(errors),
        patch("sys.argv", ["crossgemm", *map(str, arguments)]),
        patch("gc.freeze"),
        patch("warnings.formatwarning"),
        patch("crossgemm.suite.processes.supervisor.Worker", WorkerHere),
        patch("crossgemm.suite.plugins.providers._registered", {}),
        pytest.raises(SystemExit) as ended,
    ):
        main()
    return subprocess.CompletedProcess(
        arguments, ended.value.code or 0, out.getvalue(), errors.getvalue()
    )


def report_rows(path):
    done = crossgemm_here("report", path, "--format", "csv")
    return list(csv.DictReader(io.StringIO(done.stdout)))


def write_plugin(folder, source):
    path = folder / "plugin.py"
    path.write_text("import os, time, torch, crossgemm\n" + textwrap.dedent(source))
    return path
