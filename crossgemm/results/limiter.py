"""What probably holds one row back, reasoned from its time, its config and the ceilings."""

from typing import NamedTuple

from crossgemm.backends.chips import core_name
from crossgemm.results.result import Result
from crossgemm.results.roofline import Roofline
from crossgemm.specs import Device

_AT_THE_ROOF = 0.85
_FIXED_COST_US = 2.0  # about what a launch, a prologue and an epilogue take


class Tiling(NamedTuple):
    block_m: int
    block_n: int
    split_k: int
    blocks: int  # tiles, times the splits of K
    cores: int
    core_name: str  # "SM", "CU", ...
    tile_fill: float  # the share of the tiles' area that lies inside the result
    is_streamed: bool = False  # stream-K shares the last wave's steps among all the cores

    @property
    def waves(self) -> float:
        """With one block on an SM or CU at a time."""
        return self.blocks / self.cores

    @property
    def wave_fill(self) -> float:
        return 1.0 if self.is_streamed else self.waves / _ceil_div(self.blocks, self.cores)


def tiling(result: Result, device: Device) -> Tiling | None:
    """None unless the row's config names its tile. Experts are taken to share the rows evenly."""
    config = {key.lower(): value for key, value in (result.row.config or {}).items()}
    sizes = config.get("block_m"), config.get("block_n"), config.get("split_k", 1)
    block_m, block_n, split_k = (
        size if type(size) is int and size < 2**31 else 0 for size in sizes
    )
    case, cores = result.case, device.cores
    if min(block_m, block_n, split_k, case.m, case.n, case.k, case.batch, cores) < 1:
        return None
    groups = min(case.m, max(1, case.experts))
    rows, fuller = divmod(case.m, groups)
    bands = fuller * _ceil_div(rows + 1, block_m) + (groups - fuller) * _ceil_div(rows, block_m)
    tiles = bands * _ceil_div(case.n, block_n)
    fill = case.m * case.n / (tiles * block_m * block_n)
    blocks = case.batch * tiles * split_k
    is_streamed = config.get("schedule") == "stream_k"
    return Tiling(block_m, block_n, split_k, blocks, cores, core_name(device), fill, is_streamed)


def likely_limiter(time_us: float, roof: Roofline, tiles: Tiling | None) -> str:
    """A cause is named only if it can account for half of the time above the roofline."""
    if roof.least_us >= _AT_THE_ROOF * time_us:
        return f"{roof.bound}. It is at the roofline, so little is left to gain"
    halfway_us = (roof.least_us + time_us) / 2
    if tiles:
        is_padded = roof.math_us / (tiles.tile_fill * tiles.wave_fill) >= halfway_us
        if is_padded and tiles.tile_fill < tiles.wave_fill:
            return f"tile padding. {1 - tiles.tile_fill:.0%} of the arithmetic is thrown away"
        if is_padded and tiles.waves > 1 and not tiles.is_streamed:
            idle = 1 - tiles.wave_fill
            return f"wave quantization. The {tiles.core_name}s are idle {idle:.0%} of the time"
        is_sparse = tiles.waves < 1 and not tiles.is_streamed
        if is_sparse and (is_padded or roof.least_us / tiles.waves >= halfway_us):
            return (
                f"too few blocks. {tiles.blocks} cannot keep {tiles.cores} {tiles.core_name}s busy"
            )
    if roof.least_us + _FIXED_COST_US >= halfway_us:
        return "fixed costs. The call is so short that its launch, prologue and epilogue show"
    return f"the main loop, which does not saturate {roof.bound}"


def _ceil_div(size: int, block: int) -> int:
    return -(-size // block)
