"""NVIDIA GPUs."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from importlib import metadata
from typing import Any, Literal, Self

import torch

from crossgemm.backends.base import GroupedLibrary, Library, Multiply
from crossgemm.backends.chips import KNOWN_ARCHITECTURES
from crossgemm.backends.configs import conservative
from crossgemm.backends.configs.tiling import by_load, can_scale, vectorises
from crossgemm.backends.nvidia import (
    ampere,
    blackwell,
    cublaslt,
    hopper,
    hopper_quantized,
    hopper_wgmma,
    nvml,
)
from crossgemm.backends.offline.machine_code import Assembly, read_ptx
from crossgemm.backends.torch_cuda import TorchCudaBackend, preferred_blas
from crossgemm.errors import Unsupported
from crossgemm.specs import EVERY_STEP, Device, Format, KernelConfig, Problem

DATA_CENTRE_BLACKWELL = (100, 103)
GEFORCE_BLACKWELL = (120, 121)
LT_GROUPED = "prefer_cublaslt_grouped_gemm"  # from torch 2.14 on
TMA_PROPOSERS = {
    90: hopper.propose,
    **dict.fromkeys(DATA_CENTRE_BLACKWELL, blackwell.propose_data_centre),
    **dict.fromkeys(GEFORCE_BLACKWELL, blackwell.propose_geforce),
}


class CudaBackend(TorchCudaBackend):
    name = "cuda"
    triton_compiler = "nvidia"
    monitor = "the driver's NVML library"

    @classmethod
    def detect(cls, index: int | None = None) -> Self | None:
        if torch.version.cuda is None or not torch.cuda.is_available():
            return None
        gpu: Any = torch.cuda.get_device_properties(index)
        return cls(
            Device(
                backend=cls.name,
                name=gpu.name,
                arch=f"sm_{gpu.major}{gpu.minor}",
                cores=gpu.multi_processor_count,
                shared_bytes=gpu.shared_memory_per_block_optin,
                cache_bytes=gpu.L2_cache_size,
                memory_bytes=gpu.total_memory,
            )
        )

    @property
    def capability(self) -> int:
        return int(self.device.arch.removeprefix("sm_"))

    def propose(self, problem: Problem) -> Iterable[KernelConfig]:
        self._require_ampere()
        propose = (
            ampere.propose if self.device.arch in KNOWN_ARCHITECTURES else conservative.propose
        )
        if _suits_tma(problem):
            propose = TMA_PROPOSERS.get(self.capability, propose)
        return [self.adapt(problem, config) for config in propose(problem, self.device)]

    def propose_quantized(self, problem: Problem) -> Iterable[KernelConfig]:
        self._require_ampere()
        microscaled = problem.is_microscaled and vectorises(problem) and can_scale(problem)
        if microscaled and self.capability in DATA_CENTRE_BLACKWELL:
            configs = blackwell.propose_microscaled(problem, self.device)
        elif microscaled and problem.is_fp4 and self.capability in GEFORCE_BLACKWELL:
            configs = blackwell.propose_geforce_fp4(problem, self.device)
        elif self._suits_wgmma(problem):
            configs = hopper_quantized.propose(problem, self.device)
        else:
            return super().propose_quantized(problem)
        return [self.adapt(problem, one) for one in configs]

    def native_candidates(self, problem: Problem) -> list[KernelConfig]:
        if self.capability != 90:
            return super().native_candidates(problem)
        if problem.is_fp4:
            raise Unsupported("Hopper has no FP4 instruction; the portable kernel emulates one")
        return hopper_wgmma.propose(problem, self.device)

    def _suits_wgmma(self, problem: Problem) -> bool:
        return self.capability == 90 and problem.aligned and problem.layout == "kk"

    def _require_ampere(self) -> None:
        if self.capability < 80:
            raise Unsupported(f"Triton needs sm_80 or later, and this is {self.device.arch}")

    def adapt(self, problem: Problem, config: KernelConfig) -> KernelConfig:
        if self.device.arch not in KNOWN_ARCHITECTURES:
            config = replace(config, num_stages=2)
        # Triton promotes for wgmma alone. Ada needs an add of our own, and Blackwell none.
        if config.promote_every and self.capability != 90:
            config = replace(config, promote_every=EVERY_STEP if self.capability < 90 else 0)
        if self.capability == 90 and (problem.is_packed or problem.is_microscaled):
            # Else Triton unpacks the next step into registers that a wgmma is still reading.
            config = replace(config, wait_each_step=True)
        if self.capability in GEFORCE_BLACKWELL and problem.is_fp8 and problem.scaling != "mx":
            config = replace(config, unit_scales=True)  # plain FP8 runs at half its rate there
        if problem.is_microscaled and can_scale(problem):  # tcgen05 scales only tiles of 128 rows
            rows = config.block_n if config.weight_as_a else config.block_m
            by_tcgen05 = self.capability in DATA_CENTRE_BLACKWELL and rows >= 128
            is_geforce = self.capability in GEFORCE_BLACKWELL
            config = replace(config, scaled_mma=by_tcgen05 or is_geforce)
        return replace(config, dependent_launch=self.has_dependent_launch)

    def rank(self, problem: Problem, configs: list[KernelConfig]) -> list[KernelConfig]:
        if self.capability in DATA_CENTRE_BLACKWELL:
            return by_load(problem, configs, self.device.cores)
        is_ranked = self.capability == 90 and _suits_tma(problem)
        return configs if is_ranked else super().rank(problem, configs)

    @property
    def fp8_dtype(self) -> str:
        if self.capability < 89:
            raise Unsupported(f"FP8 needs sm_89 or later, and this is {self.device.arch}")
        return "float8_e4m3fn"

    @property
    def rounds_fp8_once(self) -> bool:
        return self.capability >= 90  # on sm_89 it first truncates to fp16

    @property
    def prefers_swizzled_scales(self) -> bool:
        return self.capability in DATA_CENTRE_BLACKWELL

    def multiplies_fp4(self, format: Format) -> bool:
        return self.capability in (*DATA_CENTRE_BLACKWELL, *GEFORCE_BLACKWELL)

    @property
    def has_dependent_launch(self) -> bool:
        return self.capability >= 90

    @property
    def compile_target(self) -> tuple[str, int | str, int]:
        return "cuda", self.capability, 32

    def build_launcher(self, kernel: Any) -> None:
        from triton.backends.nvidia.driver import CudaLauncher

        with suppress(Exception):  # the driver may be absent, and later Tritons need no stub
            CudaLauncher(kernel.src, kernel.metadata)

    def read_assembly(self, kernel: Any) -> Assembly:
        return read_ptx(kernel, self.device)

    def libraries(self, problem: Problem, by_torch: Multiply, *like: torch.Tensor) -> list[Library]:
        if problem.is_fp4:
            weakness = "cuBLASLt's FP4 algorithms were not searched"
            return [Library("cuBLASLt, called by torch", by_torch, weakness=weakness)]
        searched, weakness = [], ""
        try:
            searched = cublaslt.algorithms(problem, *like)
        except ImportError:
            weakness = "cuBLASLt's algorithms were not searched; pip install nvmath-python"
        except Exception as error:  # torch's call still makes a row
            weakness = f"cuBLASLt's algorithms could not be searched: {type(error).__name__}"
        calls = {"cuBLASLt, called by torch": by_torch}
        if problem.operand_bytes == 2:
            calls = {"cuBLAS, called by torch": preferred_blas("cublas")(by_torch)}
            if not searched:
                calls["cuBLASLt, called by torch"] = preferred_blas("cublaslt")(by_torch)
        elif problem.scaling == "row" and (self.capability != 90 or _toolkit() < (12, 9)):
            calls = {"PyTorch's CUTLASS kernel": by_torch}
        return [
            library._replace(weakness=weakness)
            for name, call in calls.items()
            for library in self.in_each_mode(problem, name, call)
        ] + searched

    def grouped_libraries(self, dtype: str) -> list[GroupedLibrary]:
        if self.capability // 10 not in (9, 10):
            return super().grouped_libraries(dtype)
        libraries = [GroupedLibrary("")] if dtype == "bfloat16" else []
        if hasattr(torch.backends.cuda.matmul, LT_GROUPED) and _toolkit() >= (13, 3):
            libraries.append(GroupedLibrary(" (cuBLASLt)", _grouped_by_cublaslt))
        return libraries or super().grouped_libraries(dtype)

    @property
    def takes_block_scales(self) -> bool:
        return self.capability == 90

    def matrix_probes(self, dtype: str) -> list[dict[str, Any]]:
        is_scaled = self.capability in GEFORCE_BLACKWELL and dtype.startswith("float8")
        return [one | {"UNIT_SCALES": is_scaled} for one in super().matrix_probes(dtype)]

    def mx_scale_layout(self) -> Literal["swizzled"] | None:
        return "swizzled" if self.capability >= 100 else None

    def capture_id(self, stream: Any) -> int | None:
        if not torch.cuda.is_current_stream_capturing():
            return None
        from cuda.bindings import driver

        _, _, capture, *_ = driver.cuStreamGetCaptureInfo(stream)
        return int(capture)

    def software(self) -> dict[str, str]:
        versions = {"cuda": torch.version.cuda, "driver": nvml.driver_version()}
        with suppress(metadata.PackageNotFoundError):
            versions["nvmath"] = metadata.version("nvmath-python")
        for package in ("nvidia-cublas-cu12", "nvidia-cublas"):
            with suppress(metadata.PackageNotFoundError):
                versions["cublas"] = metadata.version(package)
        return {name: version for name, version in versions.items() if version}

    def telemetry(self) -> dict[str, Any]:
        return nvml.read_telemetry(f"GPU-{torch.cuda.get_device_properties().uuid}")


def _suits_tma(problem: Problem) -> bool:
    """The 8-bit matrix instructions read both operands along K, and TMA cannot transpose them."""
    return problem.aligned and (problem.operand_bytes == 2 or problem.layout == "kk")


def _toolkit() -> tuple[int, ...]:
    return tuple(int(part) for part in (torch.version.cuda or "0").split("."))


@contextmanager
def _grouped_by_cublaslt() -> Iterator[None]:
    before = getattr(torch.backends.cuda.matmul, LT_GROUPED)
    setattr(torch.backends.cuda.matmul, LT_GROUPED, True)
    try:
        yield
    finally:
        setattr(torch.backends.cuda.matmul, LT_GROUPED, before)
