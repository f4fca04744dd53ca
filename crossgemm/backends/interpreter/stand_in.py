"""The interpreter, running the configs and the FP8 flavour of a chip that is not there."""

from dataclasses import replace

from crossgemm.backends.base import Backend
from crossgemm.backends.interpreter.backend import InterpreterBackend
from crossgemm.specs import KernelConfig, Problem


class StandInBackend(InterpreterBackend):
    def __init__(self, interpreter: Backend, absent: Backend) -> None:
        name = f"{interpreter.device.name}, as {absent.device.name}"
        super().__init__(replace(interpreter.device, name=name, cores=absent.device.cores))
        self._absent = absent

    def propose(self, problem: Problem) -> list[KernelConfig]:
        # Dependent launch is inline assembly, and the interpreter runs kernels in turn anyway.
        configs = self._absent.candidates(problem)
        return [replace(one, dependent_launch=False, prefetch_bytes=0) for one in configs]

    @property
    def fp8_dtype(self) -> str:
        return self._absent.fp8_dtype
