"""Lets Triton's JIT compile for a chip that this process has not opened."""

import triton
from triton.backends.compiler import GPUTarget


class _AbsentDriver:
    def __init__(self, target: GPUTarget) -> None:
        self._target = target

    def get_current_target(self) -> GPUTarget:
        return self._target

    def get_current_device(self) -> str:
        return f"{self._target.backend}:{self._target.arch}"  # the JIT caches by this

    def get_current_stream(self, device: object = None) -> int:
        return 0


def compile_for(target: tuple[str, int | str, int]) -> None:
    """From now on this process compiles for `target`, and can launch nothing."""
    triton.runtime.driver.set_active(_AbsentDriver(GPUTarget(*target)))
