"""Lets Triton's JIT compile for a chip that this process has not opened."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any
from unittest.mock import patch

import torch
import triton
from torch.overrides import TorchFunctionMode
from triton.backends.compiler import GPUTarget
from triton.compiler.errors import CompileTimeAssertionFailure
from triton.runtime.errors import OutOfResources, PTXASError

from crossgemm.backends.base import Backend

PASSED_OVER = (OutOfResources, CompileTimeAssertionFailure, PTXASError)  # by Triton's autotuner


class _AbsentDriver:
    def __init__(self, target: GPUTarget, device: str = "meta") -> None:
        self._target, self._device = target, device

    def get_current_target(self) -> GPUTarget:
        return self._target

    def get_current_device(self) -> str:
        return f"{self._target.backend}:{self._target.arch}"  # the JIT caches by this

    def get_current_stream(self, device: object = None) -> int:
        return 0

    def get_active_torch_device(self) -> torch.device:
        return torch.device(self._device)

    def get_benchmarker(self) -> None:
        return None


def compile_for(backend: Backend) -> None:
    """From now on this process compiles for the backend's chip, and can launch nothing."""
    if backend.compile_target is None:
        raise ValueError(f"Triton cannot compile for {backend.device.name} without the device")
    triton.runtime.driver.set_active(_AbsentDriver(GPUTarget(*backend.compile_target)))


@contextmanager
def compiling_launches(backend: Backend) -> Iterator[list[tuple[Any, str, bool]]]:
    """Runs code written for a GPU on meta tensors, and compiles what it would launch.

    The list receives each kernel, its options, and whether it is no autotuner's later config.
    """
    compile_for(backend)
    compiled: list[tuple[Any, str, bool]] = []
    launch = triton.JITFunction.run

    def compile_instead(function: Any, *arguments: Any, warmup: bool, **options: Any) -> Any:
        kernel = launch(function, *arguments, warmup=True, **options)
        given = dict(zip(function.arg_names, arguments, strict=False)) | options
        varying = {one.name for one in function.params if not one.is_constexpr} | {"grid"}
        label = " ".join(f"{name}={value}" for name, value in given.items() if name not in varying)
        compiled.append((kernel, label, True))
        return kernel

    def skip_timing(tuner: Any, *arguments: Any, **options: Any) -> Any:
        kernels, errors = [], []
        for config in autotuned_configs(tuner, arguments, options):
            try:
                kernels.append(run_config(tuner, config, arguments, options))
                compiled[-1] = (*compiled[-1][:2], len(kernels) == 1)
            except PASSED_OVER as error:
                errors.append(error)
        if not kernels:
            raise errors[0]
        return kernels[0]

    with (
        patch.object(triton.JITFunction, "run", compile_instead),
        patch.object(triton.runtime.Autotuner, "run", skip_timing),
        patch.multiple(torch.cuda, **_device_queries(backend)),
        patch.multiple(torch.version, **_toolkits(backend)),
        _MetaAsGpu(),
    ):
        yield compiled


def autotuned_configs(tuner: Any, arguments: Any, options: dict[str, Any]) -> list[Any]:
    """Those that a @triton.autotune would time for this call."""
    tuner.nargs = dict(zip(tuner.arg_names, arguments, strict=False))
    return list(tuner.prune_configs(options))


def run_config(tuner: Any, config: Any, arguments: Any, options: dict[str, Any]) -> Any:
    tuner.best_config, named = config, tuner.nargs | options | config.all_kwargs()
    if config.pre_hook:
        config.pre_hook(named)
    return tuner.fn.run(*arguments, **options, **config.all_kwargs())


@contextmanager
def answering_as(backend: Backend) -> Iterator[None]:
    """Under the interpreter, code that asks about its GPU is told of this chip, on the CPU."""
    if backend.compile_target is None:
        yield
        return
    driver = _AbsentDriver(GPUTarget(*backend.compile_target), "cpu")
    with (
        patch.object(triton.runtime.driver, "_active", driver),
        patch.multiple(torch.cuda, **_device_queries(backend)),
    ):
        yield


def _toolkits(backend: Backend) -> dict[str, Any]:
    """Launchers tell the vendors apart by which of these is set."""
    if backend.device.backend == "rocm":
        return {"cuda": None, "hip": torch.version.hip or "7.0.0"}
    return {"cuda": torch.version.cuda or "13.0", "hip": None}


def _device_queries(backend: Backend) -> dict[str, Any]:
    """What launchers commonly ask torch.cuda, answered for the absent chip."""
    device = backend.device
    digits = device.arch.removeprefix("sm_") if device.backend == "cuda" else device.arch[3:-1]
    major, minor = divmod(int(digits), 10)
    properties = SimpleNamespace(
        name=device.name,
        major=major,
        minor=minor,
        gcnArchName=device.arch,
        multi_processor_count=device.cores,
        total_memory=device.memory_bytes,
    )
    return {
        "current_device": lambda: 0,
        "get_device_properties": lambda device=None: properties,
        "get_device_capability": lambda device=None: (major, minor),
        "get_device_name": lambda device=None: properties.name,
    }


class _MetaAsGpu(TorchFunctionMode):
    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        options = dict(kwargs or {})
        if str(options.get("device")).startswith("cuda"):
            options["device"] = "meta"
        if function == torch.Tensor.is_cuda.__get__:  # type: ignore[attr-defined]
            return args[0].is_meta
        return function(*args, **options)
