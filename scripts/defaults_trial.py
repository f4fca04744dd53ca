"""How much of the tuned speed the ops have with no records: python -m scripts.defaults_trial

Each case's candidates, portable and native, pass the gate and run in one race.
"""

import gc
import random
import statistics
from contextlib import suppress

import torch

from crossgemm.backends.base import Backend
from crossgemm.backends.registry import live_backend
from crossgemm.errors import Unsupported
from crossgemm.specs import Case
from crossgemm.suite.gate.bench import Bench, copies_needed
from crossgemm.suite.gate.contender import Contender
from crossgemm.suite.measure.providers import NativeProvider, TritonProvider
from crossgemm.suite.measure.timer import FINAL_PASS, race
from crossgemm.suite.processes.ahead import CompileAhead
from crossgemm.suite.run.progress import Progress
from crossgemm.suite.settings import Settings
from crossgemm.suite.shapes.models.builtin import built_in
from crossgemm.suite.shapes.suites import SUITES
from crossgemm.suite.workloads.base import TIMED, Implementation
from crossgemm.suite.workloads.registry import WORKLOADS

MODELS = (("qwen3-8b", 1), ("qwen3-32b", 2), ("llama3-70b", 4), ("llama3-405b", 8))
TOKENS = (1, 2, 6, 16, 24, 64, 100, 160, 320, 700, 1200, 2048, 4000)
NAMES = ("matmul-bf16", "fp8-block", "w4a16")
SHAPES = 20
PACE = FINAL_PASS._replace(warm_s=0.1, rounds=12)


def shapes() -> list[tuple[int, int, int]]:
    layers = [shape for name, tp in MODELS for shape in built_in(name).shapes(TOKENS, tp)]
    sizes = {(one.m, one.n, one.k) for one in layers if "/head" not in one.name}
    sizes -= {(one.m, one.n, one.k) for one in SUITES["quick"].every_shape}
    return sorted(random.Random(0).sample(sorted(sizes), SHAPES))


def candidates(case: Case, backend: Backend) -> list[Implementation]:
    """The one that the ops take without records comes first."""
    found = []
    for provider in (NativeProvider(), TritonProvider()):
        with suppress(Unsupported):
            found += provider.implementations(case, backend, Settings(every_config=True))
    return found


def times_us(case: Case, backend: Backend) -> dict[str, float]:
    workload = WORKLOADS[case.workload]
    bench = Bench(workload, case, backend, copies_needed(workload, case, backend))
    contenders = [Contender(one, bench, "graph") for one in candidates(case, backend)]
    for contender in contenders:
        contender.record("spaced")
    bench.load(TIMED)
    samples = race(backend, [one.recording for one in contenders], PACE).samples_us
    return {one.label: statistics.median(own) for one, own in zip(contenders, samples, strict=True)}


def main() -> None:
    backend = live_backend()
    cases = [Case(name, *size, WORKLOADS[name].variants[0]) for name in NAMES for size in shapes()]
    ahead = CompileAhead(Settings(), Progress())
    kernels = [(case, "", one.config) for case in cases for one in candidates(case, backend)]
    ahead.start(backend.device, kernels)
    ahead.finish()
    gc.freeze()
    shares = {name: [] for name in NAMES}
    for case in cases:
        with backend.private_stream(), torch.no_grad():
            times = times_us(case, backend)
        default, best = next(iter(times)), min(times, key=times.get)
        shares[case.workload].append(times[best] / times[default])
        print(f"{shares[case.workload][-1]:.3f} {case.label}: {default}; the best is {best}")
        gc.collect()
        backend.release_memory()
    for name, own in shares.items():
        mean = statistics.geometric_mean(own)
        print(f"{name} on {backend.device.name}: geomean {mean:.3f}, worst {min(own):.3f}")


if __name__ == "__main__":
    main()
