"""AMD GPUs."""

import os
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, Literal, NamedTuple, Self
from unittest.mock import patch

import torch

from crossgemm.backends.amd import amd_smi, instinct
from crossgemm.backends.base import GroupedLibrary, Library, Multiply
from crossgemm.backends.configs import conservative
from crossgemm.backends.configs.tiling import (
    BARRIER_BYTES,
    by_load,
    can_scale,
    shared_bytes,
    vectorises,
)
from crossgemm.backends.offline.machine_code import Assembly, read_amdgcn
from crossgemm.backends.startup import TUNABLEOP_VARIABLE
from crossgemm.backends.torch_cuda import TorchCudaBackend, preferred_blas
from crossgemm.errors import Unsupported
from crossgemm.specs import Device, Format, KernelConfig, Problem


class Architecture(NamedTuple):
    fp8_dtype: str
    lds_bytes: int
    cores_per_die: int
    loads_to_lds: bool  # else one stage of the pipeline lives in registers


ARCHITECTURES = {
    "gfx942": Architecture("float8_e4m3fnuz", 64 << 10, 38, loads_to_lds=False),
    "gfx950": Architecture("float8_e4m3fn", 160 << 10, 32, loads_to_lds=True),
}
LDS_PADDING = 1.07  # direct loads pad their rows against bank conflicts
INFINITY_CACHE_BYTES = 256 << 20  # the largest there is; the driver reports only the L2 before it
SEARCH_ROTATION_MIB = 512  # TunableOp's default rotates only through the L2


