"""The models that --model knows by name, as their published configs give them."""

import re
from typing import Any

from crossgemm.suite.shapes.models.families import FAMILIES, standard_sizes
from crossgemm.suite.shapes.models.hf_config import model_from_config
from crossgemm.suite.shapes.models.layers import Model


def _config(
    model_type: str, hidden: int, ffn: int, layers: int, heads: int, kv: int, **more: int
) -> dict[str, Any]:
    defaults = FAMILIES[model_type].defaults
    vocab = 128256 if model_type == "llama" else defaults["vocab_size"]
    sizes = standard_sizes(hidden, ffn, layers, heads, kv, vocab, **more)
    return {"model_type": model_type, **defaults, **sizes}


BUILT_IN = {
    "llama3-8b": _config("llama", 4096, 14336, 32, 32, 8),
    "llama3-70b": _config("llama", 8192, 28672, 80, 64, 8),
    "llama3-405b": _config("llama", 16384, 53248, 126, 128, 8),
    "qwen3-8b": _config("qwen3", 4096, 12288, 36, 32, 8),
    "qwen3-32b": _config("qwen3", 5120, 25600, 64, 64, 8),
    "qwen3-30b-a3b": _config("qwen3_moe", 2048, 6144, 48, 32, 4, head_dim=128),
    "qwen3-235b-a22b": _config(
        "qwen3_moe", 4096, 12288, 94, 64, 4, head_dim=128, moe_intermediate_size=1536
    ),
    "mixtral-8x7b": _config("mixtral", 4096, 14336, 32, 32, 8),
    "deepseek-v3": _config("deepseek_v3", 7168, 18432, 61, 128, 128),
    "gpt-oss-20b": _config("gpt_oss", 2880, 2880, 24, 64, 8, num_experts=32),
    "gpt-oss-120b": _config("gpt_oss", 2880, 2880, 36, 64, 8),
}


def built_in(name: str) -> Model:
    return model_from_config(name, BUILT_IN[name])


def find_built_in(name: str) -> Model | None:
    """The model, however its name is spelled."""
    return next((built_in(known) for known in BUILT_IN if _letters(known) == _letters(name)), None)


def _letters(name: str) -> str:
    """Llama-3.1-8B is llama3-8b: the point releases kept their sizes."""
    return re.sub(r"^llama3\.[13]", "llama3", re.sub(r"[-_ ]", "", name.lower()))
