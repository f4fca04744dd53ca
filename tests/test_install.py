"""What a user installs: the wheel, its requirements and the environment that make builds."""

import shutil
import subprocess
import sys
import tomllib
from pathlib import Path
from zipfile import ZipFile

import pytest
from packaging.requirements import Requirement

from scripts import make_venv
from tests.commands import ROOT


def test_the_wheel_holds_every_file_of_the_package(tmp_path):
    source = tmp_path / "source"
    for name in ("crossgemm", "results"):
        litter = shutil.ignore_patterns("__pycache__", ".*")
        shutil.copytree(ROOT / name, source / name, symlinks=True, ignore=litter)
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    wanted = {path.relative_to(source) for path in source.glob("crossgemm/**/*") if path.is_file()}
    runs = source.glob("results/**/*.json*")
    wanted |= {"crossgemm/reference" / path.relative_to(source / "results") for path in runs}
    assert {".cu", ".cuh", ".js", ".jsonl"} <= {path.suffix for path in wanted}

    build = [sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", tmp_path]
    subprocess.run([*build, source], check=True)
    (wheel,) = tmp_path.glob("*.whl")
    with ZipFile(wheel) as archive:
        assert {Path(one) for one in archive.namelist() if one.startswith("crossgemm/")} == wanted


def test_no_requirement_lets_pip_replace_what_a_gpu_build_of_torch_brought():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = project["optional-dependencies"]
    del extras["triton"]  # for CPU builds alone
    lines = project["dependencies"] + [line for extra in extras.values() for line in extra]
    required = {one.name: one for one in map(Requirement, lines)}
    assert "triton" not in required and not required["nvmath-python"].extras
    assert not required["torch"].specifier and not required["cuda-bindings"].specifier


@pytest.mark.parametrize(
    ("cuda", "amd", "intel", "needed"),
    [
        (0, False, False, None),
        (13, True, True, None),
        (12, True, False, "CUDA 12 build"),
        (0, True, False, "ROCm build"),
        (0, False, True, "XPU build"),
    ],
)
def test_no_torch_is_installed_that_cannot_use_the_gpu(
    monkeypatch, tmp_path, cuda, amd, intel, needed
):
    installed = []
    stand_ins = {
        "driver_cuda": lambda: cuda,
        "AMD_DRIVER": tmp_path if amd else tmp_path / "absent",
        "find_library": lambda name: intel,
        "PYTHON": Path(sys.executable),
        "share_installed_torch": lambda: None,
        "in_venv": lambda code: "False",
        "install": lambda *requirements: installed.extend(requirements),
    }
    for name, value in stand_ins.items():
        monkeypatch.setattr(make_venv, name, value)
    if needed:
        with pytest.raises(SystemExit, match=needed):
            make_venv.main("")
    else:
        make_venv.main("")
    assert installed[:1] == ([] if needed else [make_venv.DEFAULT_TORCH])
