"""vLLM's kernels as a plugin's. Only a worker imports this."""

from collections.abc import Mapping
from functools import partial
from typing import Any, NamedTuple
from unittest.mock import patch

import torch
import triton.language as tl
from vllm.model_executor.layers.fused_moe.fused_moe import (
    invoke_fused_moe_triton_kernel,
)
from vllm.model_executor.layers.quantization.utils import fp8_utils

from crossgemm.specs import SCALE_BLOCK, Case
from crossgemm.suite.plugins.configs import config_source
from crossgemm.suite.plugins.provider import UserKernel
from crossgemm.suite.plugins.providers import add_kernel
from crossgemm.suite.tuning.vllm.plan import DENSE, Config, Gemm

BLOCK = [SCALE_BLOCK, SCALE_BLOCK]
SPARSE = 4  # with this many experts for each row, vLLM gives every row a tile of its own


def register(
    tables: Mapping[str, Mapping[tuple[Any, ...], list[Config]]], top_k: int, is_whole: bool
) -> None:
    """A provider for each table of configs by Gemm. `is_whole`: this GPU has every expert."""
    for name, table in tables.items():

        def offered(case: Case, table: Any = table) -> Any:
            return table.get(Gemm.of(case), [])

        configs, routed = config_source(offered), partial(_routed, top_k=top_k, is_whole=is_whole)
        add_kernel(name, DENSE, UserKernel(_dense, _dense_operands, configs=configs))
        for workload in ("moe-bf16", "moe-fp8"):
            add_kernel(
                name, workload, UserKernel(_moe, routed, configs=configs, collect=_by_expert)
            )


def _dense_operands(a: Any, b: Any, scale_a: Any, scale_b: Any) -> tuple[Any, ...]:
    return a, b.mT, scale_a.contiguous(), scale_b.mT.contiguous()


def _dense(*operands: torch.Tensor, config: Config) -> Any:
    with patch.object(fp8_utils, "get_w8a8_block_fp8_configs", lambda *_: {1: config}):
        return fp8_utils.w8a8_triton_block_scaled_mm(*operands, BLOCK, torch.bfloat16)


class Routes(NamedTuple):
    """vLLM numbers a routed row as token × top_k + choice, and writes its result at that number."""

    numbers: torch.Tensor  # of our rows, which are sorted by expert
    padded: torch.Tensor | None  # the same, with each expert's filled up to whole tiles
    experts: torch.Tensor  # of each tile
    length: torch.Tensor  # of `padded`, as far as it is used
    weights: torch.Tensor | None  # the router's, which the down GEMM applies
    top_k: int


def _routed(
    a: torch.Tensor,
    b: torch.Tensor,
    offsets: torch.Tensor,
    index: torch.Tensor | None,
    scale_a: torch.Tensor | None = None,
    scale_b: torch.Tensor | None = None,
    *,
    config: Config,
    top_k: int,
    is_whole: bool,
) -> tuple[Any, ...]:
    """Routing is untimed, as in every moe row. No shape here depends on the data."""
    count, tile = len(a if index is None else index), config["BLOCK_SIZE_M"]
    rows = torch.arange(count, dtype=torch.int32, device=a.device)
    numbers = rows if index is None else index.argsort(stable=True).argsort().int()
    experts = torch.searchsorted(offsets, rows, right=True)
    weights, top_k = (torch.ones(count, 1, device=a.device), 1) if index is None else (None, top_k)
    total = len(a) * top_k
    if is_whole and count * SPARSE <= len(offsets):
        by_number = torch.empty_like(rows).index_put((numbers,), experts.int())
        routes = Routes(numbers, None, by_number, rows.new_full((1,), count * tile), weights, top_k)
    else:
        sizes = offsets.diff(prepend=offsets.new_zeros(1))
        filling = -sizes % tile
        ends = (sizes + filling).cumsum(0).int()
        places = rows + (filling.cumsum(0) - filling)[experts]
        room = min(total * tile, total + len(offsets) * (tile - 1))
        padded = rows.new_full((room,), total).index_put((places,), numbers)
        starts = torch.arange(0, room, tile, dtype=torch.int32, device=a.device)
        owners = torch.searchsorted(ends, starts, right=True).int()
        routes = Routes(numbers, padded, owners, ends[-1:].clone(), weights, top_k)
    if scale_a is not None and scale_b is not None:
        scale_a, scale_b = scale_a.contiguous(), scale_b.mT.contiguous()
    return routes, a, b.mT, scale_a, scale_b


def _moe(routes: Routes, a: Any, weight: Any, scale_a: Any, scale_b: Any, config: Config) -> Any:
    is_fp8 = scale_a is not None
    out = a.new_empty((len(a), routes.top_k, weight.shape[1]), dtype=torch.bfloat16)
    invoke_fused_moe_triton_kernel(
        A=a,
        B=weight,
        C=out,
        A_scale=scale_a,
        B_scale=scale_b,
        topk_weights=routes.weights,
        sorted_token_ids=routes.padded,
        expert_ids=routes.experts,
        num_tokens_post_padded=routes.length,
        mul_routed_weight=routes.weights is not None,
        top_k=routes.top_k,
        config=config,
        compute_type=tl.bfloat16,
        use_fp8_w8a8=is_fp8,
        use_int8_w8a8=False,
        use_int8_w8a16=False,
        use_int4_w4a16=False,
        per_channel_quant=False,
        block_shape=BLOCK if is_fp8 else None,
    )
    return out


def _by_expert(out: torch.Tensor, arguments: tuple[Any, ...]) -> torch.Tensor:
    return out.flatten(0, 1)[arguments[0].numbers]
