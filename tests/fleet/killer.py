"""A plugin that kills one process of the run that loaded it, once."""

from crossgemm.results.reader import read_run
from tests.commands import write_plugin

SIZES = [1, 2, 3, 4]
CASES = ["--workload", "matmul-fp16", "--provider", "triton,killer"]
CASES += [word for m in SIZES for word in ("--shape", f"{m}x16x16")]


def write_killer(folder, victim):
    """`victim` is an expression for a process id. Each worker that multiplies leaves its own."""
    return write_plugin(
        folder,
        f"""
        @crossgemm.provider("killer", workloads=["matmul-fp16"])
        def killer(a, b):
            open(f"{folder}/worker-{{os.getpid()}}", "w").close()
            if len(a) == 2 and not os.path.exists("{folder}/killed"):
                open("{folder}/killed", "w").close()
                os.kill({victim}, 9)
                time.sleep(60)
            return (a.float() @ b.float()).half()
        """,
    )


def assert_every_case_passed_once(folder):
    assert (folder / "killed").exists()
    assert len(list(folder.glob("worker-*"))) >= 2
    (path,) = (folder / "out").glob("*.jsonl")
    measurements = read_run(path).measurements
    assert sorted(one.case.m for one in measurements) == SIZES
    assert {tuple(row.status for row in one.rows) for one in measurements} == {("ok", "ok")}
