"""The launcher of the portable GEMM."""

import math
from dataclasses import replace
from typing import Any, NamedTuple, get_args

import torch
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor

from crossgemm.errors import Unsupported
from crossgemm.kernels.access import extent_of, strided
from crossgemm.kernels.block_scaled import multiply_blocks, multiply_microscaled
from crossgemm.kernels.dependent_launch import prefetch_for
from crossgemm.kernels.dequant import deferred_bits, multiply_packed
from crossgemm.kernels.gemm import gemm_kernel, multiply_plain
from crossgemm.kernels.launch import Tensors, View
from crossgemm.kernels.params import Epilogue, Mainloop, Schedule, epilogue_for, tile_order_for
from crossgemm.kernels.split_k import Workspace
from crossgemm.kernels.triton_launch import TritonLauncher, constant
from crossgemm.specs import SWIZZLE_GROUPS, SWIZZLE_LINES, EpilogueStep, KernelConfig, Problem

# The K step of each format.
MULTIPLY = {
    **dict.fromkeys(("matmul-fp16", "matmul-bf16", "int8"), multiply_plain),
    **dict.fromkeys(("int8-scaled", "fp8-tensor", "fp8-row"), multiply_plain),
    **dict.fromkeys(("w8a16", "wfp8a16", "w4a16", "wmxfp4a16", "wnvfp4a16"), multiply_packed),
    "fp8-block": multiply_blocks,
    **dict.fromkeys(("mxfp8", "mxfp4", "nvfp4"), multiply_microscaled),
}


class _Side(NamedTuple):
    """The activations or the weights, either of which may be the MMA's A."""

    block: int
    mode: str
    along_k: bool  # K is the contiguous dimension
    batched: bool
    lines_per_scale: int
    scales: View | None
    cache: str = ""


