"""Predicts how long a kernel takes on Hopper with each tile, so that few need to be tried.

A wave of tiles takes as long as its slowest resource: on an SM the matrix unit, the other
arithmetic, a warpgroup's chain of waits and the loads; on the chip the L2 cache, memory and power.
Resources that come close slow each other, so the maximum is a soft one.
"""

import json
import math
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from crossgemm.backends.nvidia.hopper_tiles import Kind, Tile, defers_stores
from crossgemm.specs import DTYPE_BYTES, Device, Problem

FITTED = Path(__file__).with_name("hopper_rates.json")  # by scripts/fit_tiles.py
HOPELESS = 1.2  # times the best prediction: a slower tile is not worth trying
# By size, the clusters that ran at once on an H100's 132 SMs, with one block on each and with two.
# A cluster needs SMs of one GPC, so some stay idle.
RESIDENT_CLUSTERS = np.array(
    [[132, 66, 39, 30, 22, 17, 15, 15], [264, 132, 79, 62, 47, 39, 32, 30]]
)
GPCS = 8
# Routing decides how many tiles experts have, and one more can add a wave. So their time is the
# mean for a lucky and an unlucky count, this many standard deviations from uniform routing's mean.
ROUTINGS = np.array([[-0.5], [1.0]])


class Rates(NamedTuple):
    """Nanoseconds for each unit that is named, or a share. The defaults are where a fit starts.

    A part is 64 rows by 128 bytes of K, and a column is one of a part's columns.
    """

    column: float = 1.15  # of the matrix unit
    part_floor: float = 37.0  # to feed it a part's rows
    column_floor: float = 0.57  # to feed it a column
    written_kib: float = 3.0  # loads take shared memory's bandwidth from that
    other_part: float = 20.0  # of other arithmetic: unpacking, and promoting
    other_column: float = 0.3
    other_scaled_column: float = 0.3  # more, where each column has its own scale
    other_run: float = 5.0  # more for each run of columns that has its own block scale
    other_minifloat: float = 10.0  # more to unpack a part of floats than one of integers
    chain_share: float = 0.5  # of a warpgroup's other arithmetic that its own products cannot hide
    chain_part: float = 20.0
    chain_step: float = 50.0
    issue_step: float = 30.0  # the portable kernel's warps also issue its loads, between barriers
    issue_second: float = 60.0  # more for a second accumulator's
    sm_kib: float = 10.0  # to load into an SM
    sm_row: float = 0.5  # more for each row of weights, however short
    overhang_kib: float = 10.0  # more for rows past the last token, which TMA fills in
    latency: float = 800.0  # of a load
    multicast_latency: float = 200.0
    busy_stages: float = 1.2  # that are being multiplied, and so not loaded
    shallow_share: float = 0.05  # by which steps are slower with one stage to spare
    l2_mib: float = 200.0
    multicast_share: float = 0.1  # of a load's cost that each further receiver adds
    merged_tokens: float = 0.2  # the same, where blocks of a GPC each ask for one box
    merged_weights: float = 0.2
    merged_next: float = 0.5  # of the weights' cost that is left where the next block has them too
    memory_mib: float = 340.0
    row_bytes: float = 8.0  # that memory could deliver while it finds a row's next piece
    stray_share: float = 0.2  # of the weights, read again by a band that fell behind
    power_column: float = 1.2  # these three hold a long call to the power limit
    power_part: float = 10.0
    power_mib: float = 30.0
    integer_power: float = 0.9
    between_tiles: float = 150.0
    between_ksums: float = 15.0  # for each 1024 sums of a tile
    stalled_ksums: float = 15.0  # more where the matrix unit waits until they are stored
    sector_ksums: float = 20.0  # more where a tile's rows end inside a sector of 32 bytes
    scaling_ksums: float = 30.0  # more for row scales, which the warpgroups share
    start: float = 2300.0
    start_kib: float = 5.0  # of the first stage
    start_stage: float = 5.0  # for each that is filled
    finish_ksums: float = 60.0
    split: float = 300.0
    split_ksums: float = 100.0
    local_split_ksums: float = 100.0
    partial_ksums: float = 50.0  # the portable kernel adds each piece's sums from memory
    stream: float = 2000.0  # stream-K refills its pipeline for each piece
    stream_ksums: float = 200.0
    stream_share: float = 0.05  # by which its steps are slower
    cluster: float = 100.0
    second_block: float = 100.0
    paired_step: float = 15.0  # more for each, where two blocks fit an SM
    paired_ksums: float = 20.0
    crowding: float = 0.2  # there, a cluster's blocks share SMs though others are free
    sm_sharpness: float = 4.0  # of the soft maxima
    chip_sharpness: float = 4.0


