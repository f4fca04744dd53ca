"""The layers that a Hugging Face config describes."""

import re
import warnings
from typing import Any

from crossgemm.errors import InputError
from crossgemm.suite.shapes.models.families import FAMILIES, KEY_NAMES, Family
from crossgemm.suite.shapes.models.fields import whole_number
from crossgemm.suite.shapes.models.layers import Layer, Model
from crossgemm.suite.shapes.text import quote

MAX_BLOCKS = 10_000

_TEXT_SECTIONS = ("thinker_config", "text_config", "llm_config", "language_config")
# Keys that show a model of an unknown family to be more than a stack of Llama's blocks.
_OTHER_STRUCTURE = re.compile(
    r"expert|moe|mamba|ssm|hybrid|^linear_|lora_rank|^conv_|coder_layers|cross_att|per_layer"
    r"|multi_query|kv_heads|kv_channels|kv_shared|block_configs"
)
_HAS_VOCABULARY_HEAD = re.compile("CausalLM|LMHead|ConditionalGeneration|MaskedLM|PreTraining")


class _Config:
    """A config's sizes under one set of names. It remembers which were the family's defaults."""

    def __init__(self, values: dict[str, Any], family: Family) -> None:
        self.values = values
        self.family = family
        self.defaulted: dict[str, int] = {}

    def optional(self, key: str, least: int = 1) -> int | None:
        """None where the config says null, or says nothing and the family has no default."""
        names = [name for name in (key, *KEY_NAMES.get(key, ())) if name in self.values]
        if not names and key in self.family.defaults:
            self.defaulted[key] = self.family.defaults[key]
            return self.defaulted[key]
        stated = {
            whole_number(self.values[name], name, least)
            for name in names
            if self.values[name] is not None
        }
        if len(stated) > 1:
            raise InputError(f"{' and '.join(names)} disagree")
        return stated.pop() if stated else None

    def size(self, key: str) -> int:
        size = self.optional(key)
        if size is None:
            raise InputError(f"{key} is missing")
        return size

    def block_indices(self, key: str) -> set[int]:
        indices = self.values.get(key) or []
        if not isinstance(indices, list):
            raise InputError(f"{key} must be a list of layer numbers, not {quote(indices)}")
        return {whole_number(index, f"each of {key}", least=0) for index in indices}


def model_from_config(name: str, document: dict[str, Any]) -> Model:
    values = _text_section(document)
    family, remarks = _find_family(values)
    config = _Config(values, family)
    blocks = config.size("num_hidden_layers")
    if blocks > MAX_BLOCKS:
        raise InputError(f"num_hidden_layers is above the limit of {MAX_BLOCKS}")
    routed = _count_routed_blocks(config, blocks)

    layers = (_latent_attention if family.latent_attention else _attention)(config, blocks)
    if routed < blocks:
        layers += _mlp(config, "", _dense_width(config), blocks - routed)
    if routed:
        layers += _experts(config, routed)
    if _has_vocabulary_head(document, family):
        layers += _head(config)
    else:
        remarks.append("architectures names no language-model head, so no head is listed")

    if values is not document or "vision_config" in document:
        remarks.append("only the text model is listed")
    if config.defaulted:
        taken = ", ".join(f"{key}={size}" for key, size in config.defaulted.items())
        remarks.append(f"not in the config, so taken from transformers' defaults: {taken}")
    for remark in remarks:
        warnings.warn(f"{name}: {remark}", stacklevel=1)
    return Model(name, tuple(layers))


def _text_section(values: dict[str, Any]) -> dict[str, Any]:
    for key in _TEXT_SECTIONS:
        if isinstance(values.get(key), dict):
            values = {"model_type": values.get("model_type")} | values[key]
    return values


def _find_family(values: dict[str, Any]) -> tuple[Family, list[str]]:
    """The family, and what had to be assumed about it."""
    model_type = values.get("model_type") or ""
    if not isinstance(model_type, str):
        raise InputError(f"model_type must be text, not {quote(model_type)}")
    family = FAMILIES.get(model_type.strip().lower().removesuffix("_text"))
    if values.get("is_encoder_decoder") or values.get("add_cross_attention"):
        raise InputError("cross-attention is not supported; list the layers in a YAML spec")
    if family:
        routing = [key for key in ("num_experts", *KEY_NAMES["num_experts"]) if values.get(key)]
        if routing and not family.routed:
            raise InputError(
                f"{routing[0]} is set, but model_type {quote(model_type)} has no experts;"
                " list the layers in a YAML spec"
            )
        return family, []
    unknown = (
        f"model_type {quote(model_type)} is unknown" if model_type else "model_type is missing"
    )
    if keys := [
        key for key, value in values.items() if value and _OTHER_STRUCTURE.search(str(key))
    ]:
        raise InputError(
            f"{unknown}, and its layers cannot be worked out from {quote(keys)};"
            " list them in a YAML spec"
        )
    needed = ("hidden_size", "intermediate_size", "num_hidden_layers", "num_attention_heads")
    if missing := [key for key in (*needed, "vocab_size") if values.get(key) is None]:
        raise InputError(
            f"{unknown}, and there is no {', '.join(missing)}; list the layers in a YAML spec"
        )
    return Family(), [f"{unknown}; assuming Llama's layers, with a gated MLP"]


