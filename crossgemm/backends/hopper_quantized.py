"""Configs for sm_90 where scales vary along K or weights are packed, and its native kernels'."""

from dataclasses import replace

from crossgemm.backends.tiling import by_waves, covering_block, split_to_fill
from crossgemm.errors import Unsupported
from crossgemm.specs import Device, KernelConfig, Problem


def propose(problem: Problem, device: Device) -> list[KernelConfig]:
    """The likeliest winner first."""
    rows = covering_block(problem.m, 16, 128)
    config = KernelConfig(rows, 64, 128, 4, 4, "host_descriptors", weight_as_a=True)
    return [split_to_fill(problem, config, 2 * device.cores), config]


def propose_native(problem: Problem, device: Device) -> list[KernelConfig]:
    if problem.is_packed:
        return [replace(one, native=True) for one in propose(problem, device)]
    if not problem.is_fp8 or problem.fast_accum or problem.scaling == "mx":
        raise Unsupported("the native FP8 kernel is for sums that are promoted each 128 of K")
    if problem.batch > 1 or not problem.out_aligned:
        raise Unsupported("the native FP8 kernel stores one matrix, whose rows lie on 16 bytes")
    tiles = ((256, 128, 4), (128, 256, 4), (128, 128, 6), (128, 64, 8))
    configs = [
        KernelConfig(m, n, 128, 4, stages, "host_descriptors", "persistent", native=True)
        for m, n, stages in tiles
    ]
    return by_waves(problem, configs, device.cores)
