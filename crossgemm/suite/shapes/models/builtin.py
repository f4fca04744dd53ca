"""The models that --model knows by name, as their published configs give them."""

import re

from crossgemm.suite.shapes.models.layers import Layer, Model


def _attention(hidden: int, blocks: int, heads: int, kv_heads: int, size: int = 128) -> list[Layer]:
    units, kv = ("heads", heads), (kv_heads, 2 * size)
    return [
        Layer("qkv", hidden, (heads + 2 * kv_heads) * size, blocks, "n", units, kv),
        Layer("o", heads * size, hidden, blocks, "k", units),
    ]


def _mlp(hidden: int, blocks: int, width: int, prefix: str = "", *routing: int) -> list[Layer]:
    units = "intermediate features", width
    return [
        Layer(f"{prefix}gate_up", hidden, 2 * width, blocks, "n", units, None, *routing),
        Layer(f"{prefix}down", width, hidden, blocks, "k", units, None, *routing),
    ]


def _experts(hidden: int, blocks: int, width: int, experts: int, top_k: int) -> list[Layer]:
    router = Layer("router", hidden, experts, blocks)
    return [router, *_mlp(hidden, blocks, width, "experts_", experts, top_k)]


def _decoder(
    hidden: int, blocks: int, heads: tuple[int, ...], ffn: tuple[int, ...], vocabulary: int
) -> list[Layer]:
    """`heads`: query heads, KV heads and their size. `ffn`: the width, experts and top-k."""
    mlp = _experts(hidden, blocks, *ffn) if len(ffn) > 1 else _mlp(hidden, blocks, ffn[0])
    return [*_attention(hidden, blocks, *heads), *mlp, Layer("head", hidden, vocabulary, 1, "n")]


_DEEPSEEK_V3 = [
    Layer("q_a", 7168, 1536, 61),
    Layer("q_b", 1536, 128 * (128 + 64), 61, "n", ("heads", 128)),
    Layer("kv_a", 7168, 512 + 64, 61),
    Layer("kv_b", 512, 128 * (128 + 128), 61, "n", ("heads", 128)),
    Layer("o", 128 * 128, 7168, 61, "k", ("heads", 128)),
    *_mlp(7168, 3, 18432),
    *_experts(7168, 58, 2048, 256, 8),
    *_mlp(7168, 58, 2048, "shared_"),
    Layer("head", 7168, 129280, 1, "n"),
]
BUILT_IN = {
    "llama3-8b": _decoder(4096, 32, (32, 8), (14336,), 128256),
    "llama3-70b": _decoder(8192, 80, (64, 8), (28672,), 128256),
    "llama3-405b": _decoder(16384, 126, (128, 8), (53248,), 128256),
    "qwen3-8b": _decoder(4096, 36, (32, 8), (12288,), 151936),
    "qwen3-32b": _decoder(5120, 64, (64, 8), (25600,), 151936),
    "qwen3-30b-a3b": _decoder(2048, 48, (32, 4), (768, 128, 8), 151936),
    "qwen3-235b-a22b": _decoder(4096, 94, (64, 4), (1536, 128, 8), 151936),
    "mixtral-8x7b": _decoder(4096, 32, (32, 8), (14336, 8, 2), 32000),
    "deepseek-v3": _DEEPSEEK_V3,
    "gpt-oss-20b": _decoder(2880, 24, (64, 8, 64), (2880, 32, 4), 201088),
    "gpt-oss-120b": _decoder(2880, 36, (64, 8, 64), (2880, 128, 4), 201088),
}


def built_in(name: str) -> Model:
    return Model(name, tuple(BUILT_IN[name]))


def find_built_in(name: str) -> Model | None:
    """The model, however its name is spelled."""
    return next((built_in(known) for known in BUILT_IN if _letters(known) == _letters(name)), None)


def _letters(name: str) -> str:
    """Llama-3.1-8B is llama3-8b: the point releases kept their sizes."""
    return re.sub(r"^llama3\.[13]", "llama3", re.sub(r"[-_ ]", "", name.lower()))
