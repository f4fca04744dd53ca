"""How long FP8 sums may stay in Hopper's matrix unit. The gate holds them to the library's."""

from collections.abc import Callable
from dataclasses import replace

from crossgemm.specs import Device, KernelConfig, Problem

SHORT_SUM = 1024  # FP8 products that may always stay unpromoted in the fast mode


def longest_fast_sum(problem: Problem, tiles: int, device: Device) -> int:
    """With few tiles the library splits K, which shortens its fast sums, and ours must keep up."""
    return max(SHORT_SUM, 64 * tiles) if 2 * tiles <= device.cores else problem.k


def with_promotion(
    configs_for: Callable[[Problem, Device], list[KernelConfig]], problem: Problem, device: Device
) -> list[KernelConfig]:
    """Where the library splits K varies by card, so the tuner always gets one that promotes."""
    configs = configs_for(problem, device)
    if problem.fast_accum and not any(config.promote_every for config in configs):
        return [*configs, configs_for(replace(problem, fast_accum=False), device)[0]]
    return configs
