"""A script: build a config's text model on the meta device, and list its GEMM weights.

It reads the config from stdin and writes JSON. It runs in a process of its own, since its caller
has no torch, and it imports nothing of crossgemm.
"""

import inspect
import json
import re
import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import redirect_stdout
from typing import Any

import torch
import transformers
from torch import nn

TEXT_SECTIONS = ("thinker_config", "text_config", "llm_config", "language_config")
_HAS_HEAD = re.compile("CausalLM|LMHead|ConditionalGeneration|MaskedLM|PreTraining")
_SIZE = re.compile(r".*(_size|_dim|_rank|layers?|heads?|experts|per_tok|_embd)|dim|d_model")
_NOT_A_SIZE = re.compile("window|chunk|conv|position|nextn|mtp")
_NOT_TEXT = re.compile("pooler|image|vision|visual|audio")
_NO_GEMM = re.compile("bias|A_log|norm|conv|embed", re.IGNORECASE)
# Families whose own code only subclasses one that transformers has.
_SAME_LAYERS = {"kimi_k2": "deepseek_v3", "mimo": "qwen2"}
_EXPERT_COUNTS = ("num_experts", "num_local_experts", "n_routed_experts")


class Refusal(Exception):
    pass


def describe(document: dict[str, Any]) -> dict[str, Any]:
    """The text model's weights and heads, and remarks for the user; or a refusal."""
    transformers.logging.set_verbosity_error()
    remarks: list[str] = []
    try:
        config, stated = _text_config(document, remarks)
        is_nested = stated is not document
        if is_nested or "vision_config" in document:
            remarks.append("only the text model is listed")
        weights = _weights(config, document.get("architectures"), is_nested, remarks)
        _check_experts(stated, weights)
    except Refusal as refusal:
        return {"refusal": str(refusal)}
    except Exception as error:  # a model's constructor may raise anything at a bad size
        cause = " ".join(f"{type(error).__name__}: {error}".split())[:300]
        return {"refusal": f"transformers {transformers.__version__} cannot build it ({cause})"}
    if taken := _defaults_taken(config, stated):
        remarks.append(f"not in the config, so taken from transformers' defaults: {taken}")
    return {"weights": weights, "remarks": remarks}


def _text_config(document: dict[str, Any], remarks: list[str]) -> tuple[Any, dict[str, Any]]:
    """The text model's config, and the part of the document that states it."""
    key = next((key for key in TEXT_SECTIONS if isinstance(document.get(key), dict)), None)
    model_type = str(document.get("model_type") or "").strip().lower()
    kind = _known(model_type)
    if key and not (kind and key == "text_config" and key in kind.sub_configs):
        if not kind and "auto_map" in document[key]:  # its own code may add to a known family
            raise _unknown(model_type)
        return _text_config({"model_type": model_type} | document[key], remarks)
    kind = kind or _by_architecture(model_type, document.get("architectures"), remarks)
    stated = document[key] if key else document
    # A padding token beyond a reduced vocabulary would stop the build.
    values = _without_code(stated) | {"pad_token_id": 0}
    if not key:
        values.pop("model_type", None)
    if "text_config" in kind.sub_configs:  # which would ignore sizes outside that section
        if (own := values.get("model_type")) and not _known(own):
            del values["model_type"]
            if kind.sub_configs["text_config"] is transformers.AutoConfig:
                return _text_config(stated, remarks)
        values = {"text_config": values}
    return kind.from_dict(values).get_text_config(decoder=True), stated


def _known(model_type: str) -> Any:
    mapping: Any = transformers.CONFIG_MAPPING
    model_type = model_type if model_type in mapping else _SAME_LAYERS.get(model_type, "")
    return mapping[model_type] if model_type in mapping else None  # noqa: SIM401  # get() is not lazy