class GemmLauncher(TritonLauncher):
    epilogues = frozenset(get_args(EpilogueStep))

    def __init__(self, views: Tensors, problem: Problem, config: KernelConfig, cores: int) -> None:
        super().__init__(views, problem, config, cores)
        _check(problem, config)
        a, b, c, scale_a, scale_b, zeros, *_ = views
        mainloop, epilogue = _mainloop(views, problem, config), _epilogue(views, problem, config)
        schedule = _schedule(config)
        if problem.swizzled:
            scale_a, scale_b = _padded(scale_a, problem.m), _padded(scale_b, problem.n)
        elif problem.group_size:  # the main loop reads them all as [lines, groups]
            scale_b, zeros = (one and one.mT for one in (scale_b, zeros))
        if config.weight_as_a:  # the same loop on Cᵀ = Bᵀ Aᵀ
            a, b = b.mT, a.mT
            scale_a, scale_b = (scale_b, scale_a) if problem.group_size else (scale_a, scale_b)

        tiles_m, tiles_n = problem.most_bands(config.block_m), -(-problem.n // config.block_n)
        tiles = problem.batch * tiles_m * tiles_n
        integer = problem.a_dtype == "int8"
        k_steps = -(-problem.k // mainloop.block_k)
        programs = min(tiles, cores) if schedule.persistent else tiles * schedule.split_k
        streamed, slots = None, programs * (schedule.split_k > 1)
        if config.schedule == "stream_k":
            abreast = min(config.group, tiles_m if config.tile_order == "row" else tiles_n)
            programs, streamed, slots = _stream_k(tiles, k_steps, abreast, cores)
        workspace = None
        if slots:
            size = slots * config.block_m * config.block_n
            partials = self.scratch(size, torch.int32 if integer else torch.float32)
            workspace = Workspace(partials, self.counters(min(tiles, slots)))

        arguments = (
            _source(a, mainloop.block_m, mainloop.a_step, mainloop.a_mode, mainloop.a_column_major),
            *(
                _source(b, mainloop.b_step, width, mainloop.b_mode, mainloop.b_column_major)
                if width
                else None
                for width in (mainloop.block_n, mainloop.second_n)
            ),
            _source(c, config.block_m, epilogue.slice_n, epilogue.mode, False),
            _scale_source(scale_a, mainloop.block_m, mainloop.a_swizzled_mode, mainloop),
            _scale_source(scale_b, mainloop.block_n, mainloop.b_swizzled_mode, mainloop),
            _scale_source(zeros, mainloop.block_m, "", mainloop),
            *(views.tensor_scale_a, views.tensor_scale_b),
            *map(extent_of, (a, b, c)),
            *(extent_of(one) if problem.group_size and one else None for one in (scale_a, scale_b)),
            *(strided(views.out_scales), views.offsets, views.index, workspace),
            prefetch_for(views.b, problem, config),
            *(problem.experts or problem.batch, tiles_m, tiles_n, k_steps, streamed),
        )
        options = {
            "MULTIPLY": MULTIPLY[problem.format.name],
            "MAINLOOP": constant(mainloop),
            "ORDER": constant(tile_order_for(problem, config, epilogue.batched)),
            "EPILOGUE": constant(epilogue),
            "SCHEDULE": constant(schedule),
            "ACC_TYPE": tl.int32 if integer else tl.float32,
            "num_stages": config.num_stages,
        }
        self.declare(gemm_kernel, programs, arguments, options, config)


def _stream_k(tiles: int, k_steps: int, abreast: int, cores: int) -> tuple[int, int, int]:
    """The programs, the tiles that they stream, and the slots for partial sums."""
    gangs = max(1, min(cores // abreast, -(-tiles // abreast) * k_steps))
    programs = gangs * abreast
    streamed = tiles % programs
    # A few tiles would be cut into many pieces, and one program would have to add them all.
    if tiles > programs and (0 < 2 * streamed < programs or k_steps == 1):
        streamed += programs
    units = -(-streamed // abreast)
    if (gangs + 1) * units * k_steps >= 2**31:
        raise ValueError("K is too long for stream-K, which counts steps in 32 bits")
    return programs, streamed, abreast * (gangs + units)


def _check(problem: Problem, config: KernelConfig) -> None:
    if problem.format.name not in MULTIPLY:
        raise Unsupported(f"the portable kernel has no K step for {problem.format.name}")
    if problem.is_packed and not config.weight_as_a:
        raise ValueError("packed weights need a config with weight_as_a")
    if problem.is_packed and problem.format.has_tensor_scale and config.block_k < 64:
        raise ValueError("a K step must hold a whole word of NVFP4 scales, which is 64 codes")
    if "descriptors" in config.addressing and not problem.aligned:
        raise ValueError("tensor descriptors need operands whose base and strides lie on 16 bytes")
    if config.schedule == "stream_k" and problem.experts:
        raise ValueError("stream-K must know the tiles before the launch, and experts' are not")
    if config.second_n and (
        config.weight_as_a or config.wait_each_step or config.addressing == "device_descriptors"
    ):
        raise ValueError(f"there can be no second accumulator in {config.label}")


def _schedule(config: KernelConfig) -> Schedule:
    return Schedule(
        persistent=config.is_persistent,
        flatten=config.flatten,
        warp_specialize=config.warp_specialize,
        split_k=config.split_k if config.schedule == "split_k" else 1,
        drains_stores=config.drains_stores,
        chiplets=config.chiplets,
        dependent_launch=config.dependent_launch,
        prefetch_bytes=config.prefetch_bytes,
        threads=32 * config.num_warps,
    )


def _pointer_mode(problem: Problem) -> str:
    return "wide_pointers" if problem.wide_offsets else "pointers"


def _mode(problem: Problem, config: KernelConfig, needs_pointers: bool = False) -> str:
    by_pointers = needs_pointers or config.addressing == "pointers"
    return _pointer_mode(problem) if by_pointers else config.addressing


def _swizzled_mode(problem: Problem, config: KernelConfig, side: _Side) -> str:
    if not (problem.swizzled and side.scales):
        return ""
    tile_k = SWIZZLE_GROUPS * problem.group_size
    whole_tiles = side.block % SWIZZLE_LINES == config.block_k % tile_k == config.second_n == 0
    by_descriptor = config.scales_by_descriptor and whole_tiles and not side.scales.misalignment
    return "host_descriptors" if by_descriptor else _pointer_mode(problem)


def _mainloop(views: Tensors, problem: Problem, config: KernelConfig) -> Mainloop:
    mode = _mode(problem, config)
    token_mode = _mode(problem, config, problem.gathered or config.tokens_by_pointers)
    shared_by = problem.format.rows_per_scale
    a_by_k, b_by_k = (contiguous == "k" for contiguous in problem.layout)
    cache = ".cg" if config.streams_weights else ""
    tokens = _Side(config.block_m, token_mode, a_by_k, views.a.ndim == 3, 1, views.scale_a)
    weights = _Side(
        config.block_n, mode, b_by_k, views.b.ndim == 3, shared_by, views.scale_b, cache
    )
    a, b = (weights, tokens) if config.weight_as_a else (tokens, weights)
    scales_by_descriptor = problem.format.is_group_major and mode == "host_descriptors"
    masks = "pointers" in token_mode or problem.group_size > 0
    pipelines_scales = problem.scaling == "block" or (config.scaled_mma and "descriptors" in mode)
    step = config.block_k // 2 if problem.is_fp4 else config.block_k
    group_size = problem.format.stored_group(problem.group_size)
    return Mainloop(
        block_m=a.block,
        block_n=b.block - config.second_n,
        second_n=config.second_n,
        block_k=config.block_k,
        a_step=config.block_k * problem.weight_bits // 32 if problem.is_packed else step,
        b_step=step,
        swap_ab=config.weight_as_a,
        a_mode=a.mode,
        b_mode=b.mode,
        a_cache=a.cache,
        b_cache=b.cache,
        a_column_major=not a.along_k,
        b_column_major=b.along_k,
        a_batched=a.batched,
        b_batched=b.batched,
        ragged_k=masks and problem.k % config.block_k != 0,
        promote_every=config.promote_every,
        waits=config.wait_each_step,
        unit_scales=config.unit_scales,
        group_size=group_size,
        groups=-(-config.block_k // (group_size or config.block_k)),
        a_rows_per_scale=a.lines_per_scale,
        b_columns_per_scale=b.lines_per_scale,
        scale_mode=mode if scales_by_descriptor else _pointer_mode(problem),
        a_swizzled_mode=_swizzled_mode(problem, config, a),
        b_swizzled_mode=_swizzled_mode(problem, config, b),
        scale_stages=config.num_stages if pipelines_scales else None,
        scaled_mma=config.scaled_mma,
        scale_type=problem.format.scale_type,
        packed_type=problem.b_dtype if problem.is_packed else "",
        deferred_bits=deferred_bits(problem),
    )


def _epilogue(views: Tensors, problem: Problem, config: KernelConfig) -> Epilogue:
    slice_n = (config.block_n - config.second_n) // config.store_slices
    # A descriptor cannot stop at an expert's last row.
    masked = not problem.out_aligned or config.weight_as_a or problem.experts > 0
    epilogue = epilogue_for(problem, config, slice_n)
    return epilogue._replace(
        mode=_mode(problem, config, masked),
        batched=views.out.ndim == 3,
        same_for_rows=problem.scaling == "row" and _is_broadcast(views.scale_a),
        same_for_columns=problem.scaling == "row" and _is_broadcast(views.scale_b),
    )


def _is_broadcast(view: View | None) -> bool:
    return view is not None and view.ptr_range() == view.itemsize and math.prod(view.shape) > 1


def _padded(flat: View, lines: int) -> View:
    """Swizzled scales with the shape of [lines, groups] in whole tiles."""
    lines += -lines % SWIZZLE_LINES
    groups = flat.shape[0] // lines
    return replace(flat, shape=(lines, groups), strides=(groups, 1))


def _scale_source(scales: View | None, lines: int, swizzled_mode: str, mainloop: Mainloop) -> Any:
    if scales is None or swizzled_mode != "host_descriptors":
        return _source(scales, lines, mainloop.groups, mainloop.scale_mode, column_major=True)
    if mainloop.scaled_mma and mainloop.scale_type == "float8_e4m3fn":
        # A cast in the kernel would send them through registers.
        scales = replace(scales, dtype=torch.float8_e4m3fn)
    # A tile's 512 bytes go as two rows, since no side of a TMA box may pass 256.
    down, across = scales.shape[0] // SWIZZLE_LINES, scales.shape[1] // SWIZZLE_GROUPS
    strides = [down * across * 512, across * 512, 512, 256, 1]
    block = [1, lines // SWIZZLE_LINES, mainloop.groups // SWIZZLE_GROUPS, 2, 256]
    return TensorDescriptor(scales, [1, down, across, 2, 256], strides, block)


def _source(matrix: View | None, rows: int, columns: int, mode: str, column_major: bool) -> Any:
    if matrix is None or mode != "host_descriptors":
        return matrix
    if column_major:
        matrix, rows, columns = matrix.mT, columns, rows
    block = [1] * (matrix.ndim - 2) + [rows, columns]
    return TensorDescriptor(matrix, matrix.shape, matrix.strides, block)
