"""Records with made-up times, for the live device or an imaginary one."""

from dataclasses import replace

from crossgemm.ops.selection import tuning_key
from crossgemm.specs import Case, KernelConfig, Problem
from crossgemm.suite.workloads.registry import WORKLOADS
from crossgemm.tuned.record import TuningKey, TuningRecord

CONFIG = KernelConfig(32, 32, 32)


def imaginary(m=16, config=CONFIG, provider="triton", candidates_us=None, **key):
    problem = Problem(m, 64, 64, "float16", "float16", "float16")
    plain = TuningKey("Chip", "sm_1", 8, "3.6.0", "abc", problem)
    case = Case("matmul-fp16", m, 64, 64)
    return TuningRecord(replace(plain, **key), case, provider, config, 2.5, candidates_us or {})


def live(backend, m=16, config=CONFIG):
    return live_for(backend, Case("matmul-fp16", m, 64, 64), config)


def live_for(backend, case, config):
    key = tuning_key(backend.device, WORKLOADS[case.workload].problem(case, backend), config.kernel)
    return TuningRecord(key, case, "triton", config, 2.5)


def write(path, *records):
    path.write_text("".join(f"{record.to_line()}\n" for record in records))
    return path
