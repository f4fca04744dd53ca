"""Every kernel that a config can name."""

from importlib import import_module

from crossgemm.kernels.launch import Launcher

# The module and the class of each launcher. They load on first use: Hopper's needs NVRTC.
KERNELS = {
    "gemm": ("gemm_launch", "GemmLauncher"),
    "mx_swiglu": ("mx_swiglu_launch", "MxSwigluLauncher"),
    "sm90_wgmma": ("sm90.wgmma_launch", "WgmmaLauncher"),
}


def launcher_class(kernel: str) -> type[Launcher]:
    if kernel not in KERNELS:
        raise ValueError(f"there is no kernel {kernel!r}; choose from {', '.join(KERNELS)}")
    module, name = KERNELS[kernel]
    return getattr(import_module(f"crossgemm.kernels.{module}"), name)
