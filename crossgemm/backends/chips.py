"""One well-known chip of each architecture, described as its driver would describe it."""

from crossgemm.errors import InputError
from crossgemm.specs import Device

KIB, MIB, GIB = 1 << 10, 1 << 20, 1 << 30

CHIPS = {
    chip.arch: chip
    for chip in (
        Device("cuda", "NVIDIA A100", "sm_80", 108, 163 * KIB, 40 * MIB, 80 * GIB),
        Device("cuda", "NVIDIA RTX 4090", "sm_89", 128, 99 * KIB, 72 * MIB, 24 * GIB),
        Device("cuda", "NVIDIA H100", "sm_90", 132, 227 * KIB, 50 * MIB, 80 * GIB),
        Device("cuda", "NVIDIA B200", "sm_100", 148, 227 * KIB, 126 * MIB, 180 * GIB),
        Device("cuda", "NVIDIA B300", "sm_103", 148, 227 * KIB, 126 * MIB, 268 * GIB),
        Device("cuda", "NVIDIA RTX 5090", "sm_120", 170, 99 * KIB, 96 * MIB, 32 * GIB),
        Device("rocm", "AMD MI300X", "gfx942", 304, 64 * KIB, 256 * MIB, 192 * GIB),
        Device("rocm", "AMD MI355X", "gfx950", 256, 160 * KIB, 256 * MIB, 288 * GIB),
        Device("xpu", "Intel Max 1100", "xe-hpc", 56, 128 * KIB, 108 * MIB, 48 * GIB),
        Device("xpu", "Intel Arc B580", "xe2", 20, 128 * KIB, 18 * MIB, 12 * GIB),
    )
}
# Triton's own wheels hold no other compiler.
COMPILE_TARGETS = tuple(arch for arch, chip in CHIPS.items() if chip.backend in ("cuda", "rocm"))
# With the relatives that share their configs.
KNOWN_ARCHITECTURES = (*CHIPS, "sm_86", "sm_87", "sm_121")
# The chip that stands for a whole backend.
FLAGSHIPS = {"cuda": "sm_90", "rocm": "gfx942", "xpu": "xe-hpc"}
_CORE_NAMES = {"cuda": "SM", "rocm": "CU", "xpu": "Xe core"}


def find_chip(name: str) -> Device:
    """By architecture or by backend."""
    if name not in CHIPS and name not in FLAGSHIPS:
        raise InputError(f"unknown backend {name!r}; choose from {', '.join(FLAGSHIPS | CHIPS)}")
    return CHIPS[FLAGSHIPS.get(name, name)]


def core_name(device: Device) -> str:
    """Its vendor's word for what `Device.cores` counts."""
    return _CORE_NAMES.get(device.backend, "compute unit")


def require_compile_target(target: str) -> None:
    if target not in COMPILE_TARGETS:
        intel = target.startswith(("xe", "xpu"))
        cause = "Triton's wheels hold no compiler for" if intel else "unknown target"
        raise InputError(f"{cause} {target!r}; choose from {', '.join(COMPILE_TARGETS)}")


def unknown_chip_notice(device: Device) -> str:
    """Empty for a chip that has configs of its own."""
    if device.backend not in FLAGSHIPS or device.arch in KNOWN_ARCHITECTURES:
        return ""
    return (
        f"{device.name} ({device.arch}) has no configs of its own, so it gets conservative "
        f"{device.backend} ones. Its results are checked as usual, but understate what it can do."
    )
