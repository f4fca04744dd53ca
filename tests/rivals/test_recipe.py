"""Adding a rival is one file and one line, in a copy of the package that then really runs."""

import re
import shutil
import subprocess

from crossgemm.results.reader import read_run
from tests.commands import COMMAND, ROOT, environment
from tests.rivals import fakes

TOY = """
    import os

    def linear(a, weight):
        if len(a) == 2:
            raise RuntimeError("size_m is not supported")
        if len(a) == 3:
            os.abort()
        return (a.float() @ weight.float().T).to(a.dtype) * (2 if len(a) == 4 else 1)
"""


def test_a_toy_rival_joins_a_run_and_its_faults_cost_its_own_rows(tmp_path):
    page = (ROOT / "docs/architecture.md").read_text()
    file, line = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    shutil.copytree(ROOT / "crossgemm", tmp_path / "crossgemm", symlinks=True)
    rivals = tmp_path / "crossgemm/suite/rivals"
    (rivals / "toy.py").write_text(file)
    listed = (rivals / "catalogue.py").read_text().replace("RIVALS = {\n", f"RIVALS = {{\n{line}")
    (rivals / "catalogue.py").write_text(listed)
    fakes.install(tmp_path, "toygemm", "1.2", {"toygemm/__init__.py": TOY})

    shapes = [word for m in (1, 2, 3, 4) for word in ("--shape", f"{m}x16x16")]
    command = [*COMMAND, "run", "--workload", "matmul-bf16", *shapes, "--out", "out"]
    subprocess.run(command, cwd=tmp_path, env=environment(), capture_output=True, timeout=600)

    run = read_run(tmp_path / "out/run.jsonl")
    assert run.header.software["toy"] == "toygemm 1.2"
    rows = [{row.provider: row for row in one.rows} for one in run.measurements]
    assert [one["toy"].status for one in rows] == ["ok", "unsupported", "failed", "incorrect"]
    assert "size_m" in rows[1]["toy"].reason
    assert "signal 6" in rows[2]["toy"].reason
    assert all(one[name].status == "ok" for one in rows for name in ("triton", "torch"))
