"""The roundings that the gate allows inside a sum. docs/method.md derives what each may cost."""

import math
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple, Self

import torch

FP32_UNIT = 2.0**-24
FP8_SUM_UNIT = 2.0**-13  # Hopper's FP8 matrix unit keeps 13 fraction bits of its running sum
PRECISE_CHAIN = 128  # FP8 products summed there before they must be added in fp32

# "one term": a single product, with powers of two for scales.
Data = Literal["random", "same sign", "one term"]


class Rounding(NamedTuple):
    """What a library documents that it rounds, beyond what its workload allows everyone."""

    weights: bool = False  # each scaled weight, or its scale, to 16 bits
    partial_sums: int = 0  # at most this many split-K parts are added up in 16 bits
    activation: bool = False  # silu(gate) · up to 16 bits, before it is quantized
    fast_accum: bool = False  # FP8 products stay in the matrix unit for all of K

    @property
    def remarks(self) -> list[str]:
        said = (
            "rounds scaled weights to 16 bits",
            f"adds up to {self.partial_sums} partial sums in 16 bits",
            "rounds the activation to 16 bits before quantizing it",
            "keeps FP8 sums in the matrix unit for all of K",
        )
        return [
            f"its bound allows that it {text}" for on, text in zip(self, said, strict=True) if on
        ]


NO_EXTRA = Rounding()


@dataclass(frozen=True)
class Summation:
    """How one element's products may be summed."""

    terms: int  # additions that round; none for integers
    data: Data
    dtype: torch.dtype  # of the result, and of any weights and partial sums that are rounded
    fp8_chain: int = 0  # products summed in the FP8 matrix unit's own precision
    rounds_weights: bool = False
    partial_sums: int = 0
    exact: bool = False  # the data is such that no addition rounds

    @property
    def cancels(self) -> bool:
        return self.data == "random"

    def allowing(self, extra: Rounding) -> Self:
        return replace(
            self,
            fp8_chain=self.terms if extra.fast_accum and self.fp8_chain else self.fp8_chain,
            rounds_weights=self.rounds_weights or extra.weights,
            partial_sums=extra.partial_sums,
            exact=self.exact and not (extra.fast_accum or extra.partial_sums),
        )

    @property
    def error(self) -> float:
        """The most that it may cost, relative to the size of the sum."""
        if self.exact or self.data == "one term" or not self.dtype.is_floating_point:
            return 0.0
        chain, parts = self.fp8_chain, self.partial_sums
        if not self.cancels:  # every truncation pulls the same way
            fp8_units = chain / 4 + min(chain, 4)
            half_units = 2 * self.rounds_weights + (parts / 2 + 1 if parts else 0)
        else:
            fp8_units = 4 * math.sqrt(chain)
            half_units = 8 * self.rounds_weights + (4 * math.sqrt(parts + 1) if parts else 0)
        half_unit = torch.finfo(self.dtype).eps / 2
        return (self.terms + 4) * FP32_UNIT + fp8_units * FP8_SUM_UNIT + half_units * half_unit

    def averaged_share(self, elements: int) -> float:
        """How much of its elements' bounds a whole output may use."""
        # Errors of random sign average out over the output; a drift does not.
        return min(1.0, 1 / 16 + 1 / math.sqrt(elements or 1)) if self.cancels else 1.0
