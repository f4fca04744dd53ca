"""Real worker processes that crash, hang and get killed."""

import json
import signal
import subprocess
import time
from functools import partial
from pathlib import Path

import pytest

from crossgemm.results.reader import read_run
from crossgemm.suite.processes.pool import Pool
from crossgemm.suite.processes.worker import Worker, WorkerLost
from tests.commands import (
    COMMAND,
    crossgemm,
    crossgemm_here,
    environment,
    report_rows,
    write_plugin,
)

THREE_SHAPES = ["--workload", "matmul-fp16", "--shape", "16,32,48x16x16", "--tuning", "never"]


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def test_each_fault_costs_one_row(tmp_path):
    plugin = write_plugin(
        tmp_path,
        """
        import ctypes

        @crossgemm.provider("faulty", workloads=["matmul-fp16"])
        def faulty(a, b):
            if len(a) == 16:
                ctypes.string_at(0)
            if len(a) == 32:
                time.sleep(1000)
            if len(a) == 48:
                raise torch.OutOfMemoryError(f"no room, says {__file__}")
            if len(a) == 64:
                raise crossgemm.Unsupported("not this one")
            if len(a) == 80:
                return (a @ b) * 2
            return a @ b
        """,
    )
    out = tmp_path / "out"
    options = ["--shape", "16..96+16x16x16", "--provider", "faulty,torch", "--timeout", 8]
    result = crossgemm(
        "run", "--workload", "matmul-fp16", "--plugin", plugin, "--out", out, *options
    )
    assert result.returncode == 1
    rows = report_rows(out)
    faulty = [row for row in rows if row["provider"] == "faulty"]
    assert [row["status"] for row in faulty] == [
        "failed",
        "timeout",
        "failed",
        "unsupported",
        "incorrect",
        "ok",
    ]
    assert "signal 11" in faulty[0]["reason"]
    assert faulty[2]["reason"] == "OutOfMemoryError: no …"
    assert f'File "{plugin}", line 12' in result.stderr
    assert f"no room, says {plugin}" in result.stderr
    assert not any(row["speedup_vs_torch"] for row in faulty[:5])
    assert [row["status"] for row in rows if row["provider"] == "torch"] == ["ok"] * 6
    assert str(tmp_path) not in (out / "run.jsonl").read_text()


@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGINT])
def test_a_stopped_run_leaves_no_process_and_resumes(tmp_path, stop):
    pids, calls, out = tmp_path / "pids", tmp_path / "calls", tmp_path / "out"
    plugin = write_plugin(
        tmp_path,
        f"""
        import subprocess

        @crossgemm.provider("stalls", workloads=["matmul-fp16"])
        def stalls(a, b):
            print(len(a), file=open({str(calls)!r}, "a"), flush=True)
            if len(a) == 32 and not os.path.exists({str(pids)!r}):
                child = subprocess.Popen(["sleep", "1000"])
                print(os.getpid(), child.pid, file=open({str(pids)!r}, "w"), flush=True)
                child.wait()
            return a @ b
        """,
    )
    arguments = [
        "run",
        *THREE_SHAPES,
        "--provider",
        "stalls",
        "--plugin",
        str(plugin),
        "--out",
        str(out),
    ]
    # A shell's background job ignores SIGINT, and so would its children.
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)
    run = subprocess.Popen([*COMMAND, *arguments], env=environment(), stderr=subprocess.DEVNULL)
    signal.signal(signal.SIGINT, inherited)
    with run:
        wait_for(lambda: pids.exists() and pids.read_text().endswith("\n"))
        run.send_signal(stop)
    assert run.returncode == (130 if stop == signal.SIGINT else -9)
    wait_for(lambda: not any(map(is_running, pids.read_text().split())))

    with (out / "run.jsonl").open("a") as file:
        file.write('{"type":"measurement","case":{"workl')
    with pytest.warns(UserWarning):
        assert [one.case.m for one in read_run(out / "run.jsonl").measurements] == [16]
    calls.unlink()
    with pytest.warns(UserWarning, match="cut short"):
        assert crossgemm_here(*arguments, "--resume").returncode == 0
    assert set(calls.read_text().split()) == {"32", "48"}
    assert [one.case.m for one in read_run(out / "run.jsonl").measurements] == [16, 32, 48]


def test_repeats_use_fresh_processes_and_resume_checks_the_environment(tmp_path):
    plugin = write_plugin(
        tmp_path,
        """
        @crossgemm.provider("pid", workloads=["matmul-fp16"])
        def pid(a, b):
            raise crossgemm.Unsupported(str(os.getpid()))
        """,
    )
    path = tmp_path / "run.jsonl"
    arguments = [
        "run",
        *THREE_SHAPES,
        "--provider",
        "pid",
        "--plugin",
        plugin,
        "--repeats",
        2,
        "--out",
        tmp_path,
    ]
    assert crossgemm(*arguments).returncode == 0
    processes = {(one.repeat, one.rows[0].reason) for one in read_run(path).measurements}
    assert len(processes) == len({pid for _, pid in processes}) == 2

    header, *rest = path.read_text().splitlines(keepends=True)
    for part, key, message in (
        ("software", "triton", "its triton was old"),
        ("device", "name", "its device name was old"),
    ):
        changed = json.loads(header)
        changed[part][key] = "old"
        path.write_text(text := "".join([json.dumps(changed) + "\n", *rest[:2]]))
        result = crossgemm_here(*arguments, "--resume")
        assert result.returncode == 2
        assert message in result.stderr
        assert path.read_text() == text


def test_an_abort_in_the_pool_costs_one_job():
    start = partial(Worker, "tests.suite.scripted_device:Aborting")
    with Pool(start, lambda service, number: service.square(number), range(4), 60) as pool:
        results = {number: one.result() for number, one in enumerate(pool.results)}
    assert isinstance(results[2], WorkerLost)
    assert "signal 6" in str(results.pop(2))
    assert results == {0: 0, 1: 1, 3: 9}


@pytest.mark.gpu
def test_an_illegal_access_costs_one_row_and_a_host_wait_changes_the_timer(tmp_path):
    plugin = write_plugin(
        tmp_path,
        """
        import triton
        import triton.language as tl

        @triton.jit
        def wild_store(pointer):
            tl.store(pointer + (1 << 44), 0.0)

        @crossgemm.provider("wild", workloads=["matmul-fp16"])
        def wild(a, b):
            out = a @ b
            if len(a) == 32:
                wild_store[(1,)](out)
            if len(a) == 48:
                out[0, 0].item()
            return out
        """,
    )
    result = crossgemm("run", *THREE_SHAPES, "--plugin", plugin, "--out", tmp_path)
    assert result.returncode == 1
    measurements = read_run(tmp_path / "run.jsonl").measurements
    bad = [(one.case.m, row) for one in measurements for row in one.rows if row.status != "ok"]
    assert [(m, row.provider, row.status) for m, row in bad] == [(32, "wild", "failed")]
    assert "illegal" in bad[0][1].reason
    assert measurements[2].timer == "events"
    assert all(row.samples_us for row in measurements[2].rows)
