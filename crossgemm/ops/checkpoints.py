"""Converts the tensors of GPTQ and AWQ checkpoints."""

from typing import Literal, get_args

import torch

from crossgemm.backends.configs.tiling import ceil_div
from crossgemm.ops.checks import HALF_TYPES, optional_integer, require_tensor
from crossgemm.ops.packed import FORMATS, PackedWeight, pack_weight
from crossgemm.wording import counted

IN_ORDER = (0, 1, 2, 3, 4, 5, 6, 7)
AWQ_NIBBLES = (0, 4, 1, 5, 2, 6, 3, 7)  # which nibble holds each of eight columns
GROUP_SIZES = FORMATS["w4a16"].group_sizes

GptqFormat = Literal["gptq", "gptq_v2", "gptq_masked"]


def from_gptq(
    qweight: torch.Tensor,
    qzeros: torch.Tensor,
    scales: torch.Tensor,
    g_idx: torch.Tensor | None = None,
    *,
    checkpoint_format: GptqFormat = "gptq",
    group_size: int | None = None,
) -> PackedWeight:
    """A 4-bit GPTQ layer as a w4a16 weight. For bf16 activations, pass scales.bfloat16().

    `checkpoint_format` is the quantization config's. "gptq" stores each zero point less one, taken
    from the whole word as GPTQModel does, so that a 0 borrows from its neighbour. "gptq_masked" is
    for a writer that takes it from each nibble alone.
    """
    if checkpoint_format not in get_args(GptqFormat):
        raise ValueError(
            f"cannot convert the {checkpoint_format!r} format, "
            'only "gptq", "gptq_v2" and "gptq_masked"'
        )
    group_size = optional_integer("group_size", group_size)
    zeros = _zeros("GPTQ", qzeros, scales, IN_ORDER, 0x11111111 * (checkpoint_format == "gptq"))
    if checkpoint_format == "gptq_masked" and qzeros.numel():
        zeros = (zeros + 1) & 15
    words = require_tensor("qweight", qweight, [torch.int32], dimensions=2, device=scales.device)
    if words.shape[1] != scales.shape[1]:
        raise ValueError(
            f"GPTQ's qweight must be [K/8, {scales.shape[1]}], not {list(words.shape)}; "
            "is this an AWQ or a Marlin layer?"
        )
    codes = _nibbles(words.mT, IN_ORDER)
    k = codes.shape[1]
    if g_idx is not None:
        require_tensor("g_idx", g_idx, [torch.int32, torch.int64], shape=[k])
        if (g_idx.diff() < 0).any():
            raise ValueError(
                "cannot convert activation order (desc_act): g_idx must run in contiguous groups"
            )
        group_size = k if group_size == -1 else group_size or int((g_idx == 0).sum())
        if not torch.equal(g_idx.long(), torch.arange(k, device=g_idx.device) // (group_size or 1)):
            raise ValueError(f"g_idx must number groups of {group_size} from 0")
    return _w4a16(codes, scales, zeros, group_size)


def from_awq(
    qweight: torch.Tensor,
    qzeros: torch.Tensor,
    scales: torch.Tensor,
    *,
    group_size: int | None = None,
) -> PackedWeight:
    """A 4-bit AWQ layer of the "gemm" version as a w4a16 weight."""
    group_size = optional_integer("group_size", group_size)
    zeros = _zeros("AWQ", qzeros, scales, AWQ_NIBBLES)
    words = require_tensor("qweight", qweight, [torch.int32], dimensions=2, device=scales.device)
    if 8 * words.shape[1] != scales.shape[1]:
        raise ValueError(
            f"AWQ's qweight must be [K, {scales.shape[1] / 8:g}], not {list(words.shape)}; "
            "is this a GPTQ layer, or AWQ's gemv version?"
        )
    return _w4a16(_nibbles(words, AWQ_NIBBLES).mT, scales, zeros, group_size)


def _zeros(
    source: str, qzeros: torch.Tensor, scales: torch.Tensor, order: tuple[int, ...], added: int = 0
) -> torch.Tensor:
    """The [groups, N] zero points, after `added` is added to each word."""
    groups, n = require_tensor("scales", scales, HALF_TYPES, dimensions=2).shape
    if torch.is_tensor(qzeros) and not qzeros.numel():  # a symmetric layer may store none
        return torch.full_like(scales, 8, dtype=torch.uint8)
    require_tensor("qzeros", qzeros, [torch.int32], dimensions=2, device=scales.device)
    if len(qzeros) == groups and n and (bits := 32 * qzeros.shape[1] / n) in (2, 3, 8):
        raise ValueError(f"cannot convert {bits:g}-bit {source}, only 4-bit")
    if [len(qzeros), 8 * qzeros.shape[1]] != [groups, n]:
        raise ValueError(
            f"{source}'s scales must be [groups, N] and its qzeros [groups, N/8], not "
            f"{list(scales.shape)} and {list(qzeros.shape)}; gemv and Marlin do not convert"
        )
    return _nibbles(qzeros.long() + added, order)


def _nibbles(words: torch.Tensor, order: tuple[int, ...]) -> torch.Tensor:
    return torch.stack([(words >> 4 * at).to(torch.uint8) & 15 for at in order], -1).flatten(1)


def _w4a16(
    codes: torch.Tensor, scales: torch.Tensor, zeros: torch.Tensor, group_size: int | None
) -> PackedWeight:
    k, groups = codes.shape[1], len(scales)
    if group_size is None:  # a checkpoint's groups divide K, or have a usual size and a short tail
        usual = [size for size in GROUP_SIZES if ceil_div(k, size) == groups]
        even = k // groups if groups and k % groups == 0 else None
        if groups > 1 and even and even % 32 == 0 and usual and even not in usual:
            raise ValueError(
                f"groups of {even} and of {usual[0]} both fit; pass the checkpoint's group_size"
            )
        group_size = usual[0] if usual else even or 0
    if groups == 1 and (group_size == -1 or group_size >= k):  # one scale a channel
        group_size = k + -k % max(GROUP_SIZES)
    if group_size <= 0 or ceil_div(k, group_size) != groups:
        raise ValueError(
            f"{counted(groups, 'group does', 'groups do')} not fit K={k}; "
            "pass the checkpoint's group_size"
        )
    ours = next((size for size in GROUP_SIZES if group_size % size == 0), None)
    if ours is None:
        raise ValueError(f"cannot convert the group size {group_size}, only multiples of 32")
    # A wide group is several of ours with one scale.
    scales, zeros = (
        one.repeat_interleave(group_size // ours, 0)[: ceil_div(k, ours)].mT
        for one in (scales, zeros)
    )
    symmetric = bool((zeros == 8).all())
    return pack_weight("w4a16", codes, scales, None if symmetric else zeros, group_size=ours)
