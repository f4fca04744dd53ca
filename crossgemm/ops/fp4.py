"""FP4 codes, and how MXFP4 and NVFP4 round to them. docs/workloads.md defines the formats."""

import math

import torch
from torch.nn.functional import pad

from crossgemm.ops.scales import block_peaks, divided, rounded_up_to_e8m0, spread_scales
from crossgemm.specs import MX_BLOCK, NV_BLOCK

PAIRS = torch.float4_e2m1fn_x2
E4M3 = torch.float8_e4m3fn
E2M1_LARGEST = 6.0
SMALLEST_TENSOR_SCALE = 2.0**-120  # its reciprocal, over any block's scale, stays finite

Pair = tuple[torch.Tensor, torch.Tensor]


def e2m1_codes(values: torch.Tensor) -> torch.Tensor:
    """To nearest even on 0, 0.5, 1, 1.5, 2, 3, 4, 6, whose steps double at 2 and at 4."""
    size = values.abs().nan_to_num_(0.0)
    coarse = torch.where(size < 4, size.round() + 2, (size / 2).round() + 4).clamp_(max=7)
    codes = torch.where(size < 2, (size * 2).round(), coarse).to(torch.uint8)
    return codes | (values.signbit().to(torch.uint8) << 3)


def e2m1_values(codes: torch.Tensor) -> torch.Tensor:
    steps = (codes & 7).to(torch.bfloat16)
    sizes = torch.where(steps < 4, steps / 2, torch.where(steps < 7, steps - 2, 6.0))
    return torch.where(codes < 8, sizes, -sizes)


def in_pairs(codes: torch.Tensor) -> torch.Tensor:
    """Two codes a byte along the last size, the first in the low bits. An odd one out gets a 0."""
    codes = pad(codes, (0, codes.shape[-1] % 2))
    return (codes[..., 0::2] | codes[..., 1::2] << 4).contiguous()


def from_pairs(pairs: torch.Tensor) -> torch.Tensor:
    pairs = pairs.view(torch.uint8)
    return torch.stack([pairs & 15, pairs >> 4], -1).flatten(-2)


def mxfp4_codes(lines: torch.Tensor) -> Pair:
    """With their E8M0 scales."""
    scales = rounded_up_to_e8m0(block_peaks(lines, (1, MX_BLOCK)) / E2M1_LARGEST)
    return e2m1_codes(divided(lines, scales, (1, MX_BLOCK))), scales


def nvfp4_tensor_scale(lines: torch.Tensor) -> torch.Tensor:
    """One for each matrix, with which its largest block takes e4m3's largest scale."""
    order = math.inf if lines.numel() else 1  # an empty matrix has a sum but no maximum
    peaks = torch.linalg.vector_norm(lines, order, dim=(-2, -1))
    largest = torch.finfo(E4M3).max * E2M1_LARGEST
    return (peaks.float() / largest).clamp_(min=SMALLEST_TENSOR_SCALE)


def nvfp4_codes(lines: torch.Tensor, tensor_scale: torch.Tensor) -> Pair:
    """With their e4m3 scales. Each step rounds as in torchao, whose bits they then equal."""
    limits, block, outer = torch.finfo(E4M3), (1, NV_BLOCK), tensor_scale[..., None, None]
    wanted = block_peaks(lines, block) / E2M1_LARGEST / outer
    scales = wanted.clamp_(limits.smallest_normal, limits.max).to(E4M3)
    gains = 1 / outer / scales.float()
    return e2m1_codes(lines * spread_scales(gains, block, lines.shape)), scales


def scale_words(scales: torch.Tensor) -> torch.Tensor:
    """A packed weight's e4m3 scales as kernels/dequant.py reads them: four along K to an int32."""
    fields = (scales.half().view(torch.int16) >> 7).to(torch.uint8)
    return pad(fields, (0, -fields.shape[-1] % 4)).contiguous().view(torch.int32)


def scales_from_words(words: torch.Tensor, k: int) -> torch.Tensor:
    """In fp16."""
    shifts = torch.arange(0, 32, 8, dtype=torch.int32, device=words.device)
    fields = (words[..., None] >> shifts & 0xFF).flatten(-2)[..., : -(-k // NV_BLOCK)]
    return (fields << 7).to(torch.int16).view(torch.float16)
