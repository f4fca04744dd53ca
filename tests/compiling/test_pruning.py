"""On AMD, a tuning candidate that spills is never timed."""

from dataclasses import replace

from crossgemm.backends.chips import CHIPS
from crossgemm.specs import Case, KernelConfig
from crossgemm.suite.processes.ahead import CompileAhead
from crossgemm.suite.run.progress import Progress
from crossgemm.suite.settings import Settings

CASE = Case("matmul-fp16", 4096, 4096, 4096)
ROOMY = KernelConfig(16, 16, 32, 1, 2)
STARVED = KernelConfig(128, 64, 32, 4, 2, compiler_options=(("waves_per_eu", 8),))


def test_a_spilling_candidate_is_pruned_unless_it_is_the_default(monkeypatch):
    monkeypatch.setattr("crossgemm.suite.processes.pool.MAX_WORKERS", 1)
    monkeypatch.setattr("crossgemm.suite.processes.ahead.FEW_KERNELS", 0)
    other = replace(CASE, m=8192)
    kernels = [(CASE, "triton", config) for config in (ROOMY, STARVED)]
    kernels += [(other, "triton", config) for config in (STARVED, ROOMY)]
    ahead = CompileAhead(Settings(), Progress(quiet=True))
    ahead.start(CHIPS["gfx942"], kernels)
    ((suspect, failure),) = ahead.losses(CASE).items()
    assert (suspect.implementation, failure.status) == (STARVED.label, "unsupported")
    assert "spills" in failure.reason
    assert ahead.losses(other) == {}
