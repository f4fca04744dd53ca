"""Answers for the installed vLLM: which files it would load, and which configs it uses now."""

from collections.abc import Sequence
from pathlib import Path
from unittest.mock import MagicMock, patch

import torch
from vllm.model_executor.layers.fused_moe.fused_moe import (
    get_config_file_name,
    try_get_optimal_moe_config,
)
from vllm.model_executor.layers.quantization.utils import fp8_utils
from vllm.utils.platform_utils import get_device_name_as_file_name

from crossgemm.specs import SCALE_BLOCK, Device
from crossgemm.suite.tuning.vllm.kernels import BLOCK
from crossgemm.suite.tuning.vllm.plan import DENSE, Config, Gemm, Slot
from crossgemm.suite.tuning.vllm.survey import Survey


class VllmSurveyor:
    def __init__(self, device: Device) -> None:
        self._device = device

    def survey(self, slots: Sequence[Slot], top_k: int) -> Survey:
        found = {slot: _present_choice(slot, top_k) for slot in slots}
        return Survey(
            {slot: name for slot, (name, _) in found.items()},
            {slot: config for slot, (_, config) in found.items()},
            Path(fp8_utils.__file__).parent / "configs",
            self._device.shared_bytes,
        )


def _present_choice(slot: Slot, top_k: int) -> tuple[str, Config]:
    """The name of the slot's file, and the config that vLLM uses until it has that file."""
    first, last = slot.gemms[0], slot.gemms[-1]
    if first.workload == DENSE:
        name = (
            f"N={first.n},K={first.k},device_name={get_device_name_as_file_name()},"
            f"dtype=fp8_w8a8,block_shape=[{SCALE_BLOCK},{SCALE_BLOCK}].json"
        )
        return name, _launched_config(first)
    dtype, block = ("fp8_w8a8", BLOCK) if first.workload == "moe-fp8" else (None, None)
    shapes = [(one.experts, one.n, one.k) for one in slot.gemms]
    config = try_get_optimal_moe_config(*shapes, top_k, dtype, slot.tokens, block)
    name = get_config_file_name(last.experts, last.k, dtype, block)
    return name, {key: value for key, value in config.items() if key != "SPLIT_K"}  # always 1


def _launched_config(gemm: Gemm) -> Config:
    """The dense kernel's default is known only to the function that launches it."""
    blocks_n, blocks_k = (-(-size // SCALE_BLOCK) for size in (gemm.n, gemm.k))
    shapes = (gemm.m, gemm.k), (gemm.n, gemm.k), (gemm.m, blocks_k), (blocks_n, blocks_k)
    operands = [torch.empty(shape, device="meta") for shape in shapes]
    with patch.object(fp8_utils, "_w8a8_triton_block_scaled_mm", MagicMock()) as kernel:
        fp8_utils.w8a8_triton_block_scaled_mm(*operands, BLOCK, torch.bfloat16)
    return dict(kernel.__getitem__.return_value.call_args.kwargs)
