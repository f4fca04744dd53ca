"""Runs the ops as on an H100, on CPU tensors, with recorders in place of Triton's C code.

It exits with an error unless a plan hands them just what Triton's JIT does.
"""

from contextlib import contextmanager
from types import SimpleNamespace
from unittest.mock import patch

import torch
import triton
from triton.backends.nvidia import driver as nvidia

import crossgemm
from crossgemm.backends.chips import find_chip
from crossgemm.backends.offline.absent import compile_for
from crossgemm.backends.registry import backend_for
from crossgemm.kernels.triton_launch import TritonLauncher
from crossgemm.ops import calling
from crossgemm.specs import KernelConfig

launches = []
now = SimpleNamespace(stream=7, capturing=False, device=0)


def record(*arguments):
    assert now.device == 0, "launched on the current device, and not the tensors'"
    launches.append(arguments)


def encode(*fields):
    return "tensor map", *fields


@contextmanager
def on_device(device):
    before, now.device = now.device, 0
    yield
    now.device = before


def pretend(launch=record):
    backend = backend_for(find_chip("sm_90"))
    compile_for(backend)
    active = triton.runtime.driver.active
    active.get_current_device = lambda: now.device
    active.get_current_stream = lambda device: now.stream
    active.launcher_cls = nvidia.CudaLauncher
    active.utils = SimpleNamespace(
        launch=launch,
        fill_tma_descriptor=encode,
        fill_tma_descriptor_tiled=encode,
        build_signature_metadata=tuple,
        get_device_properties=lambda device: {"max_shared_mem": backend.device.shared_bytes},
        load_binary=lambda name, *_: (name, name, 0, 0, 1024),
        unload_module=lambda module: None,
    )
    nvidia.compile_module_from_src = lambda **_: active.utils
    nvidia.library_dirs = list
    nvidia.PyKernelArg = dict
    type(backend).torch_device = "cpu"
    type(backend).runtime = SimpleNamespace(
        device=on_device,
        device_count=lambda: 2,
        current_stream=lambda device: SimpleNamespace(synchronize=lambda: None),
        synchronize=lambda: None,
    )
    backend.capture_id = lambda stream: 1 if now.capturing else None
    calling.live_backend = lambda device: backend
    return backend


def as_c_reads(value):
    if isinstance(value, torch.Tensor):
        return value.data_ptr()
    if isinstance(value, tuple | list):
        return [as_c_reads(one) for one in value]
    return None if type(value).__name__ in ("HookChain", "LazyDict") else value


def launched(op, arguments, buffers):
    """What C got. Each allocation of a size gets the same memory, so that addresses compare."""

    def allocate(shape, *_, dtype, **__):
        shape = (shape,) if isinstance(shape, int) else tuple(shape)
        return buffers.setdefault((shape, dtype), torch.empty(shape, dtype=dtype))

    with (
        patch.object(torch.Tensor, "new_empty", lambda _, *a, **k: allocate(*a, **k)),
        patch.object(torch, "empty_strided", allocate),
    ):
        op(*arguments)
    return as_c_reads(launches.pop())


def through_the_jit(launcher, tensors, addresses, stream):
    launcher._interpret(tensors)  # kernel[grid](...), with real tensors


def compare(op, draw, config, kernel):
    calling.remembered_config = lambda backend, problem: config
    buffers, first, second = {}, draw(), draw()
    for now.stream in (7, 8):
        calling._plans.clear()
        with patch.object(TritonLauncher, "launch", through_the_jit):
            expected = launched(op, second, buffers)
        calling._plans.clear()
        now.stream, stream = 7, now.stream
        assert launched(op, first, buffers) != expected
        now.stream = stream
        with patch.object(triton.JITFunction, "run", side_effect=AssertionError("no plan ran")):
            for now.device in (1, 0):
                assert launched(op, second, buffers) == expected
    assert expected[3:5] == [8, kernel]

    now.capturing = True  # a graph may replay on any stream, so it must not share counters
    assert (launched(op, second, buffers) != expected) == (config.schedule == "split_k")
    now.capturing = False

    hooks = triton.knobs.runtime.launch_enter_hook
    hooks.add(print)
    op(*second)
    hooks.remove(print)
    got = launches.pop()
    (about,) = (one.get() for one in got if type(one).__name__ == "LazyDict")
    assert any(one is hooks for one in got) and (about["name"], about["stream"]) == (kernel, 8)


def main():
    pretend()

    def plain():
        return torch.randn(128, 256).half(), torch.randn(64, 256).half().T

    def packed():
        a, b = plain()
        return a[:8], crossgemm.quantize_weight(b.T, "w4a16", zero_points=True)

    tma = (4, 2, "host_descriptors")
    compare(crossgemm.matmul, plain, KernelConfig(64, 16, 32, *tma), "gemm_kernel")
    split = KernelConfig(64, 16, 32, *tma, "split_k", split_k=2)
    compare(crossgemm.matmul, plain, split, "gemm_kernel")
    own = KernelConfig(64, 16, 32, 4, 2, "device_descriptors")
    with calling.forced(own):  # whose kernel needs scratch from an allocator that we must set
        crossgemm.matmul(*plain())
    assert any(torch.is_tensor(one) and one.dtype == torch.int8 for one in launches.pop())
    swapped = KernelConfig(16, 64, 128, *tma, weight_as_a=True)
    compare(crossgemm.dequant_matmul, packed, swapped, "gemm_kernel")


if __name__ == "__main__":
    main()
