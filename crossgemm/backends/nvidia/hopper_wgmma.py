"""Configs of Hopper's CUDA kernel: the tiles that the cost model likes best."""

import math
from collections import Counter
from dataclasses import replace
from functools import cache, lru_cache
from typing import Any, NamedTuple

import numpy as np

from crossgemm.backends.configs.tiling import ceil_div, covering_block
from crossgemm.backends.nvidia import hopper_cost
from crossgemm.backends.nvidia.hopper_cost import HOPELESS
from crossgemm.backends.nvidia.hopper_fast_sums import SHORT_SUM, longest_fast_sum, with_promotion
from crossgemm.backends.nvidia.hopper_tiles import Kind, Tile, tiles_for
from crossgemm.errors import Unsupported
from crossgemm.specs import MX_BLOCK, SCALE_BLOCK, Device, KernelConfig, Problem, Schedule

KERNEL = "sm90_wgmma"
CANDIDATES = 6
MOST_ALIKE = 2  # candidates that differ only in sizes, whose errors in the model go together
LARGEST_SIZE = 2**29  # the kernel counts a row's bytes, and a tile's overhang, in 32 bits
# By the most tokens of a range, how many default kernels a dense layer may have, and how many
# experts may: 40 in all. Experts need more at first, where each row wakes another of them.
SHORTLISTS = {
    8: (1, 4),
    16: (1, 2),
    32: (1, 2),
    64: (2, 2),
    128: (4, 2),
    256: (6, 2),
    512: (8, 4),
    1024: (8, 6),
    8192: (9, 16),
}
LATER_SHORTLIST = (4, 4)  # for each further power of two
SAMPLES_AN_OCTAVE = 20
PASSES = 3  # over a shortlist's places; a later one revises the early, greedy choices
SMALL_TILE = 8192  # sums; a smaller tile is only for filling the chip
PAIRED_SPLIT_TOKENS = 64  # with more, split-K with two blocks on an SM never won by over 1%
RESTARTING = 1.05  # what it costs a kernel that is not persistent to run several waves
FREE_PROMOTION_TOKENS = 128  # up to which promoting FP8 sums measured within 2% of not doing so
DEEP_STAGES = 4  # of 256 bytes and more, for few FP8 tokens: more measured slower


class Pick(NamedTuple):
    predicted_ns: float
    kind: Kind
    tile: Tile
    is_persistent: bool

    @property
    def config(self) -> KernelConfig:
        kind, tile = self.kind, self.tile
        unsplit: Schedule = "persistent" if self.is_persistent else "tiled"
        return KernelConfig(
            *(tile.m, tile.n, tile.k),
            num_warps=4 * tile.consumers,
            num_stages=tile.stages,
            addressing="host_descriptors",
            schedule="split_k" if tile.split_k > 1 else unsplit,
            split_k=tile.split_k,
            weight_as_a=bool(tile.swaps),
            promote_every=(MX_BLOCK if kind.has_exponents else SCALE_BLOCK) * kind.promotes,
            dependent_launch=True,
            kernel=KERNEL,
            cluster_m=tile.cluster_m,
            cluster_n=tile.cluster_n,
            blocks_per_sm=tile.blocks_per_sm,
            mma_parts=tile.mma_parts,
        )


def propose(problem: Problem, device: Device) -> list[KernelConfig]:
    """The default first. Raises Unsupported where the portable kernel must run."""
    _require_form(problem)
    return with_promotion(_configs, problem, device)


def _configs(problem: Problem, device: Device) -> list[KernelConfig]:
    best = (pick.config for pick in _best(problem, device, CANDIDATES))
    return list(dict.fromkeys([default_config(problem, device), *best]))


@cache
def has_nvrtc() -> bool:
    try:
        from cuda.bindings import nvrtc

        nvrtc.nvrtcVersion()
    except (ImportError, RuntimeError):
        return False
    return True


def _require_form(problem: Problem) -> None:
    refusals = {
        "needs NVRTC and cuda-bindings, which CUDA builds of torch bring": not has_nvrtc(),
        "loads by TMA, from aligned K-contiguous operands": (
            not problem.aligned or problem.layout != "kk"
        ),
        "stores one matrix, whose rows lie on 16 bytes": (
            problem.batch > 1 or not problem.out_aligned
        ),
        "needs gate and up in runs of at least 8, and of just 8 if they are packed": (
            problem.interleave == 1 or (problem.is_packed and problem.interleave > 8)
        ),
        "reads no swizzled scales": problem.swizzled,
        "would let such small scales underflow": problem.tiny_scales,
        "takes dimensions under 2^29": max(problem.m, problem.n, problem.k) >= LARGEST_SIZE,
    }
    for reason, applies in refusals.items():
        if applies:
            raise Unsupported(f"the native kernel {reason}")


def default_config(problem: Problem, device: Device) -> KernelConfig:
    """The best of a few for its range of tokens, so that a server compiles few as M varies."""
    picks = _shortlist(replace(problem, m=_range_end(problem.m)), device)
    return picks[int(np.argmin(_times_ns(problem, picks, device)))].config


def _range_end(m: int) -> int:
    return next((end for end in SHORTLISTS if m <= end), covering_block(m, 1, LARGEST_SIZE))


