"""Which expert gets which rows. Drawn on the CPU, so that every device sees the same."""

from functools import lru_cache
from typing import NamedTuple

import torch

from crossgemm.backends.configs.tiling import ceil_div
from crossgemm.specs import Case
from crossgemm.suite.shapes.shape import DEFAULT_EXPERTS


class Routing(NamedTuple):
    sizes: torch.Tensor  # rows an expert
    tokens: torch.Tensor  # each row's, if they are gathered


def expert_count(case: Case) -> int:
    return case.experts or DEFAULT_EXPERTS


def is_gathered(case: Case) -> bool:
    return case.options.get("rows") == "gathered"


def experts_a_token(case: Case) -> int:
    """As in Mixtral, with 2 of 8, and in Qwen3 and DeepSeek-V3, with 8 of many."""
    return min(8, max(2, expert_count(case) // 4))


def token_count(case: Case) -> int:
    return ceil_div(case.m, experts_a_token(case)) if is_gathered(case) else case.m


@lru_cache(maxsize=8)
def draw_routing(case: Case, seed: int) -> Routing:
    generator, experts = torch.Generator().manual_seed(seed), expert_count(case)
    odds = torch.ones(experts, dtype=torch.float64)
    if case.options.get("routing") == "skewed":  # Zipf's law, and nothing for the last quarter
        ranks = torch.randperm(experts, generator=generator) + 1
        odds = (odds / ranks).where(ranks <= max(1, experts * 3 // 4), 0.0)
    limits = odds.cumsum(0)
    draws = torch.rand(case.m, generator=generator, dtype=torch.float64) * limits[-1]
    chosen = torch.bucketize(draws, limits[:-1], right=True)
    sizes = chosen.bincount(minlength=experts)
    if "groups" in case.options:  # an edge case's own sizes, which may leave rows over
        sizes = torch.tensor([int(size) for size in case.options["groups"].split("+")])
    return Routing(sizes, chosen.argsort(stable=True) // experts_a_token(case))
