"""A record goes stale with its own kernel's code, and with nothing else."""

import shutil
from dataclasses import replace

import pytest

from crossgemm.kernels.registry import KERNELS
from crossgemm.ops import selection
from crossgemm.specs import KernelConfig
from crossgemm.tuned import digest, store
from tests.tuned.records import live

PYTHON = '''"""A module."""
SOURCE = "kernel.cu"
class Tile:
    def size(self, *, warps=4):  # a comment
        """A docstring."""
        rows, columns = self.shape[1:, 0]
        return f"{rows:>{warps}}×{columns!r}", None, b"", 1.0
'''
CUDA = """#include "parts.cuh"  // the barriers
#define HALF (1'024 / 2)
/* Two
   lines. */ void run() { asm("ld.b32 %0; // no comment"); char quote = '"'; }
"""


@pytest.fixture(autouse=True)
def forget():
    def clear():
        for cached in (digest._tree, digest._code, selection._kernel_digest):
            cached.cache_clear()

    yield clear
    clear()


@pytest.fixture
def digest_of(tmp_path, forget):
    def of(old="", new=""):
        files = {"launch.py": PYTHON, "kernel.cu": CUDA, "parts.cuh": "int stages = 4;"}
        assert any(old in text for text in files.values())
        for name, text in files.items():
            (tmp_path / name).write_bytes(text.replace(old, new).encode())
        forget()
        return digest.code_digest(digest.files_used_by(tmp_path / "launch.py", tmp_path, "own"))

    return of


def test_every_python_gives_the_same_digest(digest_of):
    assert digest_of() == "e3d0c98f7582"


@pytest.mark.parametrize(
    ("old", "new", "is_code"),
    [
        ("# a comment", "# another", False),
        ('"""A docstring."""', "", False),
        ("A module.", "Two\nlines.", False),
        ("rows, columns =", "(rows,\n columns) =", False),
        ("\n", "\r\n", False),
        ("// the barriers", "\n\n", False),
        ("Two\n   lines.", "One.", False),
        ("warps=4", "warps=8", True),
        ("1.0", "1", True),
        ("None", "()", True),
        ("no comment", "an instruction", True),
        ("HALF (", "HALF(", True),
        ("/ 2)\n", "/ 2) ", True),
        ("stages = 4", "stages = 5", True),
    ],
)
def test_only_code_counts(digest_of, old, new, is_code):
    assert (digest_of(old, new) != digest_of()) == is_code


@pytest.mark.parametrize(
    ("file", "stale"),
    [
        ("sm90/wgmma_launch.py", {"sm90_wgmma"}),
        ("split_k.py", {"gemm"}),
        ("mx_swiglu.py", {"mx_swiglu"}),
        ("dequant.py", set()),  # for a problem with no packed weights
        ("registry.py", set()),
        ("launch.py", set(KERNELS)),
    ],
)
def test_an_edit_keeps_the_records_of_other_kernels(
    file, stale, backend, tmp_path, monkeypatch, forget
):
    folder = shutil.copytree(selection.KERNEL_FOLDER, tmp_path / "kernels")
    problem = live(backend).key.problem
    before = {kernel: selection.tuning_key(backend.device, problem, kernel) for kernel in KERNELS}
    monkeypatch.setattr(selection, "KERNEL_FOLDER", folder)
    with (folder / file).open("a") as source:
        source.write("EDITED = 1\n")
    forget()
    after = {kernel: selection.tuning_key(backend.device, problem, kernel) for kernel in KERNELS}
    assert {kernel for kernel in KERNELS if before[kernel] != after[kernel]} == stale


def test_a_stale_record_is_not_used_but_seeds_the_next_tuning(backend):
    def stale(config, m=16, **key):
        record = live(backend, m, config)
        return replace(record, key=replace(record.key, **key))

    problem, winner, other = live(backend).key.problem, *(KernelConfig(n, 32, 32) for n in (16, 64))
    store.save_records(
        [
            stale(winner, kernel_source="old"),
            stale(backend.candidates(problem)[-1], triton="3.0.0"),
            stale(other, arch="another"),
            stale(other, m=4096, kernel_source="old"),
            stale(replace(other, kernel="mx_swiglu"), kernel_source="older"),
        ]
    )
    assert selection.choose_config(backend, problem).source == "default"
    assert selection.seed_configs(backend, problem, "triton") == [winner]
