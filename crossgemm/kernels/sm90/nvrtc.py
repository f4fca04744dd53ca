"""Compiles CUDA C++ for sm_90 with NVRTC, which comes with torch, into Triton's cache."""

import hashlib
import re
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from cuda.bindings import nvrtc
from triton.runtime.cache import get_cache_manager

# Warnings 39 and 179 are of divisions by zero, in branches that a format never takes.
OPTIONS = (b"-std=c++17", b"-arch=sm_90a", b"-diag-suppress=39,179")


class Metadata(NamedTuple):
    num_warps: int
    shared: int


class Binary(NamedTuple):
    name: str
    hash: str
    asm: dict[str, Any]
    metadata: Metadata


class CompileError(RuntimeError):
    pass


def compile_file(path: Path, name: str, prelude: str, metadata: Metadata) -> Binary:
    """The kernel `name`. The file comes after `prelude`, and may include those beside it."""
    source = f'{prelude}\n#include "{path.name}"'
    key = hashlib.sha256((source + _toolchain_digest(path.parent)).encode()).hexdigest()
    folder = get_cache_manager(key)
    files = f"{name}.ptx", f"{name}.cubin"
    if not all(map(folder.has_file, files)):
        for file, output in zip(files, _compile(name, source, _headers(path.parent)), strict=True):
            folder.put(output, file)
    ptx, cubin = (Path(folder.get_file(file)).read_bytes() for file in files)
    return Binary(name, key, {"ptx": ptx.decode(), "cubin": cubin}, metadata)


@cache
def _headers(folder: Path) -> dict[bytes, bytes]:
    return {path.name.encode(): path.read_bytes() for path in sorted(folder.glob("*.cu*"))}


@cache
def _toolchain_digest(folder: Path) -> str:
    inputs = nvrtc.nvrtcVersion()[1:], OPTIONS, _headers(folder)
    return hashlib.sha256(repr(inputs).encode()).hexdigest()


def _compile(name: str, source: str, headers: dict[bytes, bytes]) -> tuple[bytes, bytes]:
    """The PTX and the machine code."""
    _, program = nvrtc.nvrtcCreateProgram(
        source.encode(), name.encode(), len(headers), list(headers.values()), list(headers)
    )

    def fetch(size_of: Any, fill: Any) -> bytes:
        output = bytearray(size_of(program)[1])
        fill(program, output)
        return bytes(output)

    try:
        (status,) = nvrtc.nvrtcCompileProgram(program, len(OPTIONS), list(OPTIONS))
        if status:
            log = fetch(nvrtc.nvrtcGetProgramLogSize, nvrtc.nvrtcGetProgramLog)
            errors = re.findall(r".*error.*", log.decode())
            raise CompileError("\n".join(errors[:8]) or status.name)
        ptx = fetch(nvrtc.nvrtcGetPTXSize, nvrtc.nvrtcGetPTX).rstrip(b"\0")
        return ptx, fetch(nvrtc.nvrtcGetCUBINSize, nvrtc.nvrtcGetCUBIN)
    finally:
        nvrtc.nvrtcDestroyProgram(program)