def mainloop_of(kind: Kind) -> str:
    """Each has rates of its own."""
    if kind.is_portable:
        return "portable promoting" if kind.promotes else "portable"
    if kind.has_exponents:
        return "exponents"
    if kind.is_packed:
        return "unpacking experts" if kind.routing_bytes else "unpacking"
    return "promoting" if kind.promotes else "plain"


@cache
def fitted_rates(mainloop: str) -> Rates:
    return Rates(**json.loads(FITTED.read_bytes())[mainloop])


def cluster_tiles(problem: Problem, tile: Tile) -> Any:
    """With experts, a row for each of ROUTINGS."""
    band, across = tile.m * tile.cluster_m, _up(problem.n, tile.n * tile.cluster_n)
    if not problem.experts:
        return problem.batch * _up(problem.m, band) * across
    mean = problem.m / problem.experts
    reach = 5 * math.sqrt(mean) + 5
    rows = np.arange(max(0, int(mean - reach)), min(problem.m, int(mean + reach)) + 1)
    odds = np.cumsum(np.log(mean / np.maximum(rows, 1)))  # Poisson's, as logarithms
    odds = np.exp(odds - odds.max())
    sizes, which = np.unique(band, return_inverse=True)
    bands = _up(rows, sizes[:, None])
    usual = np.average(bands, axis=1, weights=odds)
    variance = np.average((bands - usual[:, None]) ** 2, axis=1, weights=odds)
    likely = problem.experts * usual + ROUTINGS * np.sqrt(problem.experts * variance)
    return np.clip(likely, 1, problem.m)[:, which] * across


