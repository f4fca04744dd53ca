"""Output that nobody reads, or that has nowhere to go."""

import os
import subprocess
from pathlib import Path

from tests.commands import COMMAND, crossgemm, environment


def run(arguments, **streams):
    return subprocess.run([*COMMAND, *arguments], env=environment(), timeout=600, **streams)


def test_a_closed_pipe_and_a_full_log_cost_neither_files_nor_status(tmp_path):
    reader, writer = os.pipe()
    os.close(reader)
    options = ["--workload", "int8", "--shape", "32x16x16", "--provider", "torch"]
    with os.fdopen(writer, "w") as closed, Path("/dev/full").open("w") as full:
        result = run(["run", *options, "--out", tmp_path], stdout=closed, stderr=full)
    assert result.returncode == 0
    assert {path.name for path in tmp_path.iterdir()} == {"run.jsonl", "index.html"}


def test_output_to_a_full_disk_is_an_error():
    with Path("/dev/full").open("w") as full:
        result = run(["shapes", "smoke"], stdout=full, stderr=subprocess.PIPE, text=True)
    assert result.returncode == 2
    assert result.stderr == "error: cannot write the output: No space left on device\n"


def test_a_path_that_the_system_refuses_gets_one_message():
    result = crossgemm("tune", "export", "x" * 300)
    assert (result.returncode, result.stderr) == (2, f"error: {'x' * 300}: File name too long\n")