def _by_architecture(model_type: str, architectures: object, remarks: list[str]) -> Any:
    """Servers pick the class by this name. Llama's proves nothing, as many others borrow it."""
    for name in architectures if isinstance(architectures, list) else ():
        kind = getattr(getattr(transformers, str(name), None), "config_class", None)
        if kind and not (model_type and kind.model_type == "llama"):
            remarks.append(f"read as {kind.model_type}, since its architecture is {name}")
            return kind
    raise _unknown(model_type)


def _unknown(model_type: str) -> Refusal:
    if not model_type:
        return Refusal("model_type is missing")
    return Refusal(
        f"transformers {transformers.__version__} does not know model_type {model_type[:60]!r}."
        " Upgrade it, or name a model_type with the same layers"
    )


def _without_code(values: Any) -> Any:
    """These keys would have transformers load a repository's code, a kernel or a quantizer."""
    if not isinstance(values, dict):
        return values
    return {
        key: _without_code(value)
        for key, value in values.items()
        if not re.search("auto_map|_implementation|quantization_config|custom_pipelines", key)
    }


def _weights(
    config: Any, architectures: object, is_nested: bool, remarks: list[str]
) -> list[dict[str, Any]]:
    if config.is_encoder_decoder or getattr(config, "add_cross_attention", False):
        raise Refusal("cross-attention is not supported")
    if vars(config).get("head_dim", 0) is None:  # some families build only if it is stated
        config.head_dim = config.hidden_size // config.num_attention_heads
    kind = type(config)
    is_encoder = kind in transformers.MODEL_FOR_MASKED_LM_MAPPING
    # Multimodal wrappers have names of every kind.
    has_head = (
        is_nested or _HAS_HEAD.search(str(architectures)) if architectures else not is_encoder
    )
    builder: Any = transformers.AutoModel
    if not has_head:
        remarks.append("architectures names no language-model head, so no head is listed")
    elif is_encoder:
        builder = transformers.AutoModelForMaskedLM
    elif kind in transformers.MODEL_FOR_CAUSAL_LM_MAPPING:
        builder = transformers.AutoModelForCausalLM
    with torch.device("meta"):
        if builder is transformers.AutoModel and kind not in transformers.MODEL_MAPPING:
            # The text part of some multimodal models is known by its name alone.
            own = getattr(transformers, kind.__name__.removesuffix("Config") + "Model")
            model = own._from_config(config, attn_implementation="eager")
        else:
            model = builder.from_config(
                config, trust_remote_code=False, attn_implementation="eager"
            )
    _check_blocks(model, config)
    weights = list(_each_weight(model, config))
    if has_head and not any(weight["path"] == "head" for weight in weights):
        n, k = model.get_input_embeddings().weight.shape
        weights.append({"path": "head", "n": n, "k": k})
    return weights


def _check_blocks(model: nn.Module, config: Any) -> None:
    """A weight counts as one call, which is false of a model that loops over its blocks."""
    modules = dict(model.named_modules(remove_duplicate=False))
    counts = {len(module) for module in modules.values() if isinstance(module, nn.ModuleList)}
    counts |= set(Counter(map(type, modules.values())).values())
    if getattr(config, "num_hidden_layers", None) not in counts:
        raise Refusal("it reuses blocks, so the calls of each are unknown")
    if any(re.search("cross_?att|encoder_attn", path) for path in modules):
        raise Refusal("cross-attention is not supported")
    if any(re.search(r"experts\.(expert_)?\d", path) for path in modules):
        raise Refusal("its experts are separate modules, whose routing is unknown")


def _each_weight(model: Any, config: Any) -> Iterator[dict[str, Any]]:
    modules = dict(model.named_modules(remove_duplicate=False))
    head, plan = model.get_output_embeddings(), model.tp_plan or {}
    base = set(model.base_model.modules())
    counted, unread = 0, Counter[str]()
    for path, module in modules.items():
        if _NOT_TEXT.search(path) or isinstance(module, nn.Embedding):
            continue
        for name, parameter in module.named_parameters(recurse=False):
            where = path if name == "weight" else f"{path}.{name}"
            if sizes := _sizes(module, name, parameter):
                counted += parameter.numel()
                style = plan.get(re.sub(r"\.\d+\b", ".*", where), "")
                if module is head or module not in base:
                    where = "head" if module is head else "head_transform"
                routing = {"top_k": _top_k(modules, path, config)} if "experts" in sizes else {}
                attention = _attention(modules, path, config)
                yield {"path": where, "style": style, **sizes, **routing, **attention}
            elif parameter.dim() > 1 and not _NO_GEMM.search(f"{type(module).__name__} {name}"):
                unread[name] += parameter.numel()
    if unread.total() > counted / 100:
        raise Refusal(f"its parameters {', '.join(unread)} belong to no linear layer or expert")


