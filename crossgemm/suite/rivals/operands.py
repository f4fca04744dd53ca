"""Every workload's cases and operands in the one form that the rivals take."""

from dataclasses import replace

import torch

from crossgemm.ops.gated import HALF_FORMATS, GatedWeight
from crossgemm.ops.packed import FORMATS, PackedWeight
from crossgemm.specs import SCALE_BLOCK, Case
from crossgemm.suite.rivals.interface import Gemm, Tokens, Weight
from crossgemm.suite.workloads.base import Operands, Workload
from crossgemm.suite.workloads.dequant import ACTIVATIONS
from crossgemm.suite.workloads.ffn import FfnWorkload
from crossgemm.suite.workloads.ffn_baselines import concatenated
from crossgemm.suite.workloads.gemm import GemmWorkload
from crossgemm.suite.workloads.moe_routing import expert_count, experts_a_token, is_gathered


def gemm_of(workload: Workload, case: Case) -> Gemm | None:
    """None if the workload multiplies nothing."""
    options = case.options
    if isinstance(workload, GemmWorkload):
        format, dtype = workload.name.removeprefix("matmul-"), workload.result_dtype(case)
    elif isinstance(workload, FfnWorkload):
        dtype = ACTIVATIONS[options.get("dtype", "bf16")]
        format = options.get("weights", "16bit").replace("16bit", HALF_FORMATS[dtype])
        format = "fp8-block" if workload.is_fp8 else format
    else:
        return None
    usual_group = FORMATS[format].group_sizes[0] if format in FORMATS else 0
    is_moe = workload.family == "moe"
    gemm = Gemm(
        format,
        case.m,
        case.n,
        case.k,
        dtype,
        fast_accum=options.get("accum") == "fast",
        group_size=int(options.get("group", usual_group)),
        zero_points=options.get("zeros") == "yes",
        gated=workload.family == "swiglu" or options.get("act") == "silu",
        experts=expert_count(case) if is_moe else 0,
        top_k=experts_a_token(case) if is_moe and is_gathered(case) else 0,
    )
    if gemm.gated and format == "fp8-block":  # up's scale blocks start afresh
        return replace(gemm, n=case.n + -case.n % (2 * SCALE_BLOCK))
    return gemm


def split_operands(workload: Workload, operands: Operands) -> tuple[Tokens, Weight]:
    if isinstance(workload, FfnWorkload):
        a, b, ends, sources, scale_a, scale_b = workload.parts(operands)
        tokens = Tokens(a, scale_a, ends, sources)
    else:
        a, b, *scales = operands
        scale_a, scale_b = scales or (None, None)
        tokens = Tokens(a, scale_a)
    if isinstance(b, torch.Tensor):
        if scale_b is not None and scale_b.dim():
            scale_b = scale_b.mT
        return tokens, Weight(b.mT, scale_b)
    if isinstance(b, GatedWeight):
        b, scale_b = concatenated(b)
    if not isinstance(b, PackedWeight):
        return tokens, Weight(b, scale_b)
    codes, of_codes, zeros = b.unpack()
    if FORMATS[b.format].has_tensor_scale:
        return tokens, Weight(codes, of_codes[0], tensor_scales=of_codes[1].reshape(-1))
    return tokens, Weight(codes, of_codes, zeros)