def _attention(config: _Config, count: int) -> list[Layer]:
    hidden, heads = config.size("hidden_size"), config.size("num_attention_heads")
    kv_heads = config.optional("num_key_value_heads") or heads
    if heads % kv_heads:
        raise InputError(
            f"num_key_value_heads ({kv_heads}) does not divide num_attention_heads ({heads})"
        )
    head_dim = config.optional("head_dim")
    if head_dim is None:
        if hidden % heads:
            raise InputError(
                f"there is no head_dim, and {heads} heads do not divide hidden_size ({hidden})"
            )
        head_dim = hidden // heads
    units = ("heads", heads)
    return [
        Layer("qkv", hidden, (heads + 2 * kv_heads) * head_dim, count, "n", units, kv_heads),
        Layer("o", heads * head_dim, hidden, count, "k", units),
    ]


def _latent_attention(config: _Config, count: int) -> list[Layer]:
    hidden, heads = config.size("hidden_size"), config.size("num_attention_heads")
    plain, rotary = config.size("qk_nope_head_dim"), config.size("qk_rope_head_dim")
    kv_rank, value = config.size("kv_lora_rank"), config.size("v_head_dim")
    units, query_width = ("heads", heads), heads * (plain + rotary)
    if q_rank := config.optional("q_lora_rank", least=0):
        query = [
            Layer("q_a", hidden, q_rank, count),
            Layer("q_b", q_rank, query_width, count, "n", units),
        ]
    else:
        query = [Layer("q", hidden, query_width, count, "n", units)]
    return [
        *query,
        Layer("kv_a", hidden, kv_rank + rotary, count),
        Layer("kv_b", kv_rank, heads * (plain + value), count, "n", units),
        Layer("o", heads * value, hidden, count, "k", units),
    ]


def _dense_width(config: _Config) -> int:
    if "intermediate_size_mlp" in config.family.defaults:
        return config.size("intermediate_size_mlp")
    if "intermediate_size" in config.family.defaults:
        return config.size("intermediate_size")
    return config.optional("intermediate_size") or 4 * config.size("hidden_size")  # as in GPT-2


def _mlp(
    config: _Config, prefix: str, width: int, count: int, experts: int = 0, top_k: int = 0
) -> list[Layer]:
    hidden, units = config.size("hidden_size"), ("intermediate features", width)
    up, up_width = ("gate_up", 2 * width) if config.family.gated else ("up", width)
    return [
        Layer(prefix + up, hidden, up_width, count, "n", units, experts=experts, top_k=top_k),
        Layer(prefix + "down", width, hidden, count, "k", units, experts=experts, top_k=top_k),
    ]


def _count_routed_blocks(config: _Config, blocks: int) -> int:
    """Each family has its own keys for this, and none of them clash."""
    if not config.family.routed or not config.optional("num_experts", least=0):
        return 0
    if config.values.get("moe_layers") is not None:
        return len(config.block_indices("moe_layers") & set(range(blocks)))
    first = config.optional("first_k_dense_replace", least=0) or 0
    period = config.optional("moe_layer_freq") or 1
    step = config.optional("decoder_sparse_step") or config.optional("interleave_moe_layer_step")
    dense = config.block_indices("mlp_only_layers")
    return sum(
        index % period == 0 and (index + 1) % (step or 1) == 0 and index not in dense
        for index in range(first, blocks)
    )


def _experts(config: _Config, count: int) -> list[Layer]:
    hidden, keys = config.size("hidden_size"), config.family.defaults
    experts, top_k = config.size("num_experts"), config.size("num_experts_per_tok")
    if top_k > experts:
        raise InputError(f"num_experts_per_tok ({top_k}) is above the {experts} experts")
    has_own_width = "moe_intermediate_size" in keys
    width = config.size("moe_intermediate_size" if has_own_width else "intermediate_size")
    layers = [
        Layer("router", hidden, experts, count),
        *_mlp(config, "experts_", width, count, experts, top_k),
    ]
    if "shared_expert_intermediate_size" in keys:  # Qwen2 weighs its shared expert by a gate
        if shared_width := config.optional("shared_expert_intermediate_size", least=0):
            layers += _mlp(config, "shared_", shared_width, count)
            layers.append(Layer("shared_router", hidden, 1, count))
    elif "intermediate_size_mlp" in keys:  # Llama 4 always has one
        layers += _mlp(config, "shared_", width, count)
    elif shared := config.optional("n_shared_experts", least=0):
        layers += _mlp(config, "shared_", shared * width, count)
    return layers


def _has_vocabulary_head(document: dict[str, Any], family: Family) -> bool:
    architectures = document.get("architectures")
    if not architectures:
        return not family.encoder
    # Multimodal wrappers have names of every kind.
    if any(document.get(key) for key in _TEXT_SECTIONS):
        return True
    names = architectures if isinstance(architectures, list) else [architectures]
    return any(isinstance(name, str) and _HAS_VOCABULARY_HEAD.search(name) for name in names)


def _head(config: _Config) -> list[Layer]:
    hidden = config.size("hidden_size")
    head = Layer("head", hidden, config.size("vocab_size"), 1, "n")
    return [Layer("head_transform", hidden, hidden, 1), head] if config.family.encoder else [head]
