"""Humming, for packed weights and for 8-bit tokens, through the calls that vLLM makes."""

import json
import os
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch
from packaging.version import Version

from crossgemm.errors import Unsupported
from crossgemm.ops.packed import FORMATS
from crossgemm.specs import SCALE_BLOCK
from crossgemm.suite.gate.rounding import Rounding
from crossgemm.suite.rivals.alignment import in_router_order, list_slots, router_order
from crossgemm.suite.rivals.interface import (
    Gemm,
    Rival,
    Route,
    Tokens,
    Weight,
    checkpoint_words,
    column_major,
    group_scales,
    zero_words,
)
from crossgemm.suite.workloads.base import ANY_EXPONENT, Limit

OLDEST = Version("0.1.19")
E4M3 = "float8e4m3"
WEIGHTS: dict[str, dict[str, Any]] = {
    "w4a16": {"b_dtype": "uint4"},
    "w8a16": {"b_dtype": "uint8"},
    "wfp8a16": {"b_dtype": E4M3},
    "wmxfp4a16": {"b_dtype": "float4e2m1", "bs_dtype": "float8e8m0"},
    "wnvfp4a16": {"b_dtype": "float4e2m1", "bs_dtype": E4M3, "weight_scale_2_type": "tensor"},
    "int8-scaled": {"b_dtype": "uint8"},
    "fp8-row": {"b_dtype": E4M3},
    "fp8-tensor": {"b_dtype": E4M3, "weight_scale_type": "tensor"},
    "fp8-block": {
        "b_dtype": E4M3,
        "weight_scale_group_size": SCALE_BLOCK,
        "weight_scale_group_size_n": SCALE_BLOCK,
    },
}
TOKENS: dict[str, dict[str, Any]] = {
    "int8-scaled": {"a_dtype": "int8"},
    "fp8-row": {"a_dtype": E4M3},
    "fp8-tensor": {"a_dtype": E4M3, "input_quant_mode": "static_tensor"},
    "fp8-block": {"a_dtype": E4M3, "input_scale_group_size": SCALE_BLOCK},
}
STREAM_K_SLICES = 10  # kMaxSlices in its scheduler.cuh; they are added up in the output
LOCKS = 2048


class Humming(Rival):
    description = "Humming: int4, int8, FP8 and FP4 weights, 8-bit tokens too, alone or as experts"
    archs = range(80, 1000)
    compiles = True

    def serves(self, gemm: Gemm) -> bool:
        if gemm.format in ("fp8-row", "fp8-tensor"):  # it adds in fp32 only where scales change
            return gemm.fast_accum
        if gemm.format == "wmxfp4a16":  # for fp16 it picks another kernel by the scales' values
            return gemm.dtype == torch.bfloat16
        return gemm.format in WEIGHTS

    def limit(self, gemm: Gemm) -> Limit:
        limit = super().limit(gemm)
        if (gemm.format, gemm.dtype) == ("w8a16", torch.float16):  # see its epilogue_arith.cuh
            reason = "it rounds its sums to fp16 and then scales them in fp16"
            return limit._replace(reason=reason, activations=(ANY_EXPONENT[0], 8))
        return limit

    def load(self, path: Path) -> None:
        import humming

        if Version(humming.__version__) < OLDEST:
            raise Unsupported(f"it needs humming-kernels {OLDEST} or newer")
        from humming.utils.nvrtc import get_nvrtc_library_path

        # It compiles in a child process, where NVRTC must find its library of builtins.
        folders = str(Path(get_nvrtc_library_path()).parent), os.environ.get("LD_LIBRARY_PATH")
        os.environ["LD_LIBRARY_PATH"] = os.pathsep.join(filter(None, folders))

    def routes(self, gemm: Gemm) -> list[Route]:
        if gemm.format == "fp8-block":
            gemm.require_multiples(n=SCALE_BLOCK, k=SCALE_BLOCK)
        gemm.require_multiples(n=8, k=max(32, gemm.group_size))
        kinds = ["dense"]
        if gemm.experts:  # only the indexed kernel gathers
            kinds = ["indexed"] if gemm.top_k else ["indexed", "grouped_contiguous"]
        # vLLM pads N to 256, for the widest tiles. Padding to 128 may leave less to multiply.
        paddings = {gemm.n + -gemm.n % step: step for step in (128, 256)}
        return [_route(gemm, kind, step) for kind in kinds for step in paddings.values()]


