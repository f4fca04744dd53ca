"""Launches cuda/gemm.cu."""

import ctypes
import math
from collections.abc import Sequence
from threading import Lock
from typing import Any

from cuda.bindings import driver
from triton import runtime

from crossgemm.kernels.launch import Launcher, Tensors, View
from crossgemm.kernels.sm90 import cuda_driver
from crossgemm.kernels.sm90.cuda_driver import TENSOR_MAP_BYTES, Boxes, checked
from crossgemm.kernels.sm90.nvrtc import Binary
from crossgemm.kernels.sm90.wgmma_source import cluster_size, compile_gemm, local_splits
from crossgemm.specs import KernelConfig, Problem

SPAN = 128  # bytes of a row that TMA swizzles together
BURST = 64  # bytes that memory delivers together
MOST_TOKENS_IN_STEP = 512  # their bands read each weight at nearly the same moment
MAPS = ("tokens", "weights", "out", "group_scales", "zero_points")
STRIDED = ("token_scales", "weight_scales", "out_scales")
STRIDES = ("line_stride", "group_stride", "expert_stride")
SIZES = ("m", "n", "k", "out_row_bytes", "source_rows", "experts")
TILING = ("tiles", "tiles_m", "tiles_n", "group")
HABITS = ("last_feature", "token_box_rows", "weights_read_once")


class Arguments(ctypes.Structure):
    """As in cuda/layout.cuh."""

    _fields_ = (
        *((name, ctypes.c_char * TENSOR_MAP_BYTES) for name in MAPS),
        *((name, ctypes.c_uint64) for name in ("token_rows", "out_rows", "offsets", "index")),
        *((f"{name}_{part}", ctypes.c_int64) for name in STRIDED for part in ("at", *STRIDES)),
        *((name, ctypes.c_int64) for name in ("token_pitch", "out_pitch")),
        *((name, ctypes.c_int32) for name in (*SIZES, *TILING, *HABITS)),
    )


class WgmmaLauncher(Launcher):
    epilogues = frozenset({"tensor scale", "row scales", "swiglu", "quantize"})

    def __init__(self, views: Tensors, problem: Problem, config: KernelConfig, cores: int) -> None:
        super().__init__(views, problem, config, cores)
        if not _can_run(problem, config):
            raise ValueError(f"the {config.kernel} kernel cannot run {config.label}")
        self.problem, self.config, self._cores = problem, config, cores
        self._has_wide_index = views.index is not None and views.index.itemsize == 8
        self.numbers = _numbers(views, problem, config, cores)
        self.boxes = _boxes(views, problem, config)
        pointers = {
            "token_rows": views.a if problem.gathered else None,
            "out_rows": views.out,
            "offsets": views.offsets,
            "index": views.index,
            "token_scales_at": views.scale_a,
            "weight_scales_at": views.tensor_scale_b or views.scale_b,
            "out_scales_at": views.out_scales,
        }
        self._pointers = [(name, view.slot) for name, view in pointers.items() if view]
        self._lock = Lock()  # the arguments are rewritten in place, and copied by the launch
        self._function: Any = None

    def compile(self) -> Binary:
        return compile_gemm(self.problem, self.config, self._has_wide_index)

    def launch(self, tensors: Sequence[Any], addresses: Sequence[int], stream: Any) -> None:
        with self._lock:
            if self._function is None:
                self._load(addresses)
            cuda_driver.enter_device(self._device_index)
            for tensor_map, slot in self._maps:
                if addresses[slot] != self._mapped[slot]:
                    checked(*driver.cuTensorMapReplaceAddress(tensor_map, addresses[slot]))
                    self._mapped[slot] = addresses[slot]
            for name, slot in self._pointers:
                setattr(self._arguments, name, addresses[slot])
            self._launch_config.hStream = stream
            checked(*driver.cuLaunchKernelEx(self._launch_config, self._function, self._list_at, 0))

    def _load(self, addresses: Sequence[int]) -> None:
        binary, config, size = self.compile(), self.config, cluster_size(self.config)
        self._device_index = runtime.driver.active.get_current_device()
        cuda_driver.enter_device(self._device_index)
        function = cuda_driver.load(binary, self._device_index)
        clusters = self.numbers["tiles"]
        if config.schedule == "persistent":
            at_once = self._cores * config.blocks_per_sm
            if size > 1:
                at_once = cuda_driver.resident_clusters(binary, function, size)
            clusters = min(clusters, at_once)
        self._launch_config = cuda_driver.launch_config(
            binary, clusters * size, config.dependent_launch
        )

        # The kernel's copy is padded to a multiple of 64 bytes, and tensor maps lie on 64.
        self._room = ctypes.create_string_buffer(ctypes.sizeof(Arguments) + 128)
        self._arguments = Arguments.from_buffer(self._room, -ctypes.addressof(self._room) % 64)
        for name, value in self.numbers.items():
            setattr(self._arguments, name, value)
        at = ctypes.addressof(self._arguments)
        self._maps = [
            (boxes.encode(at + MAPS.index(name) * TENSOR_MAP_BYTES, addresses[slot]), slot)
            for name, (slot, boxes) in self.boxes.items()
        ]
        self._mapped = list(addresses)
        self._list = (ctypes.c_void_p * 1)(at)
        self._list_at = ctypes.addressof(self._list)
        self._function = function


