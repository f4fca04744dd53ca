"""What became of one compiled kernel."""

import re
from pathlib import Path
from typing import Any

from crossgemm.backends.base import Backend
from crossgemm.backends.offline.machine_code import Assembly
from crossgemm.errors import trying_to
from crossgemm.results.compiled.schema import MachineCode, MatrixPath

DUMPED_STAGES = ("ttir", "ttgir", "llir", "ptx", "amdgcn")


def inspect_kernel(kernel: Any, backend: Backend, narrow_operands: bool) -> MachineCode:
    assembly = backend.read_assembly(kernel)
    return MachineCode(
        kernel=kernel.name,
        matrix_path=_matrix_path(kernel.asm.get("ttir", ""), assembly, narrow_operands),
        matrix_instruction=assembly.family,
        opcode=assembly.opcode,
        tma=assembly.tma,
        # The CUDA kernel has no Triton IR, and always has a producer warp.
        warp_specialized="ttgir" not in kernel.asm or "ttg.warp_specialize" in kernel.asm["ttgir"],
        registers=assembly.registers,
        spills=assembly.spills,
        shared_bytes=kernel.metadata.shared,
        shared_limit_bytes=backend.device.shared_bytes,
        blocks_per_core=assembly.blocks_per_core,
        occupancy=round(assembly.occupancy, 3),
        buffer_loads=assembly.buffer_loads,
        launch_control=assembly.launch_control,
    )


def _matrix_path(source_ir: str, assembly: Assembly, narrow_operands: bool) -> MatrixPath:
    products = re.findall(r"= tt\.dot(?:_scaled)? .*", source_ir)
    if not assembly.family:
        return "emulated" if products else "none"
    narrow = narrow_operands or any(re.search(r"x(f8|i8).* \* ", line) for line in products)
    scaled = any("dot_scaled" in line for line in products)
    widened = (narrow and not assembly.narrow) or (scaled and not assembly.scaled)
    return "emulated" if widened else "native"


def dump_kernel(kernel: Any, folder: Path, *names: str) -> None:
    """Each stage of the compilation as a text file, in a folder for each of `names`."""
    for name in names:
        folder /= re.sub(r"[^\w=-]+", "_", name)[:200]
    stem = f"{kernel.name[:200]}-{kernel.hash[:8]}"
    with trying_to(f"write in {folder}"):
        folder.mkdir(parents=True, exist_ok=True)
        for stage in DUMPED_STAGES:
            if stage in kernel.asm:
                (folder / f"{stem}.{stage}").write_text(kernel.asm[stage], encoding="utf-8")
