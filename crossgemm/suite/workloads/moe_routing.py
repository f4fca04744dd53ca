"""Which expert gets which rows. Drawn on the CPU, so that every device sees the same."""

from functools import lru_cache
from typing import NamedTuple

import torch

from crossgemm.backends.configs.tiling import ceil_div
from crossgemm.specs import Case
from crossgemm.suite.shapes.shape import DEFAULT_EXPERTS

TOKENS_AT_ONCE = 4096  # each draws a number for every expert


class Routing(NamedTuple):
    sizes: torch.Tensor  # rows an expert
    tokens: torch.Tensor  # each row's, if they are gathered


def expert_count(case: Case) -> int:
    return case.experts or DEFAULT_EXPERTS


def is_gathered(case: Case) -> bool:
    return case.options.get("rows") == "gathered"


def experts_a_token(case: Case) -> int:
    """Unless stated, as in Mixtral, with 2 of 8, and in Qwen3 and DeepSeek-V3, with 8 of many."""
    experts = expert_count(case)
    return int(case.options.get("top_k", min(8, max(2, experts // 4), experts)))


def token_count(case: Case) -> int:
    return ceil_div(case.m, experts_a_token(case)) if is_gathered(case) else case.m


@lru_cache(maxsize=8)
def draw_routing(case: Case, seed: int) -> Routing:
    generator, experts = torch.Generator().manual_seed(seed), expert_count(case)
    top_k = experts_a_token(case)
    odds = torch.ones(experts, dtype=torch.float64)
    if case.options.get("routing") == "skewed":  # Zipf's law, and nothing for the last quarter
        ranks = torch.randperm(experts, generator=generator) + 1
        odds = (odds / ranks).where(ranks <= max(top_k, experts * 3 // 4), 0.0)
    chosen = torch.empty(ceil_div(case.m, top_k), top_k, dtype=torch.int64)
    for tokens in chosen.split(TOKENS_AT_ONCE):
        # The largest of these keys are a draw without replacement (Efraimidis and Spirakis).
        draws = torch.rand(len(tokens), experts, generator=generator, dtype=torch.float64)
        tokens.copy_((draws.log() / odds).topk(top_k).indices)
    chosen = chosen.flatten()[: case.m]
    sizes = chosen.bincount(minlength=experts)
    if "groups" in case.options:  # an edge case's own sizes, which may leave rows over
        sizes = torch.tensor([int(size) for size in case.options["groups"].split("+")])
    return Routing(sizes, chosen.argsort(stable=True) // top_k)
