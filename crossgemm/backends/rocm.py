"""AMD Instinct GPUs."""

from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from typing import Any, Self

import torch

from crossgemm.backends.base import Setting
from crossgemm.backends.machine_code import Assembly, read_amdgcn
from crossgemm.backends.tiling import covering_block, split_to_fill
from crossgemm.backends.torch_cuda import TorchCudaBackend, preferred_blas
from crossgemm.errors import Unsupported
from crossgemm.specs import Device, KernelConfig, Problem

FP8_DTYPES = {"gfx942": "float8_e4m3fnuz", "gfx950": "float8_e4m3fn"}
INFINITY_CACHE_BYTES = 256 << 20  # behind the L2 that the driver reports
# block_m, block_n, bytes of K, warps, waves_per_eu
TILES = ((256, 256, 128, 8, 0), (128, 256, 128, 8, 0), (128, 128, 128, 4, 2), (64, 64, 256, 4, 2))


class RocmBackend(TorchCudaBackend):
    name = "rocm"

    @classmethod
    def detect(cls, index: int | None = None) -> Self | None:
        if torch.version.hip is None or not torch.cuda.is_available():
            return None
        gpu = torch.cuda.get_device_properties(index)
        arch = gpu.gcnArchName.split(":")[0]
        return cls(
            Device(
                backend=cls.name,
                name=gpu.name,
                arch=arch,
                cores=gpu.multi_processor_count,
                shared_bytes=(160 if arch == "gfx950" else 64) << 10,
                cache_bytes=max(gpu.L2_cache_size, INFINITY_CACHE_BYTES),
                memory_bytes=gpu.total_memory,
            )
        )

    def propose(self, problem: Problem) -> list[KernelConfig]:
        tiles = list(TILES)
        if not problem.aligned:
            tiles = [(64, 64, 32 * problem.operand_bytes, 4, 0)]
        elif problem.m <= 32:
            rows = covering_block(problem.m, 16, 32)
            tiles = [(rows, 64, 512, 4, 2), (rows, 128, 256, 4, 2)]
        configs = []
        for block_m, block_n, k_bytes, warps, waves in tiles:
            config = KernelConfig(
                block_m,
                block_n,
                k_bytes // problem.operand_bytes,
                warps,
                num_stages=2,
                chiplets=8 if self.device.arch in FP8_DTYPES else 1,
                compiler_options=(("matrix_instr_nonkdim", 16), ("waves_per_eu", waves)),
            )
            configs += [config, split_to_fill(problem, config, self.device.cores)]
        return configs

    def adapt(self, problem: Problem, config: KernelConfig) -> KernelConfig:
        options = {"matrix_instr_nonkdim": 16} | dict(config.compiler_options)
        return replace(
            config,
            num_stages=2,
            chiplets=8 if self.device.arch in FP8_DTYPES else 1,
            promote_every=0,
            compiler_options=tuple(sorted(options.items())),
        )

    def fits(self, problem: Problem, config: KernelConfig) -> bool:
        # One of the stages lives in registers.
        stage = (config.block_m + config.block_n) * config.block_k * problem.operand_bytes
        return stage * max(1, config.num_stages - 1) <= self.device.shared_bytes

    @property
    def fp8_dtype(self) -> str:
        if self.device.arch not in FP8_DTYPES:
            raise Unsupported(f"FP8 needs gfx942 or gfx950, and this is {self.device.arch}")
        return FP8_DTYPES[self.device.arch]

    @property
    def compile_target(self) -> tuple[str, int | str, int]:
        return "hip", self.device.arch, 64 if self.device.arch.startswith("gfx9") else 32

    def read_assembly(self, kernel: Any) -> Assembly:
        return read_amdgcn(kernel, self.device)

    def libraries(self, problem: Problem) -> dict[str, Setting]:
        if problem.operand_bytes == 1:
            return {"hipBLASLt": nullcontext}
        return {
            "hipBLASLt": partial(preferred_blas, "cublaslt"),
            "rocBLAS": partial(preferred_blas, "cublas"),
        }

    def software(self) -> dict[str, str]:
        return {"rocm": str(torch.version.hip)}
