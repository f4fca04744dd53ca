"""A model's weights as a server runs them: fused, under common names, and counted over blocks."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from crossgemm.errors import InputError
from crossgemm.suite.shapes.models.layers import Layer, Split
from crossgemm.wording import counted


@dataclass(frozen=True)
class Weight:
    path: str  # in the model, such as "model.layers.3.self_attn.q_proj"
    n: int
    k: int
    style: str = ""  # in transformers' tensor-parallel plan, such as "colwise"
    experts: int = 0
    top_k: int = 0
    heads: int = 0  # of the attention that it is part of, if any
    head_dim: int = 0


def _by_module_name(roles: dict[str, str]) -> dict[str, str]:
    return {name: role for role, names in roles.items() for name in names.split()}


_ATTENTION = _by_module_name(
    {
        "q": "q_proj query q_lin",
        "k": "k_proj key k_lin",
        "v": "v_proj value v_lin",
        "qkv": "qkv_proj query_key_value c_attn Wqkv",
        "o": "o_proj out_proj dense c_proj out_lin Wo",
        "q_a": "q_a_proj",
        "q_b": "q_b_proj",
        "kv_a": "kv_a_proj_with_mqa",
        "kv_b": "kv_b_proj",
    }
)
_MLP = _by_module_name(
    {
        "gate": "gate_proj w1",
        "up": "up_proj gate_up_proj w3 fc1 c_fc fc_in dense_h_to_4h lin1 Wi input_linear"
        " intermediate.dense",
        "down": "down_proj w2 fc2 c_proj fc_out dense_4h_to_h lin2 Wo output_linear output.dense",
    }
)
# Modules that only group a block's usual layers. Inside any other, a q_proj is something else.
_PLAIN = {
    *("self_attn", "attn", "attention", "self_attention", "self", "output", "mixer", "experts"),
    *("mlp", "mlps", "feed_forward", "ffn", "intermediate", "block_sparse_moe", "moe"),
    *("shared_expert", "shared_experts", "shared_mlp"),
}
_ORDER = (
    *("q_a", "q_b", "q", "kv_a", "kv_b", "qkv", "qk", "o", "", "gate_up", "up", "down", "router"),
    *(f"{kind}_{role}" for kind in ("experts", "shared") for role in ("gate_up", "up", "down")),
    *("shared_router", "head_transform", "head"),
)


def layers_of(weights: Sequence[Weight]) -> tuple[Layer, ...]:
    experts = max((weight.experts for weight in weights), default=0)
    groups: dict[tuple[tuple[str, ...], str], dict[str, Weight]] = {}
    found: list[tuple[tuple[str, ...], Layer]] = []
    for weight in (weight for weight in weights if weight.n and weight.k):
        if weight.top_k > weight.experts and "shared" not in weight.path:
            raise InputError(
                f"num_experts_per_tok ({weight.top_k}) is above "
                f"the {counted(weight.experts, 'expert')}"
            )
        indices, parts = _locate(weight.path)
        kind, role = _role(weight, parts, experts)
        if kind is None or role in groups.get((indices, kind), ()):
            found.append((indices, _alone(role if kind is None else "_".join(parts), weight)))
        else:
            groups.setdefault((indices, kind), {})[role] = weight
    for (indices, kind), group in groups.items():
        layers = _attention(group) if kind == "attention" else _mlp(kind, group)
        found += [(indices, layer) for layer in layers]
    if not found:
        raise InputError("the model has no linear layers")
    return _counted(found)


def _locate(path: str) -> tuple[tuple[str, ...], list[str]]:
    """The block's number, with any within it, and the path inside the block."""
    parts = path.split(".")
    indices = tuple(part for part in parts if part.isdigit())
    start = parts.index(indices[0]) if indices else 0
    inside = [part for part in parts[start:] if not part.isdigit() and part != "model"]
    if inside[-1:] == ["linear"] and len(inside) > 1:  # a wrapper's
        inside.pop()
    return indices, inside or [parts[start - 1]]