def _route(gemm: Gemm, kind: str, n_step: int) -> Route:
    from humming.layer import HummingMethod
    from humming.schema import HummingInputSchema, HummingWeightSchema
    from humming.tune import get_heuristics_config

    schema = {"weight_scale_group_size": gemm.group_size, "has_zero_point": gemm.zero_points}
    meta = HummingMethod.prepare_layer_meta(
        torch.nn.Module(),
        gemm.n,
        gemm.k,
        HummingWeightSchema(**schema | WEIGHTS[gemm.format]),
        HummingInputSchema(**TOKENS.get(gemm.format, {})),
        num_experts=gemm.experts,
        pad_n_to_multiple=n_step,
        pad_k_to_multiple=128,
        torch_dtype=gemm.dtype,
    )
    by_columns = gemm.format == "fp8-block" and kind == "dense"
    compute = {"gemm_type": kind, "use_m_major_input_scale": by_columns}
    # Its choice for this M alone, or it would compile a kernel for every range of M.
    tuning = get_heuristics_config(meta, gemm.m, **compute)
    configs = {"compute_config": json.dumps(compute), "tuning_config": json.dumps(tuning)}
    tile, is_indexed = tuning["block_shape"], kind == "indexed"

    def multiply(tokens: Tokens, tensors: dict[str, torch.Tensor]) -> torch.Tensor:
        routing: dict[str, Any] = {"expert_layout": tokens.ends}
        if is_indexed:
            names = "sorted_ids", "expert_ids", "num_tokens_padded"
            routing = dict(zip(names, list_slots(gemm, tile[0], tokens), strict=True))
        return HummingMethod.forward_layer(
            SimpleNamespace(humming_metas={"": meta}, **tensors),
            tokens.values,
            input_scale=tokens.scales,
            top_k=max(1, gemm.top_k),
            **routing,
            **configs,
        )

    name = f"humming_gemm, {kind} {'x'.join(map(str, tile))}"
    return Route(
        ("alignment + " if is_indexed else "")
        + name
        + (f", N padded to {meta.shape_n}" if meta.pad_shape_n else ""),
        multiply,
        partial(_repack, gemm, meta),
        partial(_arrange, gemm, kind),
        partial(router_order, gemm) if gemm.top_k else None,
        rounding=Rounding(
            weights=gemm.format in ("int8-scaled", "fp8-row"),
            partial_sums=STREAM_K_SLICES if tuning.get("use_stream_k", True) else 0,
        ),
    )


def _arrange(gemm: Gemm, kind: str, tokens: Tokens) -> Tokens:
    scales, ends = tokens.scales, tokens.ends
    if scales is not None and gemm.format == "fp8-block" and kind == "dense":
        scales = column_major(torch.nn.functional.pad(scales, (0, 0, 0, -gemm.m % 4))).mT
    elif scales is not None:
        scales = scales.contiguous()
    if ends is not None and kind == "grouped_contiguous":
        ends = torch.cat([ends.new_zeros(1), ends])
    return in_router_order(gemm, tokens._replace(scales=scales, ends=ends))


def _repack(gemm: Gemm, meta: Any, weight: Weight) -> dict[str, torch.Tensor]:
    from humming.layer import HummingMethod

    assert weight.scales is not None
    bits = FORMATS[gemm.format].bits if gemm.format in FORMATS else 8
    if gemm.format in ("fp8-block", "fp8-tensor"):
        scales = torch.atleast_1d(weight.scales)
    else:
        scales = group_scales(gemm, weight)
    if gemm.format == "wmxfp4a16":
        scales = scales.view(torch.float8_e8m0fnu)
    tensors = {"weight": checkpoint_words(weight.values, bits), "weight_scale": scales}
    if weight.tensor_scales is not None:
        tensors["weight_scale_2"] = weight.tensor_scales
    if weight.zeros is not None:
        tensors["zero_point"] = zero_words(weight.zeros.mT).mT
    layer: Any = torch.nn.Module()
    layer.humming_metas = {"": meta}
    for name, tensor in tensors.items():
        HummingMethod.may_set_param(layer, name, tensor.contiguous())
    HummingMethod.transform_humming_layer(layer)
    return {**layer.state_dict(), "locks": tensors["weight"].new_zeros(LOCKS)}


RIVAL = Humming()