@lru_cache(maxsize=4096)
def _shortlist(problem: Problem, device: Device) -> list[Pick]:
    """The picks that together lose least over the range that ends at M."""
    samples = [replace(problem, m=m) for m in _sampled_counts(problem)]
    picks = (pick for one in samples for pick in _best(one, device, CANDIDATES))
    pool = list(dict.fromkeys(pick._replace(predicted_ns=0.0) for pick in picks))
    times_ns = np.array([_times_ns(one, pool, device) for one in samples]).T
    losses = np.log(times_ns / times_ns.min(0)) ** 2
    for_dense, for_experts = SHORTLISTS.get(problem.m, LATER_SHORTLIST)
    places = for_experts if problem.experts else for_dense
    chosen: list[int] = []
    for _ in range(PASSES * places):
        others = chosen[1:] if len(chosen) == places else chosen
        least = losses[others].min(0, initial=np.inf)
        chosen = [*others, int(np.minimum(losses, least).sum(1).argmin())]
    return [pool[row] for row in dict.fromkeys(chosen)]


def _sampled_counts(problem: Problem) -> list[int]:
    """Of tokens, in the range that ends at M."""
    end = problem.m
    start = max(one for one in (0, *SHORTLISTS) if one < end) if end in SHORTLISTS else end // 2
    spread = np.geomspace(start + 1, end, SAMPLES_AN_OCTAVE * int(math.log2(end / max(start, 1))))
    grain = 1 if problem.experts else 8  # a dense tile's tokens come in eights
    # With the fewest tokens, one pick has short enough fast sums for all.
    return sorted({start + 1, *(min(end, grain * math.ceil(m / grain)) for m in spread)})


def _times_ns(problem: Problem, picks: list[Pick], device: Device) -> Any:
    """Of picks that were made for other token counts."""
    times_ns = np.empty(len(picks))
    for kind in {pick.kind for pick in picks}:
        rows = [row for row, pick in enumerate(picks) if pick.kind == kind]
        tiles = Tile(*np.array([picks[row].tile for row in rows]).T)
        restarts = _would_loop(problem, kind, tiles, device)
        restarts &= [not picks[row].is_persistent for row in rows]
        times_ns[rows] = _predict(problem, kind, tiles, device) * np.where(restarts, RESTARTING, 1)
    return times_ns


def _would_loop(problem: Problem, kind: Kind, tiles: Tile, device: Device) -> Any:
    is_whole = tiles.split_k * tiles.local_splits == 1
    if problem.experts:
        return is_whole
    has_more = hopper_cost.cluster_tiles(problem, tiles) > hopper_cost.at_once(kind, tiles, device)
    return is_whole & has_more


def _best(problem: Problem, device: Device, count: int) -> list[Pick]:
    picks = []
    may_drift = problem.fast_accum and (problem.m > FREE_PROMOTION_TOKENS or problem.k <= SHORT_SUM)
    for promotes in (False, True) if may_drift else (problem.is_fp8,):
        kind = Kind.of(problem, promotes)
        tiles = plausible(problem, tiles_for(kind), device)
        looping = _would_loop(problem, kind, tiles, device)
        tiles = tiles._replace(stages=np.where(looping, tiles.stages, tiles.lone_stages))
        times_ns = _predict(problem, kind, tiles, device)
        hopeful = np.flatnonzero(times_ns <= HOPELESS * times_ns.min(initial=np.inf))
        rows = hopeful[np.argsort(times_ns[hopeful], kind="stable")[: 8 * count]]
        fields = zip(*(field[rows].tolist() for field in tiles), strict=True)
        for row, tile in zip(rows, map(Tile._make, fields), strict=True):
            loops = bool(looping[row])
            if promotes and not loops and problem.m <= 128 and tile.k >= 256:
                tile = tile._replace(stages=min(tile.stages, DEEP_STAGES))
            picks.append(Pick(float(times_ns[row]), kind, tile, loops))
    picks.sort(key=lambda pick: pick.predicted_ns)
    seen: Counter[Any] = Counter()
    varied = []
    for pick in picks:
        tile = pick.tile
        form = tile.swaps, tile.consumers, tile.split_k, tile.cluster_m * tile.cluster_n
        seen[form] += 1
        if seen[form] <= MOST_ALIKE and pick.predicted_ns <= HOPELESS * picks[0].predicted_ns:
            varied.append(pick)
    return varied[:count]


def plausible(problem: Problem, tiles: Tile, device: Device) -> Tile:
    """Without those that could not run, or that plainly waste the chip."""
    rows = (
        problem.m if not problem.experts else min(problem.m, 2 * problem.m // problem.experts + 8)
    )
    covered = np.where(tiles.swaps, tiles.m - 16, tiles.m // 2 - 32)
    fits = (covered < rows) & ((tiles.cluster_m - 1) * tiles.m < rows)
    fits &= (tiles.cluster_n - 1) * tiles.n < problem.n
    fits &= (tiles.split_k - 1) * tiles.k < problem.k
    fits &= (tiles.split_k == 1) | (tiles.blocks_per_sm == 1) | (problem.m <= PAIRED_SPLIT_TOKENS)
    least_tiles = problem.m * problem.n // (tiles.m * tiles.n)
    fits &= (tiles.split_k * tiles.local_splits == 1) | (
        least_tiles * tiles.split_k <= 2 * device.cores
    )
    fits &= (tiles.m * tiles.n >= SMALL_TILE) | (least_tiles <= 4 * device.cores) | (rows <= 256)
    return tiles.where(fits)


def _predict(problem: Problem, kind: Kind, tile: Tile, device: Device) -> Any:
    rates = hopper_cost.fitted_rates(hopper_cost.mainloop_of(kind))
    times_ns = hopper_cost.predict_ns(problem, kind, tile, device, rates)
    if not problem.fast_accum or kind.promotes:
        return times_ns
    squares = ceil_div(problem.m, 128) * ceil_div(problem.n, 128)
    longest = longest_fast_sum(problem, squares, device)
    return np.where(problem.k > longest * tile.split_k, np.inf, times_ns)
