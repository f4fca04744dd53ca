"""Kernels run on the GPU where there is one, and under the interpreter elsewhere."""

import gc
import os

import pytest

from crossgemm.backends.startup import start_triton

start_triton()
HAS_GPU = os.environ.get("TRITON_INTERPRET") != "1"


def pytest_collection_finish():
    gc.freeze()  # else each full collection walks torch and every test


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not HAS_GPU:
        pytest.skip("needs a GPU")


@pytest.fixture(autouse=True)
def private_tuning_cache(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("CROSSGEMM_CACHE", str(tmp_path_factory.mktemp("cache")))


@pytest.fixture(autouse=True)
def compiling_at_full_priority(monkeypatch):
    """Beside other busy processes, a nice worker gets a tenth of a core."""
    monkeypatch.setattr("crossgemm.suite.processes.ahead.NICENESS", 0)


@pytest.fixture
def backend():
    from crossgemm.backends.registry import live_backend

    return live_backend()