def _can_run(problem: Problem, config: KernelConfig) -> bool:
    """What the kernel takes for granted. It asserts for itself that a tile fits."""
    swaps, run = config.weight_as_a, problem.interleave
    rows, width = (config.block_n, config.block_m) if swaps else (config.block_m, config.block_n)
    step_bytes = config.block_k * problem.operand_bytes
    local = local_splits(config)
    if "quantize" in problem.epilogue:
        pairs_gates = not swaps and width == 2 * run == 256
    else:
        pairs_gates = not run or (run == 8 if swaps else run >= 8 and width % (2 * run) == 0)
    return (
        problem.aligned
        and problem.out_aligned
        and (problem.layout, problem.batch) == ("kk", 1)
        and config.num_warps % (4 * local) == rows * local % (16 * config.num_warps) == 0
        and (local == 1 or (problem.is_packed and config.block_k % (128 * local) == 0))
        and width % (8 * config.mma_parts) == 0
        and (config.mma_parts == 1 or config.promote_every > 0)
        and max(rows, width) <= 256
        and step_bytes in (SPAN, 2 * SPAN, 4 * SPAN, 8 * SPAN)
        and config.split_k <= -(-problem.k // config.block_k)
        and (config.split_k * local == 1 or config.schedule != "persistent")
        and pairs_gates
        and (swaps or not problem.is_packed)
        and not problem.tiny_scales
        and not problem.is_fp4
        and not problem.swizzled
        and (config.promote_every > 0 or not problem.is_fp8 or problem.fast_accum)
        and (config.cluster_n == 1 or not problem.gathered)
    )


def _numbers(views: Tensors, problem: Problem, config: KernelConfig, cores: int) -> dict[str, int]:
    band, breadth = config.block_m * config.cluster_m, config.block_n * config.cluster_n
    tiles_m, tiles_n = problem.most_bands(band), -(-problem.n // breadth)
    # The tiles in flight load least when they cover as many tokens as features.
    square = math.sqrt(cores / cluster_size(config) * breadth / band)
    # A tile can step back only by whole sectors, pairs of runs and runs that share a scale.
    grain = max(16, 4 * problem.interleave if problem.interleave == 8 else 2 * problem.interleave)
    if problem.scaling == "block":
        grain = max(grain, 64 if config.weight_as_a else math.gcd(config.block_n, 128))
    group = -(-tiles_m // max(1, round(tiles_m / square)))
    is_one_band = problem.m <= band * max(1, problem.experts / 2)
    keeps_in_step = not problem.experts and group == tiles_m and problem.m <= MOST_TOKENS_IN_STEP
    # If rows start inside a burst, two steps need it, and it must stay in the cache between them.
    steps_share_bursts = views.b.mT.strides[-2] * views.b.itemsize % BURST > 0
    numbers = {
        "m": problem.m,
        "n": problem.n,
        "k": problem.k,
        "out_row_bytes": views.out.shape[-1] * views.out.itemsize,
        "source_rows": views.a.shape[-2],
        "experts": problem.experts,
        "tiles": tiles_m * tiles_n,
        "tiles_m": tiles_m,
        "tiles_n": tiles_n,
        "group": group,
        "last_feature": max(0, -(-(problem.n - config.block_n) // grain) * grain),
        "token_box_rows": min(problem.m, config.block_m),
        "weights_read_once": (is_one_band or keeps_in_step) and not steps_share_bursts,
        "token_pitch": views.a.strides[-2] * views.a.itemsize,
        "out_pitch": views.out.strides[-2] * views.out.itemsize,
    }
    scale_b = views.tensor_scale_b or views.scale_b
    by_line = views.scale_a, scale_b and _matrix(scale_b).mT, views.out_scales
    for name, view in zip(STRIDED, by_line, strict=True):
        if view and problem.scaling != "tensor":
            strides = (*view.strides[-2:], view.strides[0] if view.ndim == 3 else 0)
            numbers |= {f"{name}_{part}": one for part, one in zip(STRIDES, strides, strict=True)}
    return numbers


def _matrix(view: View) -> View:
    return view if view.ndim >= 2 else View(view.slot, view.dtype, (1, 1), (0, 0))


def _boxes(views: Tensors, problem: Problem, config: KernelConfig) -> dict[str, tuple[int, Boxes]]:
    """Each tensor map that the kernel uses, with its tensor's slot."""
    weight_span = min(SPAN, config.block_k * problem.weight_bits // 8)
    found = {"weights": _cut(views.b.mT, config.block_n, weight_span)}
    if not problem.gathered:
        found["tokens"] = _cut(views.a, min(problem.m, config.block_m), SPAN)
    if config.schedule == "persistent" and config.block_m >= 64:
        found["out"] = _cut(views.out, 64, SPAN)
    if problem.format.is_group_major:
        groups = -(-config.block_k // problem.format.stored_group(problem.group_size))
        for name, view in (("group_scales", views.scale_b), ("zero_points", views.zeros)):
            if view:
                found[name] = _cut(view, groups, config.block_n, as_bytes=False)
    return found


def _cut(view: View, rows: int, columns: int, as_bytes: bool = True) -> tuple[int, Boxes]:
    """Boxes of bytes are swizzled, and those of elements are not."""
    experts, expert_stride = (view.shape[0], view.strides[0]) if view.ndim == 3 else (1, 0)
    pitch = view.strides[-2] * view.itemsize
    return view.slot, Boxes(
        sizes=(view.shape[-1] * (view.itemsize if as_bytes else 1), view.shape[-2], experts),
        stride_bytes=(pitch, expert_stride * view.itemsize or pitch),
        box=(columns, rows),
        swizzle_bytes=columns if as_bytes else 0,
        element_bytes=1 if as_bytes else view.itemsize,
    )
