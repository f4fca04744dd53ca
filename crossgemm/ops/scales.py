"""Block arithmetic that the quantizers share. A matrix may have a leading expert dimension."""

from collections.abc import Sequence

import torch
from torch.nn.functional import pad

E8M0 = torch.float8_e8m0fnu
Block = tuple[int, int]  # the rows and columns that share a scale


def block_count(shape: tuple[int, ...], block: Block) -> list[int]:
    *experts, rows, columns = shape
    return [*experts, -(-rows // block[0]), -(-columns // block[1])]


def group_count(shape: Sequence[int], group_size: int) -> list[int]:
    """The shape of the scales of [..., K] activations."""
    return [*shape[:-1], -(-shape[-1] // group_size)]


def in_blocks(matrix: torch.Tensor, block: Block) -> torch.Tensor:
    """[block rows, rows, block columns, columns], with zeros past the edges."""
    *experts, rows, columns = matrix.shape
    if rows % block[0] or columns % block[1]:
        matrix = pad(matrix, (0, -columns % block[1], 0, -rows % block[0]))
    down, across = block_count((rows, columns), block)
    return matrix.reshape(*experts, down, block[0], across, block[1])


def block_peaks(matrix: torch.Tensor, block: Block) -> torch.Tensor:
    return in_blocks(matrix, block).abs().amax(dim=(-3, -1)).float()


def spread_scales(scales: torch.Tensor, block: Block, shape: tuple[int, ...]) -> torch.Tensor:
    """Each element's scale."""
    *experts, down, across = scales.shape
    spread = scales[..., None, :, None].expand(*experts, down, block[0], across, block[1])
    whole_blocks = spread.reshape(*experts, down * block[0], across * block[1])
    return whole_blocks[..., : shape[-2], : shape[-1]]


def divided(matrix: torch.Tensor, scales: torch.Tensor, block: Block) -> torch.Tensor:
    """The values in units of their scales, as they are stored. A block of zeros stays zeros."""
    divisors = scale_values(scales)
    return matrix / spread_scales(divisors.where(divisors != 0, 1.0), block, matrix.shape)


def rounded_up_to_e8m0(scales: torch.Tensor) -> torch.Tensor:
    """The next power of two, so that no element is clipped. Infinity gives 2^127, and NaN, NaN."""
    return rounded_up_exponents(scales).to(torch.uint8).view(E8M0)


def rounded_up_exponents(scales: torch.Tensor) -> torch.Tensor:
    """The same as int32."""
    exponents = ((scales.view(torch.int32) + 0x7FFFFF) >> 23).clamp_(max=254)
    return exponents.where(scales > 2.0**-127, 0).where(~scales.isnan(), 255)


def scale_values(scales: torch.Tensor) -> torch.Tensor:
    """In fp32. E8M0 is decoded here because not every compiler that torch drives knows it."""
    if scales.dtype not in (E8M0, torch.uint8):
        return scales.float()
    exponents = scales.view(torch.uint8).int()
    powers = (exponents << 23).clamp(min=1 << 22).view(torch.float32)
    return powers.where(exponents != 255, torch.nan)


def swizzled_size(lines: int, groups: int) -> int:
    return (lines + -lines % 128) * (groups + -groups % 4)


def swizzled_scales(scales: torch.Tensor) -> torch.Tensor:
    """[lines, groups] in cuBLASLt's order: 128×4 tiles, each as 32 rows of 4 lines' 4 groups."""
    lines, groups = scales.shape
    padded = pad(scales.view(torch.uint8), (0, -groups % 4, 0, -lines % 128))
    tiles = padded.reshape(len(padded) // 128, 4, 32, padded.shape[1] // 4, 4)
    return tiles.permute(0, 3, 2, 1, 4).flatten().view(scales.dtype)


def unswizzled_scales(scales: torch.Tensor, lines: int, groups: int) -> torch.Tensor:
    """The inverse, as bytes, with the padding left on."""
    down, across = block_count((lines, groups), (128, 4))
    tiles = scales.view(torch.uint8).reshape(down, across, 32, 4, 4)
    return tiles.permute(0, 3, 2, 1, 4).reshape(down * 128, across * 4)