def _role(weight: Weight, parts: list[str], experts: int) -> tuple[str | None, str]:
    """The group that it fuses in and its role there, or None and its name."""
    *parents, leaf = parts
    if weight.n == experts and not weight.experts and {"gate", "router"} & set(parts):
        return None, "router"
    if leaf == "shared_expert_gate":
        return None, "shared_router"
    if _PLAIN.issuperset(parents):
        if weight.heads and leaf in _ATTENTION:
            return "attention", _ATTENTION[leaf]
        if not weight.heads and (role := _MLP.get(".".join(parts[-2:])) or _MLP.get(leaf)):
            is_shared = any(part.startswith("shared") for part in parents)
            return "shared_" if is_shared else "experts_" if weight.experts else "", role
    own = [part for part in parents if part not in _PLAIN] or parents
    return None, re.sub("_proj(?![a-z])", "", "_".join([*own, leaf]))


def _alone(name: str, weight: Weight) -> Layer:
    """Split as transformers' plan says."""
    split: Split = "unplanned"
    if name == "head" or "colwise" in weight.style:
        split = "n"
    elif "rowwise" in weight.style:
        split = "k"
    elif weight.style or name.endswith(("router", "head_transform")):
        split = "none"
    features = weight.n if split == "n" else weight.k
    units = ("features", features) if split in ("n", "k") and name != "head" else None
    return Layer(name, weight.k, weight.n, 1, split, units, None, weight.experts, weight.top_k)


def _attention(group: dict[str, Weight]) -> Iterator[Layer]:
    """Split by heads, as servers do, also where transformers has no plan for the family."""
    any_weight, out = next(iter(group.values())), group.get("o")
    heads, size = any_weight.heads, any_weight.head_dim
    query = group.get("q")
    if query and "k" in group and query.k == group["k"].k:
        size = size or query.n // heads
        if query.n != 2 * heads * size:  # twice as wide, it holds the output's gate too
            heads = query.n // size
        roles = [role for role in "qkv" if role in group]
        kv_heads, width = group["k"].n // size, sum(group.pop(role).n for role in roles)
        yield _qkv("".join(roles), query.k, width, query.n, heads, kv_heads)
    elif "qkv" in group and out:
        fused = group.pop("qkv")
        kv_heads = (fused.n - out.k) * heads // (2 * out.k)
        yield _qkv("qkv", fused.k, fused.n, out.k, heads, kv_heads)
    for role, weight in group.items():
        if role.endswith("_a"):
            yield Layer(role, weight.k, weight.n, 1)
        else:
            yield Layer(role, weight.k, weight.n, 1, "k" if role == "o" else "n", ("heads", heads))


def _qkv(name: str, k: int, n: int, query_width: int, heads: int, kv_heads: int) -> Layer:
    if kv_heads < 1 or heads % kv_heads:
        raise InputError(
            f"num_key_value_heads ({kv_heads}) does not divide num_attention_heads ({heads})"
        )
    return Layer(name, k, n, 1, "n", ("heads", heads), (kv_heads, (n - query_width) // kv_heads))


def _mlp(prefix: str, group: dict[str, Weight]) -> Iterator[Layer]:
    gate, up, down = (group.get(role) for role in ("gate", "up", "down"))
    if gate and up and gate.k == up.k:
        up = replace(up, n=gate.n + up.n)
    if not (up and down and up.n in (down.k, 2 * down.k)) or (gate and up.n == down.k):
        yield from (_alone(prefix + role, weight) for role, weight in group.items())
        return
    units = "intermediate features", down.k
    pairs: tuple[tuple[str, Weight, Split], ...] = (
        ("up" if up.n == down.k else "gate_up", up, "n"),
        ("down", down, "k"),
    )
    for role, weight, split in pairs:
        layer = Layer(prefix + role, weight.k, weight.n, 1, split, units)
        if prefix == "shared_":  # where several are stacked, every token meets them all
            yield replace(layer, count=weight.experts or 1)
        else:
            yield replace(layer, experts=weight.experts, top_k=weight.top_k)


def _counted(found: list[tuple[tuple[str, ...], Layer]]) -> tuple[Layer, ...]:
    """Equal layers add up. A name's second size is named after the first block that has it."""
    counts: Counter[Layer] = Counter()
    names: dict[Layer, str] = {}
    for indices, layer in found:
        counts[layer] += layer.count
        if layer not in names:
            name = layer.name
            while name in names.values():
                name = f"block{''.join(indices[:1])}_{name}"
            names[layer] = name
    ordered = sorted(counts, key=lambda one: _ORDER.index(one.name if one.name in _ORDER else ""))
    return tuple(replace(layer, name=names[layer], count=counts[layer]) for layer in ordered)
