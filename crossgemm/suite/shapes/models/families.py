"""Model families: their key names, and the defaults that transformers' config classes give them."""

from dataclasses import dataclass, field, replace

# Each size under the name used here, then under the other names that configs give it.
KEY_NAMES = {
    "hidden_size": ("n_embd", "dim"),
    "intermediate_size": ("n_inner", "hidden_dim"),
    "num_hidden_layers": ("n_layer", "n_layers"),
    "num_attention_heads": ("n_head", "n_heads"),
    "num_experts": ("num_local_experts", "n_routed_experts"),
    "num_experts_per_tok": ("experts_per_token",),
}


@dataclass(frozen=True)
class Family:
    # A size that is absent here is derived from the others where that is possible.
    defaults: dict[str, int] = field(default_factory=dict)
    gated: bool = True  # the MLP has a gate beside its up projection
    encoder: bool = False
    latent_attention: bool = False
    routed: bool = False  # some or all MLPs are mixtures of experts


def standard_sizes(
    hidden: int, ffn: int | None, layers: int, heads: int, kv: int | None, vocab: int, **more: int
) -> dict[str, int]:
    sizes = {
        "hidden_size": hidden,
        "intermediate_size": ffn,
        "num_hidden_layers": layers,
        "num_attention_heads": heads,
        "num_key_value_heads": kv,
        "vocab_size": vocab,
    }
    return {key: size for key, size in sizes.items() if size is not None} | more


def _routed(sizes: dict[str, int], experts: int, top_k: int, **more: int) -> Family:
    return Family(
        sizes | {"num_experts": experts, "num_experts_per_tok": top_k} | more, routed=True
    )


def _deepseek(sizes: dict[str, int], **more: int) -> Family:
    attention = {
        "q_lora_rank": 1536,
        "kv_lora_rank": 512,
        "qk_nope_head_dim": 128,
        "qk_rope_head_dim": 64,
        "v_head_dim": 128,
    }
    return Family(sizes | attention | more, latent_attention=True, routed=True)


_MISTRAL = Family(standard_sizes(4096, 14336, 32, 32, 8, 32000))
_QWEN2_VL = Family(standard_sizes(8192, 29568, 80, 64, 8, 152064))
_QWEN3 = Family(standard_sizes(4096, 22016, 32, 32, 32, 151936, head_dim=128))
_QWEN_MOE = standard_sizes(2048, 5632, 24, 16, 16, 151936, moe_intermediate_size=1408)
_BERT = Family(standard_sizes(768, 3072, 12, 12, None, 30522), gated=False, encoder=True)
_DEEPSEEK_V3 = _deepseek(
    standard_sizes(7168, 18432, 61, 128, None, 129280),
    num_experts=256,
    num_experts_per_tok=8,
    moe_intermediate_size=2048,
    n_shared_experts=1,
    first_k_dense_replace=3,
)

# By model_type. A multimodal model's text part goes by its parent's type, without "_text".
FAMILIES = {
    "llama": Family(standard_sizes(4096, 11008, 32, 32, None, 32000)),
    "llama4": _routed(
        standard_sizes(5120, 8192, 48, 40, 8, 202048, head_dim=128),
        16,
        1,
        intermediate_size_mlp=16384,
    ),
    "mistral": _MISTRAL,
    "ministral": _MISTRAL,
    "ministral3": Family(standard_sizes(4096, 14336, 34, 32, 8, 131072, head_dim=128)),
    "mixtral": _routed(_MISTRAL.defaults, 8, 2),
    "qwen2": Family(standard_sizes(4096, 22016, 32, 32, 32, 151936)),
    "qwen2_vl": _QWEN2_VL,
    "qwen2_5_vl": _QWEN2_VL,
    "qwen2_moe": _routed(_QWEN_MOE, 60, 4, shared_expert_intermediate_size=5632),
    "qwen3": _QWEN3,
    "qwen3_vl": _QWEN3,
    "qwen3_moe": _routed(
        standard_sizes(2048, 6144, 24, 32, 4, 151936), 128, 8, moe_intermediate_size=768
    ),
    "qwen3_vl_moe": _routed(_QWEN_MOE, 60, 4),
    "deepseek_v2": _deepseek(
        standard_sizes(4096, 11008, 32, 32, None, 102400),
        num_experts=64,
        moe_intermediate_size=1407,
        n_shared_experts=2,
    ),
    "deepseek_v3": _DEEPSEEK_V3,
    "kimi_k2": _DEEPSEEK_V3,
    "gpt_oss": _routed(standard_sizes(2880, 2880, 36, 64, 8, 201088, head_dim=64), 128, 4),
    "glm4_moe": _routed(
        standard_sizes(4096, 10944, 46, 96, 8, 151552),
        128,
        8,
        moe_intermediate_size=1408,
        n_shared_experts=1,
        first_k_dense_replace=1,
    ),
    "gemma": Family(standard_sizes(3072, 24576, 28, 16, 16, 256000, head_dim=256)),
    "gemma2": Family(standard_sizes(2304, 9216, 26, 8, 4, 256000, head_dim=256)),
    "gemma3": Family(standard_sizes(2304, 9216, 26, 8, 4, 262208, head_dim=256)),
    "phi": Family(standard_sizes(2048, 8192, 24, 32, None, 51200), gated=False),
    "phi3": Family(standard_sizes(3072, 8192, 32, 32, None, 32064)),
    "phimoe": _routed(standard_sizes(4096, 6400, 32, 32, 8, 32064), 16, 2),
    "gpt2": Family(standard_sizes(768, None, 12, 12, None, 50257), gated=False),
    "gptj": Family(standard_sizes(4096, None, 28, 16, None, 50400), gated=False),
    "gpt_neox": Family(standard_sizes(6144, 24576, 44, 64, None, 50432), gated=False),
    "starcoder2": Family(standard_sizes(3072, 12288, 30, 24, 2, 49152), gated=False),
    "bert": _BERT,
    "roberta": replace(_BERT, defaults=_BERT.defaults | {"vocab_size": 50265}),
    "xlm-roberta": _BERT,
    "distilbert": replace(_BERT, defaults=_BERT.defaults | {"num_hidden_layers": 6}),
}
