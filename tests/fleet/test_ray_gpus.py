"""What a Ray worker sees against what Ray gave it, with no cluster."""

from contextlib import nullcontext
from types import SimpleNamespace

import pytest

from crossgemm.errors import InputError
from crossgemm.suite.fleet.ray_cluster import RayGpuWorker
from crossgemm.suite.settings import Settings


@pytest.mark.parametrize("given, seen", [(0, 0), (1, 1), (0, 1), (0, 4), (1, 4)])
def test_a_worker_that_could_share_a_gpu_does_not_start(given, seen):
    worker = RayGpuWorker({"NodeManagerAddress": "a", "NodeID": "1"}, 0, Settings(), bool(given))
    environment = SimpleNamespace(timer="graph" if seen else "none")
    device = SimpleNamespace(environment=lambda: environment, gpu_masks=lambda: [{}] * seen)
    worker.call = lambda work: work(SimpleNamespace(device=device))
    with nullcontext() if seen == given else pytest.raises(InputError, match="dpctl"):
        assert worker.start() is environment
