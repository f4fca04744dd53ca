"""Makes .venv with crossgemm in it, reusing the torch and Triton of the Python that runs this."""

import ctypes
import subprocess
import sys
import sysconfig
import venv
from ctypes.util import find_library
from importlib.util import find_spec
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
VENV = ROOT / ".venv"
PYTHON = VENV / "bin" / "python"
DEFAULT_TORCH = "torch==2.13.0"
DEFAULT_TORCH_CUDA = 13  # PyPI has this one build
AMD_DRIVER = Path("/dev/kfd")


def in_venv(code: str) -> str:
    return subprocess.check_output([PYTHON, "-c", code], text=True).strip()


def venv_has(module: str) -> bool:
    return in_venv(f"import importlib.util as u; print(bool(u.find_spec({module!r})))") == "True"


def install(*requirements: str) -> None:
    command = [PYTHON, "-m", "pip", "install", "--quiet", "--disable-pip-version-check"]
    if subprocess.run([*command, *requirements], cwd=ROOT).returncode:
        sys.exit(f"error: could not install {' '.join(requirements)}")


def share_installed_torch() -> None:
    """--system-site-packages would miss a torch that lives in another virtual environment."""
    spec = find_spec("torch")
    if spec and spec.origin and not venv_has("torch"):
        folders = [str(Path(spec.origin).parent.parent), sysconfig.get_path("purelib")]
        ours = Path(in_venv("import sysconfig; print(sysconfig.get_path('purelib'))"))
        # Plain paths, which pip can hide from a build. Else it would use their old setuptools.
        (ours / "installed-torch.pth").write_text("\n".join(dict.fromkeys(folders)) + "\n")


def driver_cuda() -> int:
    """The newest major version of CUDA that NVIDIA's driver runs, or 0 without a driver."""
    version = ctypes.c_int()
    try:
        ctypes.CDLL("libcuda.so.1").cuDriverGetVersion(ctypes.byref(version))
    except OSError:
        return 0
    return version.value // 1000


def other_build_needed() -> str | None:
    """Why the default torch could not use this machine's GPU, and which build can."""
    # NVIDIA first: such a card often sits beside the graphics in an AMD or Intel processor.
    if cuda := driver_cuda():
        if cuda >= DEFAULT_TORCH_CUDA:
            return None
        return f"this NVIDIA driver stops at CUDA {cuda}; install torch's CUDA {cuda} build"
    if AMD_DRIVER.exists():
        return "this machine has an AMD GPU; install torch's ROCm build"
    if find_library("ze_intel_gpu"):
        return "this machine has Intel's GPU driver; install torch's XPU build"
    return None


def main(extras: str) -> None:
    if not PYTHON.exists():
        venv.create(VENV, with_pip=True, symlinks=True)
    share_installed_torch()
    if not venv_has("torch"):
        if advice := other_build_needed():
            sys.exit(f"error: {advice} from pytorch.org first, or its CPU build to use no GPU")
        install(DEFAULT_TORCH)
    install("--editable", f".[{extras}]" if extras else ".")
    # Only a CPU build of torch comes without Triton. PyPI's would not drive an AMD or Intel build.
    if not venv_has("triton"):
        install("--editable", ".[triton]")
    if (
        in_venv("import torch; print(torch.cuda.is_available() and not torch.version.hip)")
        == "True"
    ):
        install("--editable", ".[nvidia]")


if __name__ == "__main__":
    if sys.version_info < (3, 11):  # noqa: UP036
        sys.exit("error: crossgemm needs Python 3.11 or later; try make PYTHON=python3.12")
    main(",".join(sys.argv[1:]))
