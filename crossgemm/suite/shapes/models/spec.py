"""A model whose layers are listed one by one."""

from typing import Any

from crossgemm.errors import InputError, located
from crossgemm.suite.shapes.models.fields import as_word, whole_number
from crossgemm.suite.shapes.models.layers import Layer, Model, Split
from crossgemm.suite.shapes.text import quote

_LAYER_KEYS = ("name", "k", "n", "count", "split", "experts", "top_k")
_SPLITS: dict[str, Split] = {"n": "n", "k": "k", "none": "none"}


def model_from_spec(name: str, document: dict[str, Any]) -> Model:
    _reject_unknown_keys(document, ("name", "layers"))
    entries = document["layers"]
    if not isinstance(entries, list) or not entries:
        raise InputError("layers must be a list with at least one layer")
    layers: dict[str, Layer] = {}
    for position, entry in enumerate(entries, 1):
        with located(f"layer {position}"):
            layer = _layer(entry)
            if layer.name in layers:
                raise InputError(f"an earlier layer is also named {quote(layer.name)}")
        layers[layer.name] = layer
    return Model(_name(document.get("name") or name), tuple(layers.values()))


def _layer(entry: object) -> Layer:
    if not isinstance(entry, dict):
        raise InputError(f"expected keys such as name, k and n, not {quote(entry)}")
    entry = {str(key).lower(): value for key, value in entry.items()}
    _reject_unknown_keys(entry, _LAYER_KEYS)
    entry = {key: value for key, value in entry.items() if value is not None}
    routing = ("experts", "top_k") if entry.keys() & {"experts", "top_k"} else ()
    if missing := [key for key in ("name", "k", "n", *routing) if key not in entry]:
        raise InputError(f"{' and '.join(missing)} missing")
    sizes = {key: whole_number(entry.get(key, 1), key) for key in ("k", "n", "count", *routing)}
    experts, top_k = sizes.get("experts", 0), sizes.get("top_k", 0)
    if top_k > experts:
        raise InputError(f"top_k ({top_k}) is above experts ({experts})")
    stated = entry.get("split", "none")
    split = _SPLITS.get(stated.lower()) if isinstance(stated, str) else None
    if not split:
        raise InputError(f"split must be n, k or none, not {quote(stated)}")
    units = None if split == "none" else ("features", sizes[split])
    name, k, n, count = _name(entry["name"]), sizes["k"], sizes["n"], sizes["count"]
    return Layer(name, k, n, count, split, units, experts=experts, top_k=top_k)


def _name(value: object) -> str:
    if not isinstance(value, str | int) or not str(value).strip():
        raise InputError(f"name must be text, not {quote(value)}")
    return as_word(str(value))


def _reject_unknown_keys(values: dict[str, Any], known: tuple[str, ...]) -> None:
    for key in values:
        if key.isdigit():  # YAML reads {k: 14,336} as k: 14, and a key 336
            raise InputError(f"{quote(key)} stands alone; write sizes with no commas in them")
        if key not in known:
            raise InputError(f"unknown key {quote(key)}; the keys are {', '.join(known)}")
