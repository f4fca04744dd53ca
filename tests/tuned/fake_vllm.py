"""What the export calls in vLLM, in plain torch. A call's cost follows from its config."""

import sys
from types import ModuleType, SimpleNamespace

import torch

MOE_DEFAULT = {"BLOCK_SIZE_M": 64, "BLOCK_SIZE_N": 64, "BLOCK_SIZE_K": 32, "GROUP_SIZE_M": 8}
LONG_STEPS = MOE_DEFAULT | {"BLOCK_SIZE_K": 256}  # which meet two scales, and apply one


def _scaled(values, scales, rows, step):
    """Each step along K takes the scale of its first element."""
    if scales is None:
        return values.double()
    along = torch.arange(values.shape[1]) // step * step // 128
    return values.double() * scales[torch.arange(len(values)) // rows][:, along]


def _product(a, weight, scale_a, scale_b, config):
    step = config["BLOCK_SIZE_K"]
    return _scaled(a, scale_a, 1, step) @ _scaled(weight, scale_b, 128, step).T


def install(monkeypatch, spend):
    """`spend` is told each launch's config and the N of its weights."""

    def moe(*, A, B, C, A_scale, B_scale, top_k, config, **routes):
        spend(config, B.shape[1])
        numbers, tile = routes["sorted_token_ids"], config["BLOCK_SIZE_M"]
        for block in range(int(routes["num_tokens_post_padded"]) // tile):
            expert = routes["expert_ids"][block]
            rows = torch.tensor([block]) if numbers is None else numbers[block * tile :][:tile]
            rows = rows[rows < len(A) * top_k]
            scale_b = None if B_scale is None else B_scale[expert]
            sums = _product(A, B[expert], A_scale, scale_b, config)[rows // top_k]
            if routes["mul_routed_weight"]:
                sums *= routes["topk_weights"].flatten(0, 1)[rows, None]
            C.flatten(0, 1)[rows] = sums.to(C.dtype)

    def launch(out, *operands, **config):
        spend(config, out.shape[1])
        out.copy_(_product(*operands, config))

    def dense(a, weight, scale_a, scale_b, block, dtype):
        configs = fp8_utils.get_w8a8_block_fp8_configs(*weight.shape, *block) or {1: LONG_STEPS}
        out = a.new_empty(len(a), len(weight), dtype=dtype)
        fp8_utils._w8a8_triton_block_scaled_mm[()](out, a, weight, scale_a, scale_b, **configs[1])
        return out

    fp8_utils = SimpleNamespace(
        __file__="/site/vllm/fp8_utils.py",
        get_w8a8_block_fp8_configs=lambda *sizes: None,
        w8a8_triton_block_scaled_mm=dense,
        _w8a8_triton_block_scaled_mm={(): launch},
    )
    modules = {
        "vllm": {},
        "vllm.model_executor.layers.quantization.utils": {"fp8_utils": fp8_utils},
        "vllm.utils.platform_utils": {"get_device_name_as_file_name": lambda: "Chip"},
        "vllm.model_executor.layers.fused_moe.fused_moe": {
            "get_config_file_name": lambda e, n, dtype, block: f"E={e},N={n},{dtype}.json",
            "invoke_fused_moe_triton_kernel": moe,
            "try_get_optimal_moe_config": lambda *_: MOE_DEFAULT | {"SPLIT_K": 1},
        },
    }
    for name, contents in modules.items():
        monkeypatch.setitem(sys.modules, name, ModuleType(name))
        vars(sys.modules[name]).update(contents)
