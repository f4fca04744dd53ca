"""Layers, and how tokens, tensor parallelism and expert parallelism turn them into shapes."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

from crossgemm.backends.configs.tiling import ceil_div
from crossgemm.errors import InputError
from crossgemm.suite.shapes.shape import Shape, expert_options, flag_unrunnable, for_family
from crossgemm.wording import counted

# The dimension that tensor parallelism divides. "unplanned": the model does not say, so neither.
Split = Literal["n", "k", "none", "unplanned"]


@dataclass(frozen=True)
class Layer:
    """A whole weight matrix, taking K features to N."""

    name: str
    k: int
    n: int
    count: int  # calls per forward pass
    split: Split = "none"
    # What that dimension is dealt out in, and how many there are. Without it, it is padded to fit.
    units: tuple[str, int] | None = None
    # In a fused qkv, whose units are its query heads: the KV heads, and the features of each.
    kv: tuple[int, int] | None = None
    experts: int = 0
    top_k: int = 0


@dataclass(frozen=True)
class Model:
    name: str
    layers: tuple[Layer, ...]

    def shapes(self, tokens: Sequence[int], tp: int = 1, ep: int = 1) -> list[Shape]:
        """One GPU's GEMMs in a forward pass over each number of tokens."""
        if tp < 1 or ep < 1:
            raise InputError("--tp and --ep must be at least 1")
        if ep > 1 and not any(layer.experts for layer in self.layers):
            raise InputError(f"--ep {ep}: {self.name} has no experts")
        if tp > 1 and (whole := [one.name for one in self.layers if one.split == "unplanned"]):
            warnings.warn(
                f"{self.name}: transformers has no tensor-parallel plan for {', '.join(whole)},"
                " so each GPU holds them whole",
                stacklevel=1,
            )
        return [self._shape(layer, size, tp, ep) for size in tokens for layer in self.layers]

    def fused_shapes(self, tokens: Sequence[int], tp: int = 1, ep: int = 1) -> list[Shape]:
        """The layers that each fused family can run."""
        found: list[Shape] = []
        for size in tokens:
            for layer, shape in zip(self.layers, self.shapes([size], tp, ep), strict=True):
                whole = replace(shape, m=_routed_rows(layer, size, ep), batch=1, grouped=None)
                if layer.name.endswith("gate_up"):
                    one_expert = replace(whole, m=shape.m, count=shape.count * shape.batch)
                    found += for_family("swiglu", [one_expert])
                    found += for_family("activation", [flag_unrunnable(whole)])
                if shape.grouped:
                    found.append(shape.grouped)
        return found

    def _shape(self, layer: Layer, tokens: int, tp: int, ep: int) -> Shape:
        m, batch = self._rows_and_batch(layer, tokens, ep)
        # Experts that are dealt out among GPUs stay whole.
        n, k = self._shard(layer, 1 if layer.experts and ep > 1 else tp)
        degrees = "".join(f" {key}={size}" for key, size in (("tp", tp), ("ep", ep)) if size > 1)
        name = f"{self.name}/{layer.name} tokens={tokens}{degrees}"
        shape = Shape(m, n, k, batch, name=name, count=layer.count)
        if layer.experts:
            # Of a token's experts, one GPU holds its share.
            fixed = f"{expert_options(layer.name)} top_k={ceil_div(layer.top_k, ep)}".strip()
            rows, experts = _routed_rows(layer, tokens, ep), layer.experts // ep
            grouped = replace(shape, m=rows, batch=1, family="moe", experts=experts, fixed=fixed)
            shape = replace(shape, grouped=flag_unrunnable(grouped))
        return flag_unrunnable(shape)

    def _rows_and_batch(self, layer: Layer, tokens: int, ep: int) -> tuple[int, int]:
        if not layer.experts:
            return tokens, 1
        if layer.experts % ep:
            raise InputError(
                f"--ep {ep} does not divide {self.name}'s {counted(layer.experts, 'expert')}"
            )
        rows = _routed_rows(layer, tokens, ep)
        active = min(rows, layer.experts // ep)
        return ceil_div(rows, active), active

    def _shard(self, layer: Layer, tp: int) -> tuple[int, int]:
        """N and K on one of `tp` GPUs."""
        if layer.split not in ("n", "k"):
            return layer.n, layer.k
        if layer.units:
            unit, total = layer.units
            where = f"of {self.name}/{layer.name}"
            if total % tp:
                raise InputError(f"--tp {tp} does not divide the {total} {unit} {where}")
            if layer.kv:
                kv_heads, kv_features = layer.kv
                if kv_heads % tp and tp % kv_heads:
                    raise InputError(
                        f"--tp {tp} is neither a divisor nor a multiple"
                        f" of the {kv_heads} KV heads {where}"
                    )
                # With more GPUs than KV heads, each GPU holds a copy of one.
                query = layer.n - kv_heads * kv_features
                return query // tp + ceil_div(kv_heads, tp) * kv_features, layer.k
        if layer.split == "n":
            return ceil_div(layer.n, tp), layer.k
        return layer.n, ceil_div(layer.k, tp)


def _routed_rows(layer: Layer, tokens: int, ep: int) -> int:
    return ceil_div(tokens * layer.top_k, ep) if layer.experts else tokens
