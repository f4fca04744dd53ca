"""Intel Data Center Max and Arc GPUs. The tiles follow Intel's benchmarks; none was timed."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import Any, Self

import torch

from crossgemm.backends.base import Backend, Int4Library, Library, Multiply
from crossgemm.backends.configs import conservative
from crossgemm.backends.configs.tiling import covering_block, split_to_fill
from crossgemm.backends.telemetry import Readers, take_readings
from crossgemm.backends.triton_features import has_block_pointers
from crossgemm.specs import Addressing, Device, KernelConfig, Problem

# block_m, block_n, warps, stages, registers a thread. An Arc has few cores to fill.
TILES = {
    "xe-hpc": (
        (256, 256, 32, 3, "256"),
        (256, 256, 32, 2, "256"),
        (256, 128, 32, 3, "256"),
        (128, 128, 32, 3, "128"),
        (64, 128, 32, 2, "256"),
    ),
    "xe2": (
        (256, 256, 32, 2, "256"),
        (256, 128, 32, 2, "256"),
        (128, 128, 16, 3, "256"),
        (64, 128, 16, 2, "128"),
    ),
}
LARGEST_CACHE_BYTES = 204 << 20  # one stack of a Max 1550, for a torch that does not say
LEAST_SHARED_BYTES = 64 << 10


class XpuBackend(Backend):
    name = "xpu"
    torch_device = "xpu"
    triton_compiler = "intel"
    monitor = "a torch with torch.xpu.clock_rate, and the pyzes package"

    @classmethod
    def detect(cls, index: int | None = None) -> Self | None:
        if not torch.xpu.is_available():
            return None
        gpu = torch.xpu.get_device_properties(index)
        return cls(
            Device(
                backend=cls.name,
                name=gpu.name,
                arch=_architecture(getattr(gpu, "architecture", 0)),
                cores=gpu.gpu_subslice_count,
                shared_bytes=getattr(gpu, "local_mem_size", LEAST_SHARED_BYTES),
                cache_bytes=getattr(gpu, "last_level_cache_size", 0) or LARGEST_CACHE_BYTES,
                memory_bytes=gpu.total_memory,
            )
        )

    def propose(self, problem: Problem) -> list[KernelConfig]:
        if self.device.arch not in TILES or not problem.aligned:
            return [self.adapt(problem, one) for one in conservative.propose(problem, self.device)]
        # Either form lowers to 2D block loads.
        addressing: Addressing = "block_pointers" if has_block_pointers() else "device_descriptors"
        tiles, k_bytes = [tile for tile in TILES[self.device.arch] if tile[0] < 2 * problem.m], 64
        if problem.m <= 32:
            rows, k_bytes = covering_block(problem.m, 16, 32), 128
            tiles = [(rows, 512, 32, 2, "256"), (rows, 128, 8, 3, "256"), (rows, 64, 4, 3, "128")]
        configs = []
        for block_m, block_n, warps, stages, registers in tiles:
            config = KernelConfig(
                *(block_m, block_n, k_bytes // problem.operand_bytes, warps, stages, addressing),
                group=4,
                compiler_options=(("grf_mode", registers),),
            )
            configs.append(config)
            if block_m * block_n <= 512 * warps:  # the partials need registers too
                configs.append(split_to_fill(problem, config, self.device.cores))
        return configs

    def adapt(self, problem: Problem, config: KernelConfig) -> KernelConfig:
        config = replace(config, num_stages=min(config.num_stages, 3), promote_every=0)
        if self.device.arch not in TILES:
            return config
        # A warp has 16 lanes, so a tile takes more of them. The large register file allows 32.
        warps = max(4, min(32, config.block_m * config.block_n // 512))
        return replace(config, num_warps=warps, compiler_options=(("grf_mode", "256"),))

    def fits(self, problem: Problem, config: KernelConfig) -> bool:
        # Block loads go from memory to registers, and stages are prefetches into the cache.
        buffered = replace(config, num_stages=1)
        return config.addressing != "pointers" or super().fits(problem, buffered)

    def libraries(self, problem: Problem, by_torch: Multiply, *like: torch.Tensor) -> list[Library]:
        return [Library("oneDNN", by_torch)]

    def int4_library(self) -> Int4Library:
        def repack(
            codes: torch.Tensor, scales: torch.Tensor, zeros: torch.Tensor
        ) -> tuple[torch.Tensor, ...]:
            words = torch._convert_weight_to_int4pack(codes[:, 1::2] << 4 | codes[:, ::2], 8)
            return words, scales.contiguous(), zeros.to(torch.int8).contiguous()

        # As torchao calls it. _weight_int4pack_mm would dequantize the whole weight above M=1.
        return Int4Library("oneDNN", repack, torch._weight_int4pack_mm_with_scales_and_zeros)

    @cached_property
    def has_graphs(self) -> bool:
        """Whether a graph takes oneDNN's calls depends on the driver, so it is tried once."""
        try:
            with self.private_stream():
                ones = torch.ones(64, 64, dtype=torch.float16, device=self.torch_device)
                out = ones @ ones
                replay = self.capture(lambda: out.copy_(ones @ ones))
                out.zero_()
                replay()
                return bool((out == len(ones)).all())
        except RuntimeError:
            return False

    def capture(self, work: Callable[[], object]) -> Callable[[], None]:
        graph = torch.xpu.XPUGraph()
        graph.capture_begin()
        try:
            work()
        finally:
            graph.capture_end()
        return graph.replay

    def matrix_probes(self, dtype: str) -> list[dict[str, Any]]:
        # A warp has 16 lanes, so with few of them the sums would spill.
        return [{"num_warps": warps, "grf_mode": "256"} for warps in (8, 16, 32)]

    def free_bytes(self) -> int:
        try:
            return super().free_bytes()
        except RuntimeError:  # some Arc drivers cannot tell
            return self.device.memory_bytes - torch.xpu.memory_reserved()

    def software(self) -> dict[str, str]:
        driver = torch.xpu.get_device_properties().driver_version
        return {"sycl": str(torch.version.xpu), "driver": driver}

    def telemetry(self) -> dict[str, Any]:
        readers: Readers = {
            "clock_mhz": lambda: round(torch.xpu.clock_rate()),
            "temperature_c": lambda: round(torch.xpu.temperature()),
            "power_w": lambda: round(torch.xpu.power_draw()),  # last, because it takes a while
        }
        # These need a recent torch, the pyzes package and sometimes privileges.
        return take_readings(readers, AttributeError, ImportError, RuntimeError)


def _architecture(sycl_code: int) -> str:
    """SYCL's code holds the graphics IP version, such as 12.60 for Max and 20.1 for Arc B580."""
    major, minor = (sycl_code >> 30) & 0x3FF, (sycl_code >> 22) & 0xFF
    if (major, minor) == (12, 60):
        return "xe-hpc"
    return "xe2" if major == 20 else f"xe-{major}.{minor}"
