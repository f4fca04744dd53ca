"""Triton's interpreter on the CPU: right answers, and no performance."""

import os
from dataclasses import replace
from typing import Self

import torch
import triton

from crossgemm.backends.base import Backend, Int4Library, Library, Multiply, scales_and_offsets
from crossgemm.backends.configs import fused
from crossgemm.backends.configs.tiling import covering_block
from crossgemm.backends.interpreter.repairs import repair_interpreter
from crossgemm.backends.interpreter.shortcuts import shorten_interpreter
from crossgemm.errors import Unsupported
from crossgemm.specs import Device, KernelConfig, Problem

CORES = 4  # few, so that a persistent loop goes round on small shapes


class InterpreterBackend(Backend):
    name = "interpreter"
    torch_device = "cpu"
    interpreted = True

    @classmethod
    def detect(cls, index: int | None = None) -> Self | None:
        if not triton.knobs.runtime.interpret:
            return None
        repair_interpreter()
        shorten_interpreter()
        memory_bytes = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
        return cls(Device(cls.name, "Triton interpreter", "cpu", CORES, 1 << 30, 0, memory_bytes))

    def propose(self, problem: Problem) -> list[KernelConfig]:
        # The interpreter's cost is per operation, so tiles are wide.
        if problem.activation != "none":
            tiled = KernelConfig(128, 256, 8, num_stages=1, kernel="mx_swiglu")
            return [tiled, replace(tiled, block_m=32, num_warps=32, schedule="persistent")]
        rows = covering_block(problem.m, 16, 128)
        tiled = KernelConfig(rows, 128, 128, weight_as_a=problem.is_packed)
        configs = [tiled, replace(tiled, schedule="split_k", split_k=2, weight_as_a=True)]
        if problem.aligned:
            configs.append(replace(tiled, addressing="host_descriptors", schedule="persistent"))
        return [fused.adapt(problem, one, self.device) for one in configs]

    def candidates(self, problem: Problem) -> list[KernelConfig]:
        return self.propose(problem)  # speed means nothing here, so none is ranked out

    def native_candidates(self, problem: Problem) -> list[KernelConfig]:
        raise Unsupported("the interpreter cannot run CUDA C++")

    def libraries(self, problem: Problem, by_torch: Multiply, *like: torch.Tensor) -> list[Library]:
        if problem.a_dtype == "int8" and any(map(_has_short_pitch, like[:2])):
            _require_int_mm_of_short_pitch()
        return [Library("torch on the CPU", by_torch)]

    def int4_library(self) -> Int4Library:
        def repack(codes: torch.Tensor, *groups: torch.Tensor) -> tuple[torch.Tensor, ...]:
            words = torch._convert_weight_to_int4pack_for_cpu(codes.int().contiguous(), 2)
            return words, scales_and_offsets(*groups)

        return Int4Library("torch on the CPU", repack, torch._weight_int4pack_mm_for_cpu)

    def free_bytes(self) -> int:
        return self.device.memory_bytes // 2

    def release_memory(self) -> int:
        return 0


def _has_short_pitch(matrix: torch.Tensor) -> bool:
    """Whether its one row or column is longer than the stride to a next, which is arbitrary."""
    (rows, columns), (down, across) = matrix.shape[-2:], matrix.stride()[-2:]
    return down < columns if across == 1 else down == 1 and across < rows


def _require_int_mm_of_short_pitch() -> None:
    """On a CPU with AVX512-VNNI, torch gives oneDNN that stride as the leading dimension.

    oneDNN rejects the call, and torch returns the output unwritten.
    """
    column = torch.ones(32, 1, dtype=torch.int8)
    if not torch._int_mm(column, column.T, out=torch.zeros(32, 32, dtype=torch.int32)).all():
        raise Unsupported(
            "torch._int_mm on this CPU leaves its output unwritten "
            "when a dimension of size 1 has a stride below the other's size"
        )
