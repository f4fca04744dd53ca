"""Reads the matrix instructions and the resources of a kernel off NVIDIA's and AMD's assembly."""

import re
import subprocess
import tempfile
from collections import Counter
from pathlib import Path
from typing import Any, NamedTuple

import triton

from crossgemm.backends.configs.tiling import ceil_div
from crossgemm.specs import Device

NVIDIA_MATRIX = re.compile(r"\b(tcgen05(?=\.mma)|wgmma(?=\.mma_async)|mma\.sync)[\w.:]*")
AMD_MATRIX = re.compile(r"\b(v_mfma|v_wmma)\w*")
NVIDIA_REGISTERS_PER_QUARTER = 16384  # a warp lives in one of an SM's four quarters
NVIDIA_RESERVED_SHARED_BYTES = 1024  # for each block
NVIDIA_WARPS = {"sm_80": 64, "sm_90": 64, "sm_100": 64, "sm_103": 64}  # 48 on the others
TENSOR_MEMORY_COLUMNS = 512
AMD_SIMDS, AMD_WAVES_PER_SIMD = 4, 8


class Assembly(NamedTuple):
    family: str  # of the matrix instruction; empty if there is none
    opcode: str
    narrow: bool  # it multiplies operands of 8 bits or fewer
    scaled: bool  # it applies microscaling exponents itself
    registers: int
    spills: int
    blocks_per_core: int
    occupancy: float
    tma: bool = False
    buffer_loads: bool = False
    launch_control: bool = False


def read_ptx(kernel: Any, device: Device) -> Assembly:
    ptx, metadata = kernel.asm["ptx"], kernel.metadata
    family, opcode = _commonest(NVIDIA_MATRIX, ptx)
    usage = _run_on(kernel.asm["cubin"], triton.knobs.nvidia.cuobjdump.path, "-res-usage")
    stack_bytes = _number(r"STACK:(\d+)", usage)
    # Triton's ptxas may be too old for NVRTC's PTX, and that kernel's stack has no other use.
    from_nvrtc = "ttir" not in kernel.asm
    registers = _number(r"REG:(\d+)", usage)
    most_warps = NVIDIA_WARPS.get(device.arch, 48)
    warps_by_registers = 4 * (NVIDIA_REGISTERS_PER_QUARTER // (256 * ceil_div(registers, 8)))
    reserved = NVIDIA_RESERVED_SHARED_BYTES
    limits = [
        min(most_warps, warps_by_registers) // metadata.num_warps,
        (device.shared_bytes + reserved) // (metadata.shared + reserved),
    ]
    if columns := getattr(metadata, "tmem_size", 0):
        limits.append(TENSOR_MEMORY_COLUMNS // columns)
    return Assembly(
        family,
        opcode,
        narrow=bool(re.search(r"e4m3|e5m2|e2m1|\.[su]8|kind::(i8|f8|mx)", opcode)),
        scaled="block_scale" in opcode,
        registers=registers,
        spills=stack_bytes // 4 if stack_bytes and (from_nvrtc or _ptxas_spills(ptx)) else 0,
        blocks_per_core=min(limits),
        occupancy=min(limits) * metadata.num_warps / most_warps,
        tma="cp.async.bulk.tensor" in ptx,
        launch_control="clusterlaunchcontrol." in ptx,
    )


def read_amdgcn(kernel: Any, device: Device) -> Assembly:
    text, metadata = kernel.asm["amdgcn"], kernel.metadata
    family, opcode = _commonest(AMD_MATRIX, text)
    # The compiler's figure is waves a SIMD by registers alone: the LDS is allocated at launch.
    limits = [AMD_SIMDS * _number(r"; Occupancy: (\d+)", text) // metadata.num_warps]
    if metadata.shared:
        limits.append(device.shared_bytes // metadata.shared)
    return Assembly(
        family,
        opcode,
        narrow=bool(re.search(r"iu?8|fp8|bf8|f8f6f4", opcode)),
        scaled="_scale_" in opcode,
        registers=_number(r"\.vgpr_count:\s+(\d+)", text),  # accumulation registers included
        spills=_number(r"\.private_segment_fixed_size:\s+(\d+)", text) // 4,
        blocks_per_core=min(limits),
        occupancy=min(limits) * metadata.num_warps / (AMD_SIMDS * AMD_WAVES_PER_SIMD),
        buffer_loads="buffer_load_" in text,
    )


def _commonest(pattern: re.Pattern[str], assembly: str) -> tuple[str, str]:
    # Only an instruction starts a line with its name, perhaps behind a predicate.
    starts = re.findall(r"^[\s{]*(?:@\S+\s+)?([\w.:]+)", assembly, re.MULTILINE)
    found = Counter((match[1], match[0]) for match in map(pattern.match, starts) if match)
    return found.most_common(1)[0][0] if found else ("", "")


def _ptxas_spills(ptx: str) -> bool:
    """A stack may hold nothing but a call's arguments, and only the assembler tells."""
    from triton.backends.nvidia.compiler import get_ptxas

    capability = _number(r"\.target sm_(\d+)", ptx)
    chip = f"--gpu-name=sm_{capability}{'a' if capability >= 90 else ''}"
    log = _run_on(ptx.encode(), get_ptxas(capability).path, "-v", chip)
    return _number(r"(\d+) bytes spill stores", log) > 0


def _run_on(content: bytes, tool: str, *options: str) -> str:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "kernel").write_bytes(content)
        done = subprocess.run(
            [Path(tool).absolute(), *options, "kernel"],
            cwd=folder,
            capture_output=True,
            text=True,
            check=True,
        )
    return done.stdout + done.stderr


def _number(pattern: str, text: str) -> int:
    match = re.search(pattern, text)
    if match is None:
        raise ValueError(f"this compiler's output has no line like {pattern!r}")
    return int(match[1])
