"""Operands at the extremes of their formats. docs/method.md lists the ranges.

Each row of A has one element that is not zero, and scales add few bits or none. So each result
is a single product, which any matrix unit computes exactly and any order of summing leaves alone.
Values come from short lists, hardest first, so that a small shape meets the hardest too.
"""

from dataclasses import dataclass
from functools import cache
from typing import Literal

import torch

from crossgemm.backends.configs.tiling import ceil_div
from crossgemm.ops.fp4 import E4M3
from crossgemm.ops.packed import FORMATS, PackedWeight, code_type, pack_weight
from crossgemm.ops.scales import E8M0, block_count, scale_values, spread_scales
from crossgemm.specs import MX_BLOCK, Case
from crossgemm.suite.gate.guarded import bits
from crossgemm.suite.workloads.base import Dataset, Exponents

Shape = tuple[int, ...]
Side = Literal["a", "b"]

FP16 = -24, 15
BF16, BF16_SUBNORMAL = (-126, 127), (-133, 127)
SCALES = -50, 50  # two of them and two codes fit fp32, in whatever order they are multiplied
GATED = -20, 20  # gate · up has twice the factors
E8M0_ENDS = (-127, -50), (50, 127)
FIRST_TOKEN = {torch.float16: -15, torch.bfloat16: 24}  # a subnormal, and one that fp16 cannot hold
PERIOD = 509, 254  # the rows and columns after which a weight repeats
LARGE_CODE = 2.0  # one factor this large keeps a product's last bit within Hopper's 13


