"""The interpreter, running the configs and the FP8 flavour of a chip that is not there."""

from dataclasses import replace

from crossgemm.backends.base import Backend
from crossgemm.backends.interpreter.backend import InterpreterBackend
from crossgemm.backends.triton_features import interprets_dot_scaled
from crossgemm.specs import Format, KernelConfig, Problem


class StandInBackend(InterpreterBackend):
    def __init__(self, interpreter: Backend, absent: Backend) -> None:
        name = f"{interpreter.device.name}, as {absent.device.name}"
        super().__init__(replace(interpreter.device, name=name, cores=absent.device.cores))
        self.absent = absent

    def propose(self, problem: Problem) -> list[KernelConfig]:
        # Its dot_scaled reads every scale as E8M0.
        can_scale = interprets_dot_scaled() and problem.scaling == "mx"
        # Some options are inline assembly, and the interpreter runs programs in turn anyway.
        return [
            replace(
                one,
                dependent_launch=False,
                prefetch_bytes=0,
                drains_stores=False,
                unit_scales=one.unit_scales and interprets_dot_scaled(),
                scaled_mma=one.scaled_mma and can_scale,
            )
            for one in self.absent.candidates(problem)
        ]

    @property
    def prefers_swizzled_scales(self) -> bool:
        return self.absent.prefers_swizzled_scales

    def multiplies_fp4(self, format: Format) -> bool:
        return self.absent.multiplies_fp4(format)

    @property
    def takes_block_scales(self) -> bool:
        return self.absent.takes_block_scales

    @property
    def fp8_dtype(self) -> str:
        return self.absent.fp8_dtype