def at_once(kind: Kind, tile: Tile, device: Device) -> Any:
    if kind.is_portable:  # its splits are no cluster, and run wherever there is room
        return device.cores * tile.blocks_per_sm / tile.split_k
    of_132 = RESIDENT_CLUSTERS[tile.blocks_per_sm - 1, tile.cluster_size - 1]
    return np.maximum(of_132 * device.cores // 132, 1)


def predict_ns(problem: Problem, kind: Kind, tile: Tile, device: Device, rates: Rates) -> Any:
    times_ns = _time_ns(problem, kind, tile, cluster_tiles(problem, tile), device, rates)
    return times_ns.mean(0) if problem.experts else times_ns


def _time_ns(
    problem: Problem, kind: Kind, tile: Tile, tiles: Any, device: Device, rates: Rates
) -> Any:
    full = at_once(kind, tile, device)
    steps = _up(_up(problem.k, tile.k), tile.split_k)
    step = _step(problem, kind, tile, np.minimum(tiles, full), device, rates)
    ksums = tile.m * tile.n / 1024
    per_ksum = rates.between_ksums + rates.scaling_ksums * (kind.scaling == "row") / tile.consumers
    per_ksum += rates.sector_ksums * (tile.n * DTYPE_BYTES[problem.out_dtype] % 32 > 0)
    is_stalled = (tiles > full) & ~defers_stores(problem, kind, tile)
    per_ksum = per_ksum + rates.stalled_ksums * is_stalled
    is_paired = np.greater(tile.blocks_per_sm, 1) & (not kind.is_portable)
    pairing = is_paired * (rates.paired_step * steps + rates.paired_ksums * ksums)
    crowded = 1 + rates.crowding * is_paired * (tile.cluster_size > 1)
    memory = _memory_ns(problem, kind, tile, tiles, rates) / tiles

    def wave(clusters: Any) -> Any:
        sharing = _up(clusters * tile.blocks_per_sm, full)  # blocks on the busiest SM
        sharing = np.maximum(sharing, crowded)
        shared = (sharing * one for one in (step.matrix, step.other, step.loading))
        on_sm = steps * _soft_max(rates.sm_sharpness, *shared, step.chain, step.waiting)
        on_sm *= 1 + rates.shallow_share / (tile.stages - 2)
        on_sm = on_sm + rates.between_tiles + per_ksum * ksums + pairing
        all_steps = clusters * tile.cluster_size * steps
        on_chip = all_steps * step.cache, all_steps * step.power, clusters * memory
        return _soft_max(rates.chip_sharpness, on_sm, *on_chip)

    is_split = np.greater(tile.split_k * tile.local_splits, 1)
    ends = rates.start + rates.start_kib * step.kib + rates.finish_ksums * ksums
    ends += rates.start_stage * np.minimum(tile.stages, steps)
    ends += rates.split * is_split + rates.split_ksums * ksums * (1 - 1 / tile.split_k)
    ends += rates.local_split_ksums * ksums * (tile.local_splits - 1)
    ends += rates.cluster * (tile.cluster_size > 1) + rates.second_block * (tile.blocks_per_sm > 1)
    full_waves = _up(tiles, full) - 1
    is_persistent = ~is_split & (not kind.is_portable or tile.mma_parts == 1)
    starts = np.where(is_persistent, 1, full_waves + 1)
    waves = full_waves * wave(full) + wave(tiles - full_waves * full)
    if not kind.is_portable:
        return starts * ends + waves
    pieces = np.where(tile.streams, 1 + _up(full, tiles), tile.split_k * is_split)
    streamed = (1 + rates.stream_share) * tiles / full * wave(full)
    streamed += rates.stream + rates.stream_ksums * ksums
    ends += rates.partial_ksums * ksums * pieces
    return starts * ends + np.where(tile.streams, streamed, waves)


class _Step(NamedTuple):
    """One step of one block: its size, and the nanoseconds that it takes of each resource."""

    kib: Any
    matrix: Any
    other: Any
    loading: Any
    chain: Any
    waiting: Any
    cache: Any
    power: Any


def _step(
    problem: Problem, kind: Kind, tile: Tile, in_flight: Any, device: Device, rates: Rates
) -> _Step:
    parts = tile.rows / 64 * tile.k * kind.operand_bytes / 128 * tile.mma_parts
    columns = tile.m * tile.n / tile.rows / tile.mma_parts
    token_kib = np.minimum(tile.m, problem.m) * tile.k * kind.operand_bytes / 1024
    weight_kib = tile.n * tile.k * kind.weight_bits / 8 / 1024
    kib = token_kib + weight_kib

    feeding = parts * (rates.part_floor + rates.column_floor * columns) + rates.written_kib * kib
    matrix = np.maximum(parts * rates.column * columns, feeding)
    other = 0.0 * parts
    if kind.is_packed:
        other = parts * (rates.other_part + rates.other_minifloat * ("float" in problem.b_dtype))
    elif kind.has_exponents:
        other = parts * 4 * (rates.other_part + rates.other_column * columns)
    elif kind.promotes:
        by_column = rates.other_column + rates.other_scaled_column * tile.swaps * kind.has_blocks
        by_column += rates.other_run * (1 - tile.swaps) * kind.has_blocks / np.gcd(tile.n, 128)
        other = parts * (rates.other_part * kind.has_blocks + by_column * columns)
    chain = (matrix + rates.chain_share * other + rates.chain_part * parts) / tile.consumers
    if kind.is_portable:  # its warpgroups keep in step, so neither hides the other's waits
        issuing = rates.issue_step + rates.issue_second * (tile.mma_parts - 1)
        chain = np.maximum(chain, matrix + issuing)

    token_share, weight_share = _l2_shares(problem, tile, in_flight, rates)
    l2_mib = (token_kib * token_share + weight_kib * weight_share) / 1024
    loading = rates.sm_kib * kib + rates.sm_row * tile.n
    if problem.experts and not kind.gathered:  # other tiles step back inside the matrix
        loading += rates.overhang_kib * token_kib * np.minimum(tile.m / problem.m, 1) / 2
    latency = rates.latency + rates.multicast_latency * (tile.cluster_size > tile.split_k)
    heat = rates.power_column * (rates.integer_power if kind.is_integer else 1) * columns
    return _Step(
        *(kib, matrix, other),
        loading=loading,
        chain=chain + rates.chain_step,
        waiting=latency / (tile.stages - rates.busy_stages),
        cache=rates.l2_mib * l2_mib,
        power=parts * (heat + rates.power_part) / device.cores + rates.power_mib * l2_mib,
    )


def _l2_shares(problem: Problem, tile: Tile, in_flight: Any, rates: Rates) -> tuple[Any, Any]:
    """The part of its box of tokens, and of weights, that a block costs the L2 cache.

    Without multicast, the times fit a GPC that merges its blocks' requests for the same box.
    """
    band, breadth = tile.m * tile.cluster_m, tile.n * tile.cluster_n
    height = _up(problem.m, band * max(1, problem.experts))
    height = np.minimum(height, np.sqrt(in_flight * breadth / band))  # the clusters cover a square
    token_boxes = np.maximum(height, in_flight / _up(problem.n, breadth))
    neighbours = np.maximum(in_flight / GPCS, 1)

    def share(receivers: Any, boxes: Any, merged_share: float) -> Any:
        boxes = np.maximum(boxes, 1)
        distinct = boxes * (1 - (1 - 1 / boxes) ** neighbours) / neighbours
        multicast = (1 + rates.multicast_share * (receivers - 1)) / receivers
        return np.where(receivers > 1, multicast, distinct + merged_share * (1 - distinct))

    weights = share(tile.cluster_m, in_flight / height, rates.merged_weights)
    return (
        1 if problem.gathered else share(tile.cluster_n, token_boxes, rates.merged_tokens),
        weights * np.where(_shares_with_next(problem, tile), rates.merged_next, 1),
    )


def _shares_with_next(problem: Problem, tile: Tile) -> Any:
    """Consecutive blocks take the same weights, and the times fit two that load them as one."""
    return np.equal(tile.cluster_size, 1) & (problem.m > tile.m * max(1, problem.experts))


def _memory_ns(problem: Problem, kind: Kind, tile: Tile, tiles: Any, rates: Rates) -> Any:
    experts = problem.experts
    used = experts * (1 - (1 - 1 / experts) ** problem.m) if experts else problem.batch
    # Weights that several bands need come from memory once only if those keep in step.
    readers = tiles / (1 + _shares_with_next(problem, tile))
    first_readers = np.minimum(1, used * _up(problem.n, tile.n * tile.cluster_n) / readers)
    readings = used * (1 + rates.stray_share * (1 - first_readers))
    weights = readings * problem.n * problem.k * kind.weight_bits / 8
    results = problem.n * DTYPE_BYTES[problem.out_dtype] / (2 if problem.interleave else 1)
    moved = weights + problem.batch * problem.m * (problem.k * kind.operand_bytes + results)
    seeking = rates.row_bytes / (tile.k * kind.weight_bits / 8)
    return rates.memory_mib * moved / 2**20 * (1 + seeking)


def _up(total: Any, each: Any) -> Any:
    return -(-total // each)


def _soft_max(sharpness: float, *times: Any) -> Any:
    return sum(time**sharpness for time in times) ** (1 / sharpness)