@dataclass(frozen=True)
class Extremes:
    case: Case
    dataset: Dataset
    device: str
    gated: bool = False

    @property
    def to_the_ends(self) -> bool:
        """`check` also tries values that leave a kernel no room to fold factors into each other."""
        return self.case.options.get("data") == "ends"

    def tokens(self, shape: Shape, dtype: torch.dtype, packed: bool = False) -> torch.Tensor:
        *batch, m, k = shape
        exponents = self._exponents(dtype)
        if packed and dtype == torch.bfloat16 and not self.gated:
            exponents = (-4, 80) if self.to_the_ends else (-40, 40)
        least, most = self.dataset.limit.activations
        low, high = _common(exponents, (least, most - 1))  # a mantissa nearly doubles a value
        values = _values(dtype, (low, high))
        if dtype.is_floating_point and (self.gated or dtype.itemsize == 2):
            first = 4.0 if self.gated else 2.0 ** min(max(low, FIRST_TOKEN[dtype]), high)
            values = torch.cat([values.new_tensor([first]), values])  # a lone row must suit any B
        rows = torch.arange(m, device=self.device)
        places = rows * 101 % max(1, k)
        values = values.to(self.device)
        chosen = _cycled(values, rows)
        if _is_fp8(dtype):
            any_code, large = (_cycled(some, rows // 2) for some in (values, _large(values)))
            chosen = any_code.where(places % 2 == 1, large)
        tokens = torch.zeros((m, k), dtype=dtype, device=self.device)
        if k:
            bits(tokens)[rows, places] = bits(chosen.to(dtype))
        return tokens.expand(*batch, m, k)

    def weights(self, shape: Shape, dtype: torch.dtype, shift: int = 0) -> torch.Tensor:
        """[..., N, K]. With FP8, odd columns hold large codes, and even ones meet large tokens."""
        values = _values(dtype, self._exponents(dtype))
        index = _index(shape) + shift
        pattern = _cycled(values, index)
        if _is_fp8(dtype):
            pattern[:, 1::2] = _cycled(_large(values), index[:, 1::2])
        return self._tiled(pattern.to(dtype), shape)

    def scales(self, shape: Shape, side: Side) -> torch.Tensor:
        """[..., lines, groups] in fp32."""
        return self._scales(shape, side, GATED if self.gated else SCALES, torch.float32)

    def tensor_scales(self) -> list[torch.Tensor]:
        """Results reach fp16's subnormals, or at the ends its largest numbers."""
        pair = [-(2.0**-42), 2.0**40] if self.to_the_ends else [2.0**40, -(2.0**-50)]
        return [torch.tensor(scale, device=self.device) for scale in pair]

    def with_mx_scales(self, codes: torch.Tensor, side: Side) -> tuple[torch.Tensor, torch.Tensor]:
        """[lines, K] codes and their scales. At the ends, A's are low wherever B's are high."""
        shape = tuple(block_count(codes.shape, (1, MX_BLOCK)))
        if not self.to_the_ends:
            return codes, self._scales(shape, side, SCALES, E8M0)
        low, high = (bits(self._scales(shape, side, end, E8M0)) for end in E8M0_ENDS)
        is_low = torch.arange(shape[-1], device=self.device) % 2 == int(side == "b")
        scales = low.where(is_low, high).view(E8M0)
        values = codes.double() * spread_scales(scale_values(scales), (1, MX_BLOCK), codes.shape)
        return (bits(codes) * _fits(values, torch.bfloat16)).view(codes.dtype), scales

    def packed(self, like: PackedWeight, dtype: torch.dtype, shift: int = 0) -> PackedWeight:
        """A weight of `like`'s format and shape, for activations of `dtype`."""
        kind, shape = FORMATS[like.format], like.shape
        values = _values(code_type(kind), (0, 0))
        codes = self._tiled(_cycled(values, _index(shape) + shift).to(code_type(kind)), shape)
        groups = tuple(block_count(shape, kind.block(shape[-1], like.group_size)))
        if kind.has_tensor_scale:
            outer = self._expert_scales(shape[:-2], dtype)
            return pack_weight(like.format, codes, (self.nvfp4_scales(groups, shift), outer))
        scale_type = E8M0 if like._scales.dtype == torch.uint8 else like._scales.dtype
        scales = self._scales(groups, "b", self._weight_scales(dtype, scale_type), scale_type)
        zeros = None
        if like._zeros is not None:  # GPTQ stores a zero point less one, so it may be 16
            points = (15 - _index(groups)) % (17 if self.to_the_ends else 16)
            zeros = self._tiled(points.to(torch.uint8), groups)
        group_size = like.group_size or None
        weight = pack_weight(like.format, codes, scales, zeros, group_size=group_size)
        if not self.to_the_ends or kind.scaling == "group":
            return weight
        codes = (bits(codes) * _fits(weight.dequantize(torch.float64), dtype)).view(codes.dtype)
        return pack_weight(like.format, codes, scales, group_size=group_size)

    def e2m1_operands(self) -> tuple[torch.Tensor, torch.Tensor]:
        """The codes of [M,K] tokens and of [N,K] weights."""
        m, n, k = self.case.m, self.case.n, self.case.k
        codes, rows = _values(torch.uint8, (0, 0)).to(torch.uint8), torch.arange(m)
        tokens = torch.zeros((m, k), dtype=torch.uint8, device=self.device)
        if k:
            tokens[rows, rows * 101 % k] = _cycled(codes[codes & 7 > 0], rows).to(self.device)
        return tokens, self._tiled(_cycled(codes, _index((n, k)) + 1), (n, k))

    def nvfp4_scales(self, shape: Shape, shift: int = 0) -> torch.Tensor:
        """Every e4m3 scale. Though most are no power of two, a code times one is exact."""
        values = _values(E4M3, (0, 0)).abs()
        low, high = self.dataset.limit.scales
        values = values[(values == 0) | ((values >= 2.0**low) & (values <= 2.0**high))]
        return self._tiled(_cycled(values, _index(shape) + shift).to(E4M3), shape)

    def _expert_scales(self, experts: Shape, dtype: torch.dtype) -> torch.Tensor:
        """NVFP4's second level, the same for all where they share their weights."""
        exponent = -12 if dtype == torch.float16 or self.gated else -70 if self.to_the_ends else -30
        return torch.full(experts, 2.0**exponent, device=self.device)

    def _exponents(self, dtype: torch.dtype) -> Exponents:
        if dtype != torch.bfloat16:
            return FP16
        if self.gated:
            return GATED
        return BF16_SUBNORMAL if self.to_the_ends and _keeps_subnormals(self.device) else BF16

    def _weight_scales(self, dtype: torch.dtype, scale_type: torch.dtype) -> Exponents:
        if dtype == torch.bfloat16:
            return GATED if self.gated else (-80, 24) if self.to_the_ends else (-40, 20)
        if scale_type == torch.float16:
            return -24, 11
        return (-24, 16) if self.to_the_ends else (-14, 7)

    def _scales(
        self, shape: Shape, side: Side, exponents: Exponents, dtype: torch.dtype
    ) -> torch.Tensor:
        low, high = _common(exponents, self.dataset.limit.scales)
        # The first of A's and of B's meet in every shape, and their product is a usual one.
        first, second = (2.0**high, -(2.0**low)) if side == "a" else (-(2.0**low), 2.0**high)
        hardest = [first, second, -second, -first]
        if self.gated:
            hardest.insert(0, 2.0 if side == "a" else -2.0)
        others = _signed(2.0 ** _shuffled(low, high))
        values = _recurring(hardest, others)
        if dtype == E8M0:
            values = values.abs().log2().round() + 127
            return self._tiled(_cycled(values, _index(shape)).to(torch.uint8), shape).view(E8M0)
        values[7:8] = 0  # as a quantizer gives a block of zeros
        return self._tiled(_cycled(values, _index(shape)).to(dtype), shape)

    def _tiled(self, pattern: torch.Tensor, shape: Shape) -> torch.Tensor:
        rows, columns = shape[-2:]
        repeats = ceil_div(rows, PERIOD[0]), ceil_div(columns, PERIOD[1])
        whole = bits(pattern).to(self.device).repeat(repeats)[:rows, :columns]
        return whole.view(pattern.dtype).expand(shape)


@cache
def _values(dtype: torch.dtype, exponents: Exponents) -> torch.Tensor:
    """In fp64: every code of a narrow type, or every exponent of a 16-bit one."""
    if dtype == torch.uint8:  # 4 bits
        hardest, others = [0.0, 15.0, 8.0, 7.0], _shuffled(0, 15)
    elif dtype == torch.int8:
        hardest, others = [-128.0, 127.0, -1.0, -127.0], _shuffled(-128, 127)
    elif _is_fp8(dtype):
        limits = torch.finfo(dtype)
        step = limits.smallest_normal * limits.eps
        hardest = [-limits.max, step, limits.max, step - limits.smallest_normal, -0.0]
        others = _shuffled(0, 255).to(torch.uint8).view(dtype).double().nan_to_num(0.0)
    else:
        (low, high), eps = exponents, torch.finfo(dtype).eps
        hardest = [(eps - 2) * 2.0**high, 2.0**low, 2.0**high, -3 * 2.0**low]
        powers = 2.0 ** _shuffled(low, high)
        full = powers.flip(0) * (2 - eps - _shuffled(low, high) % 32 / 32)
        others = _signed(torch.stack([powers, full], 1).flatten()).to(dtype).double()
    return _recurring(hardest, others)


def _recurring(hardest: list[float], others: torch.Tensor) -> torch.Tensor:
    """The hardest come first, and again before every twelve others."""
    first = others.new_tensor(hardest)
    return torch.cat([part for some in others.split(12) for part in (first, some)])


def _common(first: Exponents, second: Exponents) -> Exponents:
    return max(first[0], second[0]), min(first[1], second[1])


def _shuffled(low: int, high: int) -> torch.Tensor:
    return (torch.randperm(high - low + 1, generator=_generator(), device="cpu") + low).double()


def _signed(values: torch.Tensor) -> torch.Tensor:
    return values * (2 * torch.randint(2, values.shape, generator=_generator(), device="cpu") - 1)


def _generator() -> torch.Generator:
    return torch.Generator().manual_seed(0)


def _index(shape: Shape) -> torch.Tensor:
    """Where in a list each element of a pattern looks: down a column, it reads on."""
    rows, columns = (torch.arange(min(*pair)) for pair in zip(shape[-2:], PERIOD, strict=True))
    return rows[:, None] + 7 * columns


def _cycled(values: torch.Tensor, index: torch.Tensor) -> torch.Tensor:
    return values[index % len(values)]


def _large(values: torch.Tensor) -> torch.Tensor:
    return values[values.abs() >= LARGE_CODE]


def _is_fp8(dtype: torch.dtype) -> bool:
    return dtype.is_floating_point and dtype.itemsize == 1


def _fits(values: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    """A kernel may widen scaled values to 16 bits, so each must be exact there."""
    is_exact = values.to(dtype) == values
    return is_exact & (values.abs() >= 2.0 ** BF16[0])


@cache
def _keeps_subnormals(device: str) -> bool:
    """NVIDIA's bf16 instructions do. Those of x86 processors read them as zero."""
    ones = torch.ones(128, 128, dtype=torch.bfloat16, device=device)
    return bool((torch.full_like(ones, 2.0**-130) @ (ones * 2.0**100)).all())
