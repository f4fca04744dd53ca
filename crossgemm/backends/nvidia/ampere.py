"""Pointer configs that any NVIDIA GPU from sm_80 on can run, whatever the strides."""

from crossgemm.backends.configs.tiling import covering_block, split_to_fill
from crossgemm.specs import Device, KernelConfig, Problem

# block_m, block_n, bytes of K, warps, stages
TILES = (
    (128, 256, 64, 8, 3),
    (128, 256, 128, 8, 3),
    (128, 128, 128, 8, 3),
    (128, 128, 64, 4, 4),
    (64, 128, 128, 4, 4),
    (64, 64, 128, 4, 4),
)
# Unaligned operands load one element at a time, each with its own address register.
UNALIGNED_TILES = ((64, 64, 32, 4, 2), (64, 128, 32, 8, 2))


def propose(problem: Problem, device: Device) -> list[KernelConfig]:
    vectorised = problem.aligned and problem.k % 16 == 0
    if not vectorised:
        tiles = [(m, n, k * problem.operand_bytes, *rest) for m, n, k, *rest in UNALIGNED_TILES]
    elif problem.m <= 32:
        rows = covering_block(problem.m, 16, 32)
        tiles = [(rows, 64, 256, 4, 4), (rows, 32, 512, 4, 3), (rows, 128, 128, 4, 4)]
    else:
        tiles = list(TILES)
    configs = []
    for block_m, block_n, k_bytes, warps, stages in tiles:
        crowded = block_m * block_n > 2048 * warps
        if crowded and problem.is_fp8:
            continue  # no registers for the second accumulator that promotion needs
        if crowded and problem.a_dtype == "int8" and device.arch.startswith("sm_8"):
            continue  # Triton 3.9 prefetches operands into registers there, and this tile spills
        block_k = k_bytes // problem.operand_bytes
        promote_every = min(block_k, 128) if problem.is_fp8 else 0
        config = KernelConfig(block_m, block_n, block_k, warps, stages, promote_every=promote_every)
        configs += [config, split_to_fill(problem, config, device.cores)]
    return configs
