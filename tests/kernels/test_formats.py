"""The quantizers and the packing, against the formats spelled out element by element."""

import math
import random
import struct

import pytest
import torch

import crossgemm
from crossgemm.ops.scales import swizzled_scales

E4M3 = [
    (1 + code % 8 / 8) * 2.0 ** (code // 8 - 7) if code >= 8 else code * 2.0**-9
    for code in range(127)
]
E2M1 = [0, 0.5, 1, 1.5, 2, 3, 4, 6]
WEIGHT_FORMATS = [
    ("w8a16", {}),
    ("wfp8a16", {}),
    ("wmxfp4a16", {}),
    *(("w4a16", {"group_size": g, "zero_points": z}) for g in (32, 64, 128) for z in (False, True)),
]


def fp32(value):
    return struct.unpack("f", struct.pack("f", value))[0]


def nearest(value, grid):
    """Ties go to the even code."""
    code = min(range(len(grid)), key=lambda code: (abs(grid[code] - abs(value)), code % 2))
    return math.copysign(grid[code], value)


def power_above(value):
    return 2.0 ** max(-127, math.ceil(math.log2(value))) if value else 2.0**-127


def blocks(matrix, rows, columns):
    for top in range(0, matrix.shape[0], rows):
        for left in range(0, matrix.shape[1], columns):
            yield (
                (top // rows, left // columns),
                (slice(top, top + rows), slice(left, left + columns)),
            )


def uneven(rows, columns, seed=0):
    generator = torch.Generator().manual_seed(seed)
    sizes = 2 ** (6 * torch.rand(rows, -(-columns // 32), generator=generator) - 3)
    return (
        torch.randn(rows, columns, generator=generator)
        * sizes.repeat_interleave(32, 1)[:, :columns]
    )


@pytest.mark.parametrize(
    ("format", "operand", "block"),
    [
        ("fp8-tensor", "a", (130, 140)),
        ("fp8-row", "b", (1, 140)),
        ("fp8-block", "a", (1, 128)),
        ("fp8-block", "b", (128, 128)),
        ("mxfp8", "a", (1, 32)),
        ("mxfp8", "b", (1, 32)),
    ],
)
def test_fp8_quantizers(format, operand, block):
    lines = uneven(130, 140)
    values, scales = crossgemm.quantize(
        lines.T if operand == "b" else lines, format, operand=operand
    )
    if operand == "b":
        values, scales = values.T, scales.T
    assert values.is_contiguous()
    pick = random.Random(0)
    for at, span in blocks(lines, *block):
        peak = float(lines[span].abs().max())
        scale = power_above(peak / 448) if format == "mxfp8" else fp32(peak / 448)
        assert float(torch.atleast_2d(scales).float()[at]) == scale
        given, found = lines[span].flatten().tolist(), values[span].float().flatten().tolist()
        for index in pick.sample(range(len(given)), 2):
            assert found[index] == nearest(fp32(given[index] / scale), E4M3)


@pytest.mark.parametrize(
    ("peak", "exponent"),
    [
        (448, 127),
        (500, 128),
        (0.3 * 448, 126),
        (0, 0),
        (1e-40, 0),
        (math.inf, 254),
        (math.nan, 255),
    ],
)
def test_mx_scales_round_up(peak, exponent):
    values, scales = crossgemm.quantize(torch.full((1, 32), float(peak)), "mxfp8")
    assert scales.view(torch.uint8).item() == exponent
    if peak == 0.3 * 448:  # quantized with the 0.5 that is stored
        assert values.float()[0, 0] == 256


def test_e2m1_ties_go_to_the_even_code():
    given = [6, 0.25, 0.75, 1.25, 1.75, 2.5, 3.5, 5, *(step / 4 - 3 for step in range(24))]
    found = crossgemm.quantize_weight(torch.tensor([given]), "wmxfp4a16").dequantize()
    assert found[0].tolist() == [nearest(value, E2M1) for value in given]


@pytest.mark.parametrize(("format", "options"), WEIGHT_FORMATS)
def test_weight_quantizers(format, options):
    weight = uneven(3, 200).half()
    packed = crossgemm.quantize_weight(weight, format, **options)
    block = {"w8a16": (1, 200), "wfp8a16": (128, 128), "wmxfp4a16": (1, 32)}.get(format)
    found = packed.dequantize()
    for _, span in blocks(weight, *(block or (1, options["group_size"]))):
        given = weight[span].flatten().tolist()
        peak, low, high = max(map(abs, given)), min(0, *given), max(0, *given)
        if format == "w4a16":
            exact = (high - low) / 15 if options["zero_points"] else peak / 7
            scale = struct.unpack("e", struct.pack("e", exact))[0]
            zero = round(-low / scale) if options["zero_points"] else 8
            wanted = [max(0, min(15, round(one / scale) + zero)) - zero for one in given]
        elif format == "w8a16":
            scale = fp32(peak / 127)
            wanted = [round(one / scale) for one in given]
        else:
            scale = fp32(peak / 448) if format == "wfp8a16" else power_above(peak / 6)
            wanted = [nearest(one / scale, E4M3 if format == "wfp8a16" else E2M1) for one in given]
        assert found[span].flatten().tolist() == [fp32(one * scale) for one in wanted]


@pytest.mark.parametrize(("format", "options"), WEIGHT_FORMATS)
def test_unpacking_and_packing_undo_each_other(format, options):
    sizes = random.Random(format)
    for seed in range(5):
        weight = uneven(sizes.randint(1, 140), sizes.randint(1, 300), seed).bfloat16()
        first = crossgemm.quantize_weight(weight, format, **options)
        again = crossgemm.pack_weight(format, *first.unpack(), group_size=options.get("group_size"))
        assert again.shape == weight.shape
        assert torch.equal(again.to("cpu").dequantize(), first.dequantize())
        assert (first.dequantize() - weight).norm() < 0.25 * weight.float().norm()


def test_the_swizzled_layout_of_mx_scales():
    scales = torch.randint(1, 255, (130, 6), dtype=torch.uint8, generator=torch.manual_seed(0))
    wanted = torch.zeros(2 * 2 * 512, dtype=torch.uint8)
    for i in range(130):
        for j in range(6):
            tile = i // 128 * 2 + j // 4
            wanted[tile * 512 + i % 32 * 16 + i % 128 // 32 * 4 + j % 4] = scales[i, j]
    assert torch.equal(swizzled_scales(scales).view(torch.uint8), wanted)


CODES, SCALES = torch.zeros(4, 256, dtype=torch.uint8), torch.ones(4, 2, dtype=torch.float16)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("w3a16", CODES, SCALES), "unknown weight format 'w3a16'"),
        (("w4a16", CODES.int(), SCALES), "must be a uint8 tensor, not int32"),
        (("w4a16", CODES + 16, SCALES), "from 0 to 15, one a byte; found 16"),
        (("w4a16", CODES, SCALES.float()), "float16 or bfloat16 tensor, not float32"),
        (("w4a16", CODES, SCALES.T), r"shape \[4, 2\], not \[2, 4\]"),
        (("w4a16", CODES, SCALES.to("meta")), "must be on cpu"),
        (("w4a16", CODES, SCALES * math.nan), "must be finite"),
        (("w4a16", CODES, SCALES * 9000), "at most 8188"),
        (("w4a16", CODES, SCALES, SCALES), "zeros must be a uint8 tensor"),
        (("w4a16", CODES, SCALES, SCALES.byte() * 17), "from 0 to 16; found 17"),
        (("w4a16", CODES[:0], SCALES[:0]), "cannot be empty"),
        (("w8a16", CODES.char(), SCALES[:, :1], CODES), "w8a16 has no zero points"),
        (("wmxfp4a16", CODES, torch.full((4, 8), 255).byte()), "must be finite"),
        (("wfp8a16", (CODES - 1).view(torch.float8_e4m3fn), SCALES[:1]), "codes hold NaN"),
    ],
)
def test_pack_weight_says_what_it_expected(arguments, message):
    with pytest.raises((TypeError, ValueError), match=message):
        crossgemm.pack_weight(*arguments)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda w: crossgemm.quantize_weight(w, "w4a16", group_size=48), "32 or 64 or 128"),
        (lambda w: crossgemm.quantize_weight(w.float(), "w4a16"), "float16 or bfloat16"),
        (lambda w: crossgemm.quantize_weight(w / 0, "w8a16"), "infinite or NaN"),
        (lambda w: crossgemm.quantize_weight(w[0], "w8a16"), "2 or 3 dimensions"),
        (lambda w: crossgemm.quantize_weight(w[:0], "w4a16"), "cannot be empty"),
        (lambda w: crossgemm.quantize_weight(w[:, :0], "w8a16"), "cannot be empty"),
        (lambda w: crossgemm.quantize(w, "fp6"), "unknown format 'fp6'"),
        (lambda w: crossgemm.quantize(w, "mxfp8", operand="c"), '"a" or "b"'),
        (lambda w: crossgemm.quantize(w, "mxfp8", fp8_dtype=torch.float8_e4m3fnuz), "e4m3fn, not"),
    ],
)
def test_quantizers_say_what_they_expected(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call(torch.ones(4, 256, dtype=torch.float16))
