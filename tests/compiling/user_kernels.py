"""A plugin of small kernels, written as a GPU's owner writes them."""

import os

import torch
import triton
import triton.language as tl

import crossgemm

DEVICE = triton.runtime.driver.active.get_active_torch_device()
BACKEND = triton.runtime.driver.active.get_current_target().backend
IS_HIP = torch.version.hip is not None
FP16 = ["matmul-fp16"]


@triton.jit
def one_tile(a_ptr, b_ptr, c_ptr, SIZE: tl.constexpr, AS: tl.constexpr):
    offsets = tl.arange(0, SIZE)[:, None] * SIZE + tl.arange(0, SIZE)[None, :]
    a, b = tl.load(a_ptr + offsets), tl.load(b_ptr + offsets)
    tl.store(c_ptr + offsets, a + b if AS is None else tl.dot(a.to(AS), b.to(AS)))


tuned_tile = triton.autotune([triton.Config({"SIZE": size}) for size in (32, 16)], [])(one_tile)


@crossgemm.provider("tuned", workloads=FP16)
def tuned(a, b):
    assert a.is_cuda and BACKEND == "hip" and IS_HIP and not torch.version.cuda
    out = torch.empty(len(a), b.shape[1], device="cuda")
    cores = torch.cuda.get_device_properties("cuda").multi_processor_count
    tuned_tile[lambda options: (cores // options["SIZE"],)](a, b, out, AS=tl.float16)
    return out


@crossgemm.provider("wrong flavour", workloads=FP16)
def wrong_flavour(a, b):
    a, b = (torch.empty_like(one, dtype=torch.float8_e4m3fn) for one in (a, b))
    one_tile[(1,)](a, b, torch.empty(32, 32, device=DEVICE), 32, tl.float8e4nv)


@crossgemm.provider("=sum", workloads=FP16)
def no_product(a, b):
    one_tile[(1,)](a, b, a, 16, None)


@crossgemm.provider("library", workloads=FP16)
def library(a, b):
    return a @ b


@crossgemm.provider("typo", workloads=FP16)
def typo(a, b):
    one_tile[(1,)](a, b, a, 17, None)


@crossgemm.provider("abort", workloads=FP16)
def abort(a, b):
    os.abort()
