"""Which open libraries there are, and which are installed. It imports none of them, nor torch."""

from importlib import metadata, util
from pathlib import Path
from typing import NamedTuple


class Installed(NamedTuple):
    path: Path
    version: str  # with the name of the distribution that brought it


class Home(NamedTuple):
    """Somewhere that a library can be installed."""

    distribution: str
    path: str  # from site-packages
    command: str = ""  # unless it is pip install and the distribution's name

    def find(self) -> Installed | None:
        package, *inside = self.path.split("/")
        try:
            version = metadata.version(self.distribution)
        except metadata.PackageNotFoundError:
            return None
        spec = util.find_spec(package)  # which runs no code for a top-level name
        if spec is None or spec.origin is None:
            return None
        path = Path(spec.origin).parent.joinpath(*inside)
        return Installed(path, f"{self.distribution} {version}") if path.exists() else None


def in_vllm(path: str) -> Home:
    return Home("vllm", f"vllm/{path}")


VLLM_OPS = in_vllm("_C_stable_libtorch.abi3.so")
DEEP_GEMM = Home(
    "deep_gemm", "deep_gemm", "pip install git+https://github.com/deepseek-ai/DeepGEMM"
)

# A rival's file has its name, with _ for -. The first home that holds the library is used.
RIVALS = {
    "deepgemm": [DEEP_GEMM, in_vllm("third_party/deep_gemm")],
    "marlin": [VLLM_OPS],
    "machete": [VLLM_OPS],
    "humming": [Home("humming-kernels", "humming", "pip install -U 'humming-kernels[cu13]'")],
    "cutlass": [VLLM_OPS],
    "triton-kernels": [in_vllm("third_party/triton_kernels")],
}


def find(name: str) -> Installed | None:
    return next(filter(None, (home.find() for home in RIVALS[name])), None)


def how_to_get(name: str) -> str:
    return ", or ".join(home.command or f"pip install {home.distribution}" for home in RIVALS[name])
