"""What a backend must tell the rest of the suite about its chips."""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import cached_property
from typing import Any, ClassVar, Literal, NamedTuple, Self

import torch

from crossgemm.backends.configs import activation, fused, quantized
from crossgemm.backends.configs.tiling import as_stream_k, by_waves, shared_bytes, worth_streaming
from crossgemm.backends.offline.machine_code import Assembly
from crossgemm.errors import Unsupported
from crossgemm.specs import Device, Format, KernelConfig, Problem

Setting = Callable[[], AbstractContextManager[Any]]

_captures = itertools.count()


Multiply = Callable[..., torch.Tensor]  # of a, b and any scales


class Library(NamedTuple):
    """One call of a vendor's library."""

    name: str
    multiply: Multiply
    takes_out: bool = False  # it can write to `out=`
    weakness: str = ""  # why it is slower than the library can be


Int4Arguments = Callable[[torch.Tensor, torch.Tensor, torch.Tensor], tuple[torch.Tensor, ...]]


class Int4Library(NamedTuple):
    name: str
    # From [N,K] codes, one a byte, and [K/group,N] scales and zero points, to the tensors of
    # multiply(a, weight, group_size, *others), with the weight first.
    repack: Int4Arguments
    multiply: Multiply
    most_tokens: int | None = None  # that it is built for


class GroupedLibrary(NamedTuple):
    """One way through torch._grouped_mm."""

    suffix: str
    setting: Setting = nullcontext
    weakness: str = ""


def scales_and_offsets(scales: torch.Tensor, zeros: torch.Tensor) -> torch.Tensor:
    """For torch._weight_int4pack_mm, which computes (code − 8) × scale + offset."""
    return torch.stack([scales, (8 - zeros.to(scales.dtype)) * scales], dim=-1)


