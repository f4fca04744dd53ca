"""A copy of the package gains a backend, exactly as docs/architecture.md says."""

import os
import re
import shutil
import subprocess

from crossgemm.results.reader import read_run
from tests.commands import COMMAND, ROOT, environment

TOY = """
from crossgemm.backends.base import Backend, Library
from crossgemm.specs import KernelConfig


class ToyBackend(Backend):
    name = "toy"
    torch_device = "toy"

    @classmethod
    def detect(cls, index=None):
        return None

    def propose(self, problem):
        return [KernelConfig(16, 32, 64, num_warps=2, num_stages=1)]

    def libraries(self, problem, by_torch, *like):
        return [Library("toyBLAS", by_torch)]
"""
ENTRIES = {  # by file and table
    "registry.py": {"BACKENDS": "ToyBackend"},
    "chips.py": {
        "CHIPS": '"toy1": Device("toy", "Toy One", "toy1", 2, 64 * KIB, MIB, GIB)',
        "FLAGSHIPS": '"toy": "toy1"',
    },
    "visibility.py": {"MASK_VARIABLES": '"toy": ("TOY_DEVICES",)'},
}


def extended(source, table, entry):
    """With the entry added right after the statement that makes the table."""
    statement = re.search(rf"^{table}\b.*?[)}}]\n(?![ }}])", source, re.MULTILINE | re.DOTALL)
    addition = f"|= {{{entry}}}" if ":" in entry else f"+= ({entry},)"
    return f"{source[: statement.end()]}{table} {addition}\n{source[statement.end() :]}"


def test_a_toy_backend_runs_its_own_config(tmp_path):
    shutil.copytree(ROOT / "crossgemm", tmp_path / "crossgemm", symlinks=True)
    backends = tmp_path / "crossgemm/backends"
    (backends / "toy").mkdir()
    (backends / "toy/__init__.py").write_text(TOY)
    recipe = re.search(r"\| A backend .*", (ROOT / "docs/architecture.md").read_text())[0]
    assert re.findall(r"`(\w+\.py)`", recipe) == list(ENTRIES)
    assert re.findall(r"`([A-Z_]+)`", recipe) == [one for file in ENTRIES.values() for one in file]
    for name, tables in ENTRIES.items():
        source = (backends / name).read_text()
        for table, entry in tables.items():
            source = extended(source, table, entry)
        imports = "from crossgemm.backends.toy import ToyBackend\n" * (name == "registry.py")
        (backends / name).write_text(imports + source)

    variables = environment()
    variables["PYTHONPATH"] = f"{tmp_path}{os.pathsep}{variables['PYTHONPATH']}"
    options = "--backend toy --workload matmul-bf16 --shape 20x40x72 --provider triton --out out"
    command = [*COMMAND, "run", *options.split()]
    done = subprocess.run(command, cwd=tmp_path, env=variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    run = read_run(tmp_path / "out/run.jsonl")
    (row,) = run.measurements[0].rows
    assert run.header.device.name == "Triton interpreter, as Toy One"
    assert (row.status, row.config["block_k"], row.config["num_warps"]) == ("ok", 64, 2)
