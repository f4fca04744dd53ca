"""Small pointer-addressed tiles, for a GPU that has no configs of its own."""

from crossgemm.backends.configs.tiling import covering_block, split_to_fill, vectorises
from crossgemm.specs import Device, KernelConfig, Problem


def propose(problem: Problem, device: Device) -> list[KernelConfig]:
    """They also serve operands that load one element at a time, each with its own address."""
    block_k = 128 // problem.operand_bytes if vectorises(problem) else 32
    rows = covering_block(problem.m, 16, 64)
    configs = []
    for block_n, warps in ((64, 4), (128, 8)):
        config = KernelConfig(rows, block_n, block_k, warps, num_stages=2)
        configs += [config, split_to_fill(problem, config, device.cores)]
    return configs
