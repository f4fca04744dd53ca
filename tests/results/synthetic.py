"""Made-up runs whose right answers are known."""

import itertools
import random
from dataclasses import replace
from pathlib import Path

from crossgemm.results.compiled.schema import Compilation, CompiledRow, MachineCode
from crossgemm.results.schema import Ceilings, Header, Measurement, Row, Run
from crossgemm.results.writer import RunWriter
from crossgemm.specs import Case, Device, KernelConfig

CASE = Case("matmul-bf16", 128, 1024, 1024)
CONFIG = KernelConfig(128, 128, 64).to_dict()
CEILINGS = Ceilings(
    [(2**20, 1000.0), (2**30, 3000.0)], {"bfloat16": 500.0}, 3500.0, {"bfloat16": 900.0}
)
_ids = itertools.count()


def row(provider, time_us=10.0, **fields):
    """An ok row with eleven samples, within 0.1% of `time_us`."""
    samples = [time_us * (1 + step / 5000) for step in range(-5, 6)]
    defaults = {"samples_us": samples, "error": 1e-3, "operand_dtype": "bfloat16"}
    return Row(provider, "ok", **defaults | fields)


def measurement(*rows, case=CASE, **fields):
    return Measurement(case, list(rows), **{"timer": "graph"} | fields)


def trio(case=CASE, triton=10.0, vendor=12.0, torch=20.0, **fields):
    """Each provider is given as its time, or as the status of a row that is not ok."""
    given = {"triton": triton, "vendor": vendor, "torch": torch}
    work = {"flops": 2 * case.m * case.n * case.k, "bytes_moved": 2 * case.k * (case.m + case.n)}
    rows = [
        Row(name, value, f"{name} says no") if isinstance(value, str) else row(name, value, **work)
        for name, value in given.items()
        if value is not None
    ]
    return measurement(*rows, case=case, **fields)


def run(*measurements, device="Test GPU", day=1, ceilings=CEILINGS, **fields):
    defaults = {
        "id": f"run{next(_ids)}",
        "started": f"2026-01-{day:02}T12:00:00+00:00",
        "command": "crossgemm run",
        "suite": "quick@1",
        "evidence": "measured",
        "device": Device("cuda", device, "sm_90", 100, 2**17, 2**25, 2**36),
        "software": {"torch": "2.11.0", "triton": "3.6.0"},
    }
    return Run(Path("run.jsonl"), Header(**defaults | fields), ceilings, list(measurements))


def interpreted_run():
    rows = [Row("triton", "ok", error=2e-3), Row("torch", "ok", error=1e-3)]
    cases = measurement(*rows, timer="none")
    return run(cases, device="CPU interpreter", evidence="interpreted", ceilings=None)


def noisy_run(seed, cases=30, repeats=1, slowdowns=None, **fields):
    """Noise as a GPU makes it: most is shared by a process, a case or a round, a little is not.

    Between processes, times differ by 1.3% and speed-ups by 0.4% (one standard deviation).
    `slowdowns` multiplies the time of a provider, or of a (provider, case number).
    """
    rng, slowdowns, measurements = random.Random(seed), slowdowns or {}, []
    for repeat in range(repeats):
        process = rng.gauss(1, 0.008)
        for number in range(cases):
            shared = process * rng.gauss(1, 0.01)
            rounds = [shared * rng.gauss(1, 0.01) for _ in range(30)]
            rows = []
            for name, time_us in {"triton": 10.0, "vendor": 12.0, "torch": 20.0}.items():
                planted = slowdowns.get(name, 1) * slowdowns.get((name, number), 1)
                own_us = time_us * planted * rng.gauss(1, 0.003)
                rows.append(
                    row(name, samples_us=[own_us * r * rng.gauss(1, 0.005) for r in rounds])
                )
            case = Case("matmul-bf16", number + 1, 1024, 1024)
            measurements.append(measurement(*rows, case=case, repeat=repeat))
    return run(*measurements, **fields)


def compilation(day=1, instruction="wgmma"):
    def code(path, family, spills):
        return MachineCode(
            "gemm", path, family, f"{family}.x", True, False, 128, spills, 1, 2, 1, 0.5
        )

    rows = [
        CompiledRow("sm_90", CASE, "triton", "ok", code=code("native", instruction, 0)),
        CompiledRow("sm_90", CASE, "triton", "failed", default=False),
        CompiledRow("gfx942", CASE, "triton", "ok", code=code("emulated", "v_mfma", 3)),
        CompiledRow("sm_80", CASE, "triton", "unsupported", "no such type"),
    ]
    return Compilation(f"compiled{day}", f"2026-01-{day:02}", {"triton": "3.6.0"}, rows)


def save(run, path):
    with RunWriter(path) as writer:
        for record in filter(None, [run.header, run.ceilings, *run.measurements, *run.formats]):
            writer.write(record)
    return path


def activation_run(**fields):
    """No product and no library. 64 MiB in 40 µs is 1678 GB/s, where a copy reaches 2000."""
    times = {"triton": 40.0, "inductor": 50.0, "torch": 400.0}
    rows = [row(name, time_us, bytes_moved=2**26) for name, time_us in times.items()]
    case = Case("mxfp8-swiglu-fwd", 4096, 4096, 0, name="tiny/gate_up tokens=4096")
    one = measurement(*rows, Row("vendor", "unsupported", "no library has it"), case=case)
    ceilings = replace(CEILINGS, copy_gbps=[(2**20, 1000.0), (2**26, 2000.0)])
    return run(one, **{"ceilings": ceilings} | fields)