class Backend(ABC):
    """One device. Choosing configs reads only `device`, so it works for a chip that is absent."""

    name: ClassVar[str]
    torch_device: ClassVar[str]
    triton_compiler: ClassVar[str] = ""  # its name in triton.backends
    monitor: ClassVar[str] = ""  # what telemetry needs
    interpreted: ClassVar[bool] = False
    prunes_spills: ClassVar[bool] = False  # a tuning candidate that spills is not even timed

    def __init__(self, device: Device) -> None:
        self.device = device

    @classmethod
    @abstractmethod
    def detect(cls, index: int | None = None) -> Self | None:
        """The live device (torch's current one by default), if it is of this backend."""

    # Configs

    @abstractmethod
    def propose(self, problem: Problem) -> Iterable[KernelConfig]:
        """Configs worth trying. Of two that load equally much, the earlier is preferred."""

    def adapt(self, problem: Problem, config: KernelConfig) -> KernelConfig:
        """A plain pointer-addressed config, with whatever this backend always wants."""
        return config

    def candidates(self, problem: Problem) -> list[KernelConfig]:
        """The proposals that fit the chip and suit the shape. The first is the default."""
        if problem.activation != "none":
            self.require_mxfp8()
            configs = activation.propose(problem, self.device)
            return [replace(one, dependent_launch=self.has_dependent_launch) for one in configs]
        if problem.is_fp8 and problem.a_dtype != self.fp8_dtype:
            raise Unsupported(
                f"{self.device.name} multiplies {self.fp8_dtype}, not {problem.a_dtype}"
            )
        propose = self.propose if problem.is_plain else self.propose_quantized
        plain = fused.plain_equivalent(problem)
        adapted = (fused.adapt(problem, one, self.device) for one in propose(plain))
        fitting = [one for one in dict.fromkeys(adapted) if self.fits(plain, one)]
        if not problem.is_plain:
            return fitting
        ranked = self.rank(plain, fitting)
        wasteful = (one for one in ranked if worth_streaming(problem, one, self.device.cores))
        streamed = (as_stream_k(problem, one) for one in wasteful)
        return list(dict.fromkeys(ranked + [one for one in streamed if self.fits(plain, one)][:1]))

    def propose_quantized(self, problem: Problem) -> Iterable[KernelConfig]:
        """For packed weights and for scales that vary along K, the likeliest winner first."""
        return [self.adapt(problem, one) for one in quantized.propose(problem, self.device)]

    def native_candidates(self, problem: Problem) -> list[KernelConfig]:
        """Like `candidates`, for a kernel that is written for this architecture alone."""
        raise Unsupported("the native kernel is for Hopper GPUs")

    def rank(self, problem: Problem, configs: list[KernelConfig]) -> list[KernelConfig]:
        """The likeliest winner first, and without the hopeless."""
        return by_waves(problem, configs, self.device.cores)

    def fits(self, problem: Problem, config: KernelConfig) -> bool:
        return shared_bytes(problem, config) <= self.device.shared_bytes

    @property
    def fp8_dtype(self) -> str:
        """The e4m3 flavour of the matrix units. Raises Unsupported where they have none."""
        return "float8_e4m3fn"

    @property
    def rounds_fp8_once(self) -> bool:
        """Whether Triton narrows fp32 to FP8 in one step, and so to the nearest code."""
        return True

    def require_mxfp8(self) -> None:
        if self.fp8_dtype != "float8_e4m3fn":
            raise Unsupported(f"MXFP8 is e4m3fn, and this chip multiplies {self.fp8_dtype}")

    @property
    def prefers_swizzled_scales(self) -> bool:
        """Whether the suite gives our kernel MX and NVFP4 scales in that layout."""
        return False

    def multiplies_fp4(self, format: Format) -> bool:
        """Whether a matrix instruction takes its codes and scales, or we must widen them."""
        return False

    @property
    def has_dependent_launch(self) -> bool:
        return False

    @property
    def compile_target(self) -> tuple[str, int | str, int] | None:
        """Triton's backend, architecture and warp size, if it can compile without the device."""
        return None

    def build_launcher(self, kernel: Any) -> None:  # noqa: B027
        """Fill the cache with the kernel's host stub, if Triton compiles one for each signature."""

    def read_assembly(self, kernel: Any) -> Assembly:
        """Needed only where there is a `compile_target`."""
        raise NotImplementedError(f"{self.name} has no reader of machine code")

    # Baselines

    @abstractmethod
    def libraries(self, problem: Problem, by_torch: Multiply, *like: torch.Tensor) -> list[Library]:
        """Every call worth racing, given torch's own. `like` are meta tensors for a, b and out."""

    def matmul_modes(self) -> dict[str, Setting]:
        """Settings under which to try a 16-bit torch.matmul, by the suffix that names them."""
        return {"": nullcontext}

    def grouped_libraries(self, dtype: str) -> list[GroupedLibrary]:
        """Every way worth racing."""
        return [
            GroupedLibrary(f" (host loop{suffix})", mode, "the host loops over the experts")
            for suffix, mode in self.matmul_modes().items()
        ]

    @property
    def takes_block_scales(self) -> bool:
        """Whether torch._scaled_mm multiplies FP8 with 128×128 scales here."""
        return True

    def int4_library(self) -> Int4Library:
        raise Unsupported(f"torch has no int4 kernel for {self.name}")

    def mx_scale_layout(self) -> Literal["swizzled", "plain"] | None:
        """How torch._scaled_mm takes MX and NVFP4 scales here, if it does."""
        return None

    # The live device

    @property
    def has_graphs(self) -> bool:
        return False

    def matrix_probes(self, dtype: str) -> list[dict[str, Any]]:
        """Launch options for the kernel that finds the matrix units' ceiling. The best counts."""
        return [{"num_warps": 4}, {"num_warps": 8}]

    @property
    def runtime(self) -> Any:
        """torch.cuda, torch.xpu or the like."""
        return torch.get_device_module(self.torch_device)

    def synchronize(self) -> None:
        self.runtime.synchronize()

    def private_stream(self) -> AbstractContextManager[Any]:
        """Makes the suite's own stream current. Graphs cannot be captured on the default one."""
        return self.runtime.stream(self._stream)

    @cached_property
    def _stream(self) -> Any:
        return self.runtime.Stream()

    def capture_id(self, stream: Any) -> int | None:
        """Numbers the graph that the current stream, whose handle is given, is recording, if any.

        Where the driver cannot be asked, each call counts as a graph of its own.
        """
        is_capturing = getattr(self.runtime, "is_current_stream_capturing", bool)
        return next(_captures) if is_capturing() else None

    def capture(self, work: Callable[[], None]) -> Callable[[], None]:
        """Record `work` as a graph on the current stream and return its replay."""
        raise NotImplementedError(f"{self.name} has no graphs")

    def free_bytes(self) -> int:
        return self.runtime.mem_get_info()[0]

    def release_memory(self) -> int:
        """Hand cached blocks back to the driver, and return the bytes still held."""
        self.runtime.empty_cache()
        return self.runtime.memory_reserved()

    def software(self) -> dict[str, str]:
        """Versions of the driver and the vendor's libraries."""
        return {}

    def telemetry(self) -> dict[str, Any]:
        """Clocks, power and throttling right now, as far as the vendor's library tells."""
        return {}