def _sizes(module: nn.Module, name: str, parameter: torch.Tensor) -> dict[str, int] | None:
    kind = type(module).__name__
    if "bias" in name:
        return None
    if parameter.dim() == 3 and kind.endswith("Experts"):
        experts, n, k = parameter.shape
        # Experts that do not state their layout are [E,K,N] if only that makes down follow up.
        up, down = (getattr(module, key, None) for key in ("gate_up_proj", "down_proj"))
        by_shape = up is not None and down is not None and up.shape[2] == 2 * down.shape[1]
        if getattr(module, "is_transposed", by_shape):
            n, k = k, n
        return {"n": n, "k": k, "experts": experts}
    if parameter.dim() != 2:
        return None
    rows, columns = parameter.shape
    if isinstance(module, transformers.Conv1D):
        return {"n": columns, "k": rows}
    # Routers and hyper-connections ("fn") hold a bare matrix, and call F.linear on it.
    is_linear = isinstance(module, nn.Linear) or kind.endswith("Router") or name.endswith("fn")
    return {"n": rows, "k": columns} if is_linear else None


def _ancestors(modules: dict[str, nn.Module], path: str) -> Iterator[nn.Module]:
    while path := path.rpartition(".")[0]:
        yield modules[path]


def _attention(modules: dict[str, nn.Module], path: str, config: Any) -> dict[str, int]:
    for module in _ancestors(modules, path):
        if re.search("Attention|MLA$", type(module).__name__):
            heads = getattr(getattr(module, "config", config), "__dict__", {}).get(
                "num_attention_heads"
            )
            heads = getattr(module, "num_heads", None) or heads or config.num_attention_heads
            return {"heads": heads, "head_dim": getattr(module, "head_dim", None) or 0}
    return {}


def _top_k(modules: dict[str, nn.Module], path: str, config: Any) -> int:
    """From the router beside the experts, as configs have many names for it."""
    for module in next(_ancestors(modules, path)).modules():
        if isinstance(top_k := getattr(module, "top_k", None), int):
            return top_k
    for key in ("num_experts_per_tok", "top_k_experts"):
        if top_k := getattr(config, key, None):
            return int(top_k)
    raise Refusal("num_experts_per_tok is missing")


def _check_experts(stated: dict[str, Any], weights: list[dict[str, Any]]) -> None:
    """transformers ignores a key that the family has no use for."""
    built = {weight["experts"] for weight in weights if "experts" in weight}
    for key in _EXPERT_COUNTS:
        if isinstance(count := stated.get(key), int) and count > 1 and count not in built:
            has = max(built, default="no")
            raise Refusal(f"{key} is {count}, but transformers builds it with {has} experts")


def _defaults_taken(config: Any, stated: dict[str, Any]) -> str:
    aliases = config.attribute_map
    given = {*stated, *(aliases.get(key) for key in stated)}
    return ", ".join(
        f"{key}={parameter.default}"
        for key, parameter in inspect.signature(type(config).__init__).parameters.items()
        if type(parameter.default) is int and parameter.default == vars(config).get(key)
        if key not in given and aliases.get(key, key) not in given
        if parameter.default and _SIZE.fullmatch(key) and not _NOT_A_SIZE.search(key)
    )


if __name__ == "__main__":
    with redirect_stdout(sys.stderr):
        answer = describe(json.load(sys.stdin))
    json.dump(answer, sys.stdout)
