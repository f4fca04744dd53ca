"""A real Ray cluster that keeps to the loopback interface."""

import os
import socket
import subprocess
import sys
import tempfile
from importlib.util import find_spec

import pytest

from tests.commands import crossgemm, environment
from tests.fleet.killer import CASES, assert_every_case_passed_once, write_killer

pytestmark = pytest.mark.skipif(find_spec("ray") is None, reason="needs the ray extra")

# Started in any other way, a head reports to Ray's server that usage reporting is off.
# Naming the accelerators stops Ray from looking for them, which for a TPU asks a metadata server.
HEAD = """
import sys, ray
context = ray.init(
    address="local", num_cpus=2, num_gpus=0, resources={"TPU": 0}, include_dashboard=False,
    object_store_memory=80 << 20, log_to_driver=False, _temp_dir=sys.argv[1],
)
print(context.address_info["gcs_address"], flush=True)
sys.stdin.read()
ray.shutdown()
"""
# Should a later Ray look elsewhere, its Python processes are stopped before they do.
LOOPBACK_ONLY = """
import os, sys

def refuse_others(event, arguments):
    if event in ("socket.connect", "socket.sendto") and isinstance(arguments[1], tuple):
        host = arguments[1][0]
    elif event in ("socket.getaddrinfo", "socket.gethostbyname"):
        host = arguments[0]
    else:
        return
    if host not in (None, "localhost", "127.0.0.1", "::1"):
        with open(os.path.join(os.path.dirname(__file__), "refused"), "a") as log:
            print(event, host, file=log)
        raise PermissionError(f"{host} is not loopback")

sys.addaudithook(refuse_others)
"""


@pytest.fixture
def cluster(tmp_path, monkeypatch):
    home = tmp_path / "home"
    home.mkdir()
    (home / "sitecustomize.py").write_text(LOOPBACK_ONLY)
    # Without this file Ray asks each cloud's metadata server, even with usage reporting off.
    (home / "ray_bootstrap_config.yaml").write_text("provider: {type: local}")
    for name in list(os.environ):
        if name.startswith(("RAY_", "TPU_")) or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.setenv("PYTHONPATH", str(home), prepend=os.pathsep)
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "0")
    monkeypatch.setenv("RAY_worker_niceness", "0")  # else they starve on a busy machine
    # On any system: use loopback, and do not find an address by routing to a public one.
    monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
    for name in ("CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES"):
        monkeypatch.setenv(name, "")
    with (
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as sockets,  # a short path
        subprocess.Popen(
            [sys.executable, "-c", HEAD, sockets],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            env=environment(),
        ) as head,
    ):
        address = next(line.strip() for line in head.stdout if " " not in line.strip())
        assert address.startswith("127.0.0.1:")
        yield address
    assert not (home / "refused").exists(), (home / "refused").read_text()


def test_an_address_where_nothing_listens_is_refused_before_ray_starts(tmp_path):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        result = crossgemm("run", "--ray", f"127.0.0.1:{closed.getsockname()[1]}", cwd=tmp_path)
    assert (result.returncode, result.stderr.count("\n")) == (2, 1)
    assert "no Ray cluster answers" in result.stderr


def test_two_workers_lose_one_and_end_with_every_case_once(tmp_path, cluster):
    plugin = write_killer(tmp_path, "os.getppid()")  # a device worker's parent is its Ray actor
    options = ["--ray", cluster, "--plugin", plugin.name, "--out", "out"]
    result = crossgemm("run", *CASES, *options, cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    assert "2 × Triton interpreter: 4 cases" in result.stderr
    assert "was lost on matmul-fp16 2x16x16" in result.stderr
    assert result.stdout.startswith("Triton interpreter")
    assert "127.0.0.1" not in (tmp_path / "out/run.jsonl").read_text()
    assert_every_case_passed_once(tmp_path)
