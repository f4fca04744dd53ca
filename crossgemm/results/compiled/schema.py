"""What `crossgemm compile --save` writes: one JSON object, on machine code that never ran."""

import os
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Literal

from crossgemm.drafts import write_texts
from crossgemm.errors import InputError, located, trying_to
from crossgemm.results.codec import check_version, decode, encode, parse
from crossgemm.results.files import files_under
from crossgemm.results.schema import Status, in_utc
from crossgemm.specs import Case, Count, current_label

FORMAT = "crossgemm-compiled"
VERSION = 1

# "native": the matrix units take the operands' own type. "emulated": the compiler widens the
# operands first, or multiplies without the matrix units. "none": the kernel has no matrix product.
MatrixPath = Literal["native", "emulated", "none"]


@dataclass(frozen=True)
class MachineCode:
    """What the compiler made of one kernel."""

    kernel: str
    matrix_path: MatrixPath
    matrix_instruction: str  # the family: "wgmma", "tcgen05", "mma.sync", "v_mfma"; or empty
    opcode: str  # in full, with its shape and types
    tma: bool
    warp_specialized: bool
    registers: Count  # for one thread
    spills: Count  # 32-bit registers' worth of a thread's scratch memory
    shared_bytes: Count
    shared_limit_bytes: Count
    blocks_per_core: Count  # resident at once; 0 if the kernel cannot launch
    occupancy: float  # resident warps, as a share of the most that a core holds
    buffer_loads: bool = False  # AMD's loads with 32-bit offsets and a bounds check in hardware
    launch_control: bool = False  # Blackwell's Cluster Launch Control


@dataclass(frozen=True)
class CompiledRow:
    """One kernel of one provider, for one target and case."""

    target: str  # "sm_90", "gfx942", ...
    case: Case
    provider: str
    status: Status  # ok, unsupported, failed or timeout
    reason: str = ""
    config: str = ""  # a KernelConfig's label; for a plugin, its launch options
    default: bool = True  # False for a further tuning candidate
    code: MachineCode | None = None  # present whenever the compiler finished


@dataclass(frozen=True)
class Compilation:
    """A saved result. The file also carries "format" and "version", first."""

    id: str  # random, so that a copy is never counted twice
    started: str  # ISO 8601, UTC
    software: dict[str, str]  # name to version: crossgemm, torch, triton
    rows: list[CompiledRow] = field(default_factory=list)

    def __post_init__(self) -> None:
        object.__setattr__(self, "started", in_utc(self.started))


def check_destination(path: Path) -> None:
    """Only an earlier result may be replaced, and only a .json file is found in a folder."""
    if path.suffix != ".json":
        raise InputError(f"--save takes a file name that ends in .json, not {path}")
    if os.path.lexists(path) and not is_compiled(path):
        raise InputError(f"{path} exists and is no result of crossgemm compile; choose another")


def write_compiled(compilation: Compilation, path: Path) -> None:
    text = encode({"format": FORMAT, "version": VERSION} | asdict(compilation), indent=1)
    with trying_to(f"write {path}"):
        write_texts({path: text + "\n"})


def is_compiled(path: Path) -> bool:
    """Whether this is a file that opens as a saved result does, even if it is damaged later."""
    try:
        if not path.is_file():
            return False
        with path.open(encoding="utf-8-sig", errors="replace") as file:
            opening = "".join(file.read(100).split())
    except OSError:
        return False
    return opening.startswith(f'{{"format":"{FORMAT}"')


def read_compiled(path: Path) -> Compilation:
    with trying_to(f"read {path}"):
        data = parse(path.read_bytes())
    if data is None and is_compiled(path):
        raise InputError(f"{path} is truncated or damaged")
    if data is None or data.get("format") != FORMAT:
        raise InputError(f"{path} is not a result of crossgemm compile --save")
    check_version(data, VERSION, path)
    with located(path):
        found = decode(Compilation, data)
    rows = [
        replace(row, config=current_label(row.config)) if row.provider == "native" else row
        for row in found.rows
    ]
    return replace(found, rows=rows)


def one_compiled(path: Path) -> Compilation:
    """The result in this file, or the only one in this folder."""
    if not path.is_dir():
        return read_compiled(path)
    found = find_compiled([path])
    if len(found) != 1:
        raise InputError(f"{path} holds {len(found)} results of crossgemm compile; name one file")
    return found[0]


def compiled_files(path: Path) -> list[Path]:
    """The saved results that this file or folder holds, unparsed."""
    return list(filter(is_compiled, files_under(path, ".json") if path.is_dir() else [path]))


def find_compiled(paths: Iterable[str | Path]) -> list[Compilation]:
    """The saved results among these files and folders, oldest first. Other files are ignored."""
    files = [file for path in paths for file in compiled_files(Path(path))]
    found = {one.id: one for one in map(read_compiled, files)}
    return sorted(found.values(), key=lambda one: one.started)