class RocmBackend(TorchCudaBackend):
    name = "rocm"
    triton_compiler = "amd"
    monitor = "ROCm's amdsmi package"
    prunes_spills = True

    @classmethod
    def detect(cls, index: int | None = None) -> Self | None:
        if torch.version.hip is None or not torch.cuda.is_available():
            return None
        gpu = torch.cuda.get_device_properties(index)
        arch = gpu.gcnArchName.split(":")[0]  # "gfx942:sramecc+:xnack-"
        known = ARCHITECTURES.get(arch)
        return cls(
            Device(
                backend=cls.name,
                name=gpu.name or f"AMD {arch}",
                arch=arch,
                cores=gpu.multi_processor_count,
                shared_bytes=known.lds_bytes if known else instinct.LEAST_LDS_BYTES,
                cache_bytes=max(gpu.L2_cache_size, INFINITY_CACHE_BYTES),
                memory_bytes=gpu.total_memory,
            )
        )

    @property
    def _architecture(self) -> Architecture | None:
        return ARCHITECTURES.get(self.device.arch)

    def propose(self, problem: Problem) -> list[KernelConfig]:
        source = instinct if self._architecture and vectorises(problem) else conservative
        return [self.adapt(problem, config) for config in source.propose(problem, self.device)]

    def propose_quantized(self, problem: Problem) -> Iterable[KernelConfig]:
        is_widened = problem.is_microscaled and not self._applies_scales(problem)
        if self._architecture is None or is_widened or not vectorises(problem):
            return super().propose_quantized(problem)
        return [
            self.adapt(problem, one) for one in instinct.propose_quantized(problem, self.device)
        ]

    def _applies_scales(self, problem: Problem) -> bool:
        """The instruction that multiplies MXFP4 takes MXFP8 too."""
        return problem.is_microscaled and self.multiplies_fp4(problem.format) and can_scale(problem)

    def adapt(self, problem: Problem, config: KernelConfig) -> KernelConfig:
        most_stages = 3 if self._architecture and self._architecture.loads_to_lds else 2
        config = replace(config, num_stages=min(config.num_stages, most_stages))
        config = replace(config, promote_every=0)  # MFMA sums FP8 in fp32
        if self.device.arch.startswith("gfx9"):  # Triton's barrier there waits for the LDS alone
            config = replace(config, drains_stores=True)
        if self._architecture is None:
            return config
        if self._applies_scales(problem):
            config = replace(config, scaled_mma=True)
        options = {"matrix_instr_nonkdim": 16} | dict(config.compiler_options)
        # An MI300A has six dies, and a partition as few as one.
        dies = max(1, self.device.cores // self._architecture.cores_per_die)
        return replace(config, chiplets=dies, compiler_options=tuple(sorted(options.items())))

    def fits(self, problem: Problem, config: KernelConfig) -> bool:
        if problem.is_packed:  # the unpacked weights pass through the LDS, as may transposed sums
            unpacked = 2 * config.block_k * (config.block_m + config.block_n)
            if max(unpacked, 4 * config.block_m * config.block_n) > self.device.shared_bytes:
                return False
        if self._architecture and self._architecture.loads_to_lds:
            return LDS_PADDING * shared_bytes(problem, config) <= self.device.shared_bytes
        in_lds = replace(config, num_stages=max(1, config.num_stages - 1))
        return shared_bytes(problem, in_lds) - BARRIER_BYTES <= self.device.shared_bytes

    def rank(self, problem: Problem, configs: list[KernelConfig]) -> list[KernelConfig]:
        return by_load(problem, configs, self.device.cores)

    @property
    def fp8_dtype(self) -> str:
        if self._architecture is None:
            raise Unsupported(f"FP8 on AMD needs gfx942 or gfx950, and this is {self.device.arch}")
        return self._architecture.fp8_dtype

    def multiplies_fp4(self, format: Format) -> bool:
        return self.device.arch == "gfx950" and format.scaling == "mx"

    @property
    def compile_target(self) -> tuple[str, int | str, int]:
        return "hip", self.device.arch, 64 if self.device.arch.startswith("gfx9") else 32

    def read_assembly(self, kernel: Any) -> Assembly:
        return read_amdgcn(kernel, self.device)

    def libraries(self, problem: Problem, by_torch: Multiply, *like: torch.Tensor) -> list[Library]:
        if problem.a_dtype == "int8":  # TunableOp does not cover torch._int_mm
            return [Library("hipBLASLt", by_torch, weakness="its kernels were not searched")]
        if _tunableop_mode() == "always":  # then no preference has any effect
            return self.in_each_mode(problem, "TunableOp", by_torch)
        calls = {"hipBLASLt": by_torch}
        if problem.operand_bytes == 2:
            calls = {
                "hipBLASLt": preferred_blas("cublaslt")(by_torch),
                "rocBLAS": preferred_blas("cublas")(by_torch),
            }
        if _tunableop_mode():
            calls["TunableOp"] = self._tunableop()(by_torch)
        weakness = "" if _tunableop_mode() else "its kernels were not searched"
        return [
            library._replace(weakness=weakness)
            for name, call in calls.items()
            for library in self.in_each_mode(problem, name, call)
        ]

    @contextmanager
    def _tunableop(self) -> Iterator[None]:
        """The first call searches both libraries. The gate makes it, before any capture."""
        tunable = torch.cuda.tunable
        before = tunable.is_enabled()
        tunable.set_filename(f"{self._search_folder.name}/tunableop.csv")
        tunable.set_rotating_buffer_size(SEARCH_ROTATION_MIB)
        tunable.enable(True)
        try:
            yield
        finally:
            tunable.enable(before)

    @cached_property
    def _search_folder(self) -> tempfile.TemporaryDirectory[str]:
        """This process's own. By default all workers would share a file in the working folder."""
        return tempfile.TemporaryDirectory(prefix="crossgemm-")

    def grouped_libraries(self, dtype: str) -> list[GroupedLibrary]:
        libraries = super().grouped_libraries(dtype)
        if self._architecture:  # torch reads the variable at each call
            allowed = partial(patch.dict, os.environ, ROCM_ALLOW_GROUP_GEMM_CK="1")
            weakness = "it waits while the host reads the offsets"
            libraries.append(GroupedLibrary(" (CK, if torch has it)", allowed, weakness))
        return libraries

    @property
    def takes_block_scales(self) -> bool:
        return False

    def mx_scale_layout(self) -> Literal["plain"] | None:
        return "plain" if self.device.arch == "gfx950" else None

    def software(self) -> dict[str, str]:
        versions = {"rocm": str(torch.version.hip), "tunableop": _tunableop_mode()}
        return {name: version for name, version in versions.items() if version}

    def telemetry(self) -> dict[str, Any]:
        # HIP and AMD SMI number their devices differently, so go by the PCI address.
        gpu: Any = torch.cuda.get_device_properties()
        address = f"{gpu.pci_domain_id:04x}:{gpu.pci_bus_id:02x}:{gpu.pci_device_id:02x}.0"
        return amd_smi.read_telemetry(address)


def _tunableop_mode() -> str:
    if os.environ.get("PYTORCH_TUNABLEOP_ENABLED") == "1":  # torch lets nothing turn this off
        return "always"
    return "" if os.environ.get(TUNABLEOP_VARIABLE) == "0" else "vendor"
