"""The made-up runs behind the page that most tests share."""

from dataclasses import replace

from crossgemm.results.schema import Row
from tests.results.synthetic import CASE, CONFIG, activation_run, compilation, measurement, row, run

A, B, C = "Chip A", "Chip B", "Chip C"


def race(case=CASE, launch="spaced", cache="cold", **times):
    """Each provider is given as its time, its status, or its row."""
    work = {"flops": 2 * case.m * case.n * case.k, "bytes_moved": 2 * case.k * (case.m + case.n)}

    def as_row(name, value):
        if isinstance(value, str):
            return Row(name, value, f"{name} says no")
        return value if isinstance(value, Row) else row(name, value, **work)

    rows = (as_row(name, value) for name, value in times.items())
    details = {"telemetry": {"clock_mhz": 1755}, "command": f"crossgemm run --shape {case.shape}"}
    return measurement(*rows, case=case, launch=launch, cache=cache, **details)


def suite(ours=10.0, scale=1.0, **method):
    """bf16 is ahead of its rivals, fp8-row behind, and w4a16 has only a weak one."""
    fp8, w4a16 = replace(CASE, workload="fp8-row"), replace(CASE, workload="w4a16")
    remarks = {"notes": ["a candidate crashed"], "allowances": ["it adds in 16 bits"]}
    lossy = {"operand_dtype": "float8_e4m3fn", "quantization_loss": 0.03, "error": 2e-4}
    packed = {"quantization_loss": 0.12, "error": 3e-3}
    plain = [
        race(replace(CASE, m=1), crossgemm=5 * scale, vendor="unsupported", torch=7, **method),
        race(crossgemm=ours, vendor=12, deepgemm=11, torch=20, **method),
        race(replace(CASE, m=512), crossgemm="incorrect", vendor=12, torch=20, **method),
        race(replace(CASE, m=2048), crossgemm=100.5, vendor=140, deepgemm="failed", **method),
    ]
    quantized = [
        race(
            fp8,
            crossgemm=row("crossgemm", 8 * scale, config=CONFIG, **lossy, **remarks),
            triton=row("triton", 12.8 * scale, **lossy),
            native=row("native", 8 * scale, **lossy),
            vendor=row("vendor", 6, implementation="cuBLASLt", **lossy),
            torch=16,
            **method,
        ),
        race(
            w4a16,
            crossgemm=row("crossgemm", 9, **packed),
            vendor=row("vendor", 18, weakness="it unpacks first", **packed),
            torch=16,
            **method,
        ),
    ]
    fused = activation_run().measurements[0]
    op = replace(fused.rows[0], provider="crossgemm")
    method = {"launch": "spaced"} | method
    return [*plain, *quantized, replace(fused, rows=[op, *fused.rows[1:]], **method)]


def model(time_us):
    layer = replace(CASE, m=16, name="tiny/qkv tokens=16", count=100)
    return race(layer, crossgemm=time_us, vendor=30)


UPGRADED = {
    "software": {"torch": "2.11.0", "triton": "3.9.0"},
    "ceilings": activation_run().ceilings,
}
NIGHTS = [
    run(*suite(), device=A, day=1),
    run(*suite("failed"), device=A, day=2),
    run(*suite(10.8), device=A, day=3, **UPGRADED),
    run(*suite()[:1], device=A, day=4, plan={"cases": 7}, **UPGRADED),
    run(*suite(10.8), device=A, started="2026-01-05T21:30:00-08:00", **UPGRADED),
]
OTHER_DEVICE = run(*suite(21.6, scale=0.5), device=B, day=2)
MODELS = [
    run(model(20), device=B, day=3, suite="custom"),
    run(model(25), device=B, day=4, suite="custom"),
]
WARM = run(*suite(1, cache="warm"), device=A, day=7)
TORCH_ALONE = run(race(torch=3), device=B, day=8, command="crossgemm run --provider torch")
CHAINED = run(*suite(2, launch="chained"), device=C, day=9)
RUNS = [*NIGHTS, OTHER_DEVICE, *MODELS, WARM, TORCH_ALONE, CHAINED]
COMPILATIONS = [compilation(1, "mma.sync"), compilation(2)]
