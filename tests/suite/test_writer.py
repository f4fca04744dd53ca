import errno
import json
import math
import os

import pytest

from crossgemm import InputError
from crossgemm.results.schema import Ceilings
from crossgemm.results.writer import RunWriter

RECORD = Ceilings([(1, math.nan)], {"int8": math.inf})


def test_figures_that_are_not_finite_become_null(tmp_path):
    with RunWriter(tmp_path / "run.jsonl") as writer:
        writer.write(RECORD)
    line = json.loads((tmp_path / "run.jsonl").read_text())
    assert (line["read_gbps"], line["matrix_tflops"]) == ([[1, None]], {"int8": None})


def test_a_full_disk_keeps_what_was_written(tmp_path, monkeypatch):
    def full(descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with RunWriter(tmp_path / "run.jsonl") as writer:
        writer.write(RECORD)
        saved = writer.path.read_text()
        monkeypatch.setattr(os, "fsync", full)
        with pytest.raises(InputError, match=r"No space left on device.*--resume"):
            writer.write(RECORD)
    assert writer.path.read_text().startswith(saved)


@pytest.mark.parametrize(("tail", "lines"), [("", 2), ('{"a"', 2), ('{"a": 2}', 3), ("\0\0\0", 2)])
def test_resuming_starts_on_a_line_of_its_own(tmp_path, tail, lines):
    path = tmp_path / "run.jsonl"
    path.write_text('{"a": 1}\n' + tail)
    with RunWriter(path, resume=True) as writer:
        writer.write(RECORD)
    assert len([json.loads(line) for line in path.read_text().splitlines()]) == lines


def test_two_runs_never_write_one_file(tmp_path):
    with RunWriter(tmp_path / "run.jsonl") as writer:
        writer.write(RECORD)
        with pytest.raises(InputError, match="still writing"):
            RunWriter(writer.path, resume=True)
