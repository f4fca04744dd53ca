"""Intel Data Center Max and Arc GPUs."""

from contextlib import nullcontext
from dataclasses import replace
from typing import Self

import torch

from crossgemm.backends.base import Backend, Setting
from crossgemm.backends.tiling import covering_block, split_to_fill
from crossgemm.backends.triton_features import has_block_pointers
from crossgemm.specs import Addressing, Device, KernelConfig, Problem

# block_m, block_n, warps
TILES = ((256, 256, 32), (128, 256, 32), (128, 128, 16), (64, 128, 16))
LARGEST_CACHE_BYTES = 204 << 20  # one stack of a Max 1550, for drivers that do not say


class XpuBackend(Backend):
    name = "xpu"
    torch_device = "xpu"

    @classmethod
    def detect(cls, index: int | None = None) -> Self | None:
        if not torch.xpu.is_available():
            return None
        gpu = torch.xpu.get_device_properties(index)
        return cls(
            Device(
                backend=cls.name,
                name=gpu.name,
                arch="xe",
                cores=gpu.gpu_subslice_count,
                shared_bytes=getattr(gpu, "local_mem_size", 64 << 10),
                cache_bytes=getattr(gpu, "last_level_cache_size", LARGEST_CACHE_BYTES),
                memory_bytes=gpu.total_memory,
            )
        )

    def propose(self, problem: Problem) -> list[KernelConfig]:
        # Either form lowers to 2D block loads.
        addressing: Addressing = "block_pointers" if has_block_pointers() else "device_descriptors"
        tiles = list(TILES)
        if problem.m <= 32:
            rows = covering_block(problem.m, 16, 32)
            tiles = [(rows, 256, 16), (rows, 64, 4)]
        configs = []
        for block_m, block_n, warps in tiles:
            config = KernelConfig(
                block_m,
                block_n,
                64 // problem.operand_bytes,
                warps,
                num_stages=2,
                addressing=addressing if problem.aligned else "pointers",
                group=4,
                compiler_options=(("grf_mode", "256"),),
            )
            configs += [config, split_to_fill(problem, config, self.device.cores)]
        return configs

    def adapt(self, problem: Problem, config: KernelConfig) -> KernelConfig:
        return replace(
            config,
            num_warps=max(4, min(32, config.block_m * config.block_n // 1024)),
            num_stages=min(config.num_stages, 3),
            promote_every=0,
            compiler_options=(("grf_mode", "256"),),
        )

    def fits(self, problem: Problem, config: KernelConfig) -> bool:
        return True  # operands go from memory to registers; stages are prefetches

    def libraries(self, problem: Problem) -> dict[str, Setting]:
        return {"oneDNN": nullcontext}

    def software(self) -> dict[str, str]:
        driver = torch.xpu.get_device_properties().driver_version
        return {"sycl": str(torch.version.xpu), "driver": driver}
