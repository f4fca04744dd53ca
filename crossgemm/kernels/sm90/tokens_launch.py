"""The launcher of the Gluon kernel for many tokens."""

from dataclasses import replace
from typing import NamedTuple, get_args

from crossgemm.kernels.access import strided
from crossgemm.kernels.launch import Tensors
from crossgemm.kernels.params import epilogue_for
from crossgemm.kernels.sm90.gluon_launch import GluonLauncher, by_line, descriptor
from crossgemm.kernels.sm90.tokens_first import tokens_first_kernel
from crossgemm.kernels.sm90.tokens_steps import CONSUMERS, PART_M
from crossgemm.kernels.triton_launch import constant
from crossgemm.specs import EpilogueStep, KernelConfig, Problem

LINE_BYTES = 128  # of a K step, and the most of a stored slice: TMA's widest swizzle
STAGING_BYTES = 16384  # for each warpgroup's stores


class Share(NamedTuple):
    """One warpgroup's share of a tile, where tokens come first."""

    parts: int
    down: int  # rows from the first part to the second, or 0 if they lie side by side
    promotes: bool
    buffers: int  # that stores pass through


class TokensLauncher(GluonLauncher):
    epilogues = frozenset(get_args(EpilogueStep))

    def __init__(self, views: Tensors, problem: Problem, config: KernelConfig, cores: int) -> None:
        super().__init__(views, problem, config, cores)
        a, b, out = views[:3]
        first_n = config.block_n - config.second_n
        down = config.block_m // CONSUMERS.value - PART_M.value
        promotes = problem.is_fp8 and not problem.fast_accum
        if (
            down not in (0, 0 if config.second_n else PART_M.value)
            or config.block_k * problem.operand_bytes != LINE_BYTES
            # Promotion needs registers for a partial sum; Triton 3.6 has no wider int8 instruction.
            or (first_n > 128 and (promotes or problem.a_dtype == "int8"))
            or problem.is_packed
            or problem.experts_apart
            or not problem.aligned
        ):
            raise ValueError(f"the kernel cannot run {config.label}")
        stored_n = config.block_n // 2 if problem.interleave else config.block_n
        finish = epilogue_for(problem, config, LINE_BYTES // out.itemsize)
        staged_n = min(
            stored_n, STAGING_BYTES // config.store_slices // PART_M.value // out.itemsize
        )
        parts, buffers = 2 if down or config.second_n else 1, max(1, staged_n // finish.slice_n)
        # The experts lie back to back, and so make one matrix.
        lines = max(1, problem.experts) * problem.n
        weights = replace(b, shape=(lines, problem.k), strides=b.mT.strides[-2:])
        scales = by_line(views.scale_a, transposed=False), by_line(views.scale_b, transposed=True)
        arguments = (
            a if problem.gathered else descriptor(a, config.block_m, config.block_k),
            descriptor(weights, first_n, config.block_k),
            descriptor(weights, config.second_n, config.block_k) if config.second_n else None,
            descriptor(out, PART_M.value, finish.slice_n),
            (out, out.shape[1], out.strides[0]) if problem.experts else (),
            strided(views.out_scales) or (),
            scales,
            (views.offsets, problem.experts) if problem.experts else (),
            (views.index, *a.shape, a.strides[0] * a.itemsize // 16) if problem.gathered else (),
        )
        options = {
            "SHARE": constant(Share(parts, down, promotes, buffers)),
            "FINISH": constant(finish),
        }
        self.declare_gemm(tokens_first_kernel, arguments, options, views, problem, config, cores)
