"""Runs the command line as a user does."""

import csv
import io
import os
import subprocess
import sys
import textwrap
from pathlib import Path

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


def report_rows(path):
    return list(csv.DictReader(io.StringIO(crossgemm("report", path, "--format", "csv").stdout)))


def write_plugin(folder, source):
    path = folder / "plugin.py"
    path.write_text("import os, time, torch, crossgemm\n" + textwrap.dedent(source))
    return path
