"""The launcher of the Gluon kernel for packed weights, and for FP8 with few tokens."""

import math
from typing import Any, NamedTuple

from crossgemm.kernels.dequant import deferred_bits
from crossgemm.kernels.launch import Tensors
from crossgemm.kernels.sm90.gluon_launch import GluonLauncher, by_line, descriptor
from crossgemm.kernels.sm90.swap_ab import FEW_TOKENS, LOADER_REGISTERS, swap_ab_kernel
from crossgemm.kernels.sm90.swap_ab_steps import FEATURES
from crossgemm.kernels.triton_launch import constant
from crossgemm.specs import KernelConfig, Problem

REGISTERS_PER_LANE = 512  # shared by the warpgroups of a core


class Packing(NamedTuple):
    """What the kernel knows of the format at compile time."""

    packed_type: str  # empty for FP8 operands
    deferred_bits: int
    group_size: int
    groups: int  # how many groups along K one step touches
    splits: int  # warpgroups that take turns along K
    stage_bytes: int


class SwapAbLauncher(GluonLauncher):
    epilogues = frozenset(("tensor scale", "row scales"))

    def __init__(self, views: Tensors, problem: Problem, config: KernelConfig, cores: int) -> None:
        super().__init__(views, problem, config, cores)
        a, b, out, *_ = views
        consumers, bands = config.num_warps // 4, config.block_n // FEATURES.value
        splits = consumers // max(1, bands)
        may_take_turns = bands == 1 and config.schedule == "tiled" and consumers in (2, 4)
        has_slices = problem.is_fp8 and config.block_k > (problem.group_size or 128)
        if (
            not (bands == consumers <= 4 or (may_take_turns and config.num_stages % consumers == 0))
            or not (problem.is_packed or has_slices)
            or problem.experts
        ):
            raise ValueError(f"the kernel cannot run {config.label}")
        groups = -(-config.block_k // (problem.group_size or config.block_k))
        by_group = problem.format.is_group_major
        activations = descriptor(a, config.block_m, config.block_k)
        weights = [
            descriptor(
                b.mT, FEATURES.value, config.block_k * problem.weight_bits // (8 * b.itemsize)
            ),
            *(
                descriptor(one, groups, FEATURES.value) if by_group and one is not None else None
                for one in (views.scale_b, views.zeros)
            ),
        ]
        packing = Packing(
            problem.b_dtype if problem.is_packed else "",
            deferred_bits(problem),
            problem.group_size,
            groups,
            splits,
            _box_bytes(activations) + bands * sum(_box_bytes(one) for one in weights if one),
        )
        average, registers = _register_shares(problem, config, consumers)
        arguments = (
            activations,
            *weights,
            out
            if config.block_m <= FEW_TOKENS
            else descriptor(out, config.block_m, FEATURES.value),
            (*out.shape, *out.strides),
            () if by_group else by_line(views.scale_b, transposed=True),
            () if problem.is_packed else by_line(views.scale_a, transposed=False),
        )
        options = {"PACKING": constant(packing), "REGISTERS": registers, "maxnreg": average}
        self.declare_gemm(swap_ab_kernel, arguments, options, views, problem, config, cores)


def _register_shares(problem: Problem, config: KernelConfig, consumers: int) -> tuple[int, int]:
    """Registers a thread at launch, and in a consumer once the loader has given up its own.

    They are no more than the tile needs, so that small tiles can share a core.
    """
    for_sums = config.block_m // 2 + 40
    for_step = config.block_k // (problem.group_size or 128) * config.block_m // 2
    if problem.is_packed:
        for_step = config.block_k // 4
    elif problem.group_size:
        for_step += for_step // 2 + 16
    needed = consumers * (for_sums + for_step) + LOADER_REGISTERS.value
    average = math.ceil(max(for_sums, needed / (consumers + 1)) / 8) * 8
    average = min(average, REGISTERS_PER_LANE // (consumers + 1) // 8 * 8)
    return average, (average * (consumers + 1) - LOADER_REGISTERS.value) // consumers // 8 * 8


def _box_bytes(box: Any) -> int:
    return math.prod(box.block_shape) * box.base.itemsize
