"""The models suite: a seeded draw of the built-in models' layers, and of token counts."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import cycle, pairwise
from random import Random

from crossgemm.suite.shapes.models.builtin import built_in
from crossgemm.suite.shapes.shape import Shape, for_family

# Each with the tensor and expert parallelism that it is commonly served with.
SERVED = (
    ("llama3-8b", 1, 1),
    ("llama3-70b", 8, 1),
    ("llama3-405b", 8, 1),
    ("qwen3-8b", 1, 1),
    ("qwen3-32b", 2, 1),
    ("qwen3-30b-a3b", 1, 1),
    ("qwen3-235b-a22b", 8, 8),
    ("mixtral-8x7b", 2, 1),
    ("deepseek-v3", 8, 8),
    ("gpt-oss-20b", 1, 1),
    ("gpt-oss-120b", 2, 2),
)
# The bands of tokens, each cut in four at equal ratios, so that no draw misses an end of one.
BANDS = (
    (1, 2, 4, 8, 17),
    (17, 28, 47, 78, 129),
    (129, 217, 364, 611, 1025),
    (1025, 1723, 2898, 4873, 8193),
)
MXFP4_EXPERTS = "weights=wmxfp4a16"


def draw_shapes(seed: int) -> tuple[tuple[Shape, ...], tuple[Shape, ...]]:
    """Four dense shapes a band, and two for each fused family.

    Only `random()` is called: Python keeps its sequence the same from version to version.
    """
    random = Random(seed)
    dense, experts = _pools()
    gated = [shape for shape in dense if shape.name.split()[0].endswith("gate_up")]
    routed = (replace(shape, also=MXFP4_EXPERTS) for shape in _draw(random, experts, per_band=2))
    return tuple(_draw(random, dense, per_band=4)), (
        *for_family("swiglu", _draw(random, gated, per_band=2)),
        *routed,
        *for_family("activation", _draw(random, gated, per_band=2)),
    )


def _pools() -> tuple[list[Shape], list[Shape]]:
    """The dense and the routed layers at one token. Layers of equal size are listed once."""
    dense: dict[object, Shape] = {}
    experts: dict[object, Shape] = {}
    for name, tp, ep in SERVED:
        model = built_in(name)
        for layer, shape in zip(model.layers, model.shapes([1], tp, ep), strict=True):
            if not layer.experts and not layer.name.endswith(("head", "router")):
                dense.setdefault((shape.n, shape.k), shape)
        for shape in model.fused_shapes([1], tp, ep):
            if shape.family == "moe":
                experts.setdefault((shape.n, shape.k, shape.experts), shape)
    return list(dense.values()), list(experts.values())


def _draw(random: Random, pool: Sequence[Shape], per_band: int) -> Iterator[Shape]:
    ranges = [pair for band in BANDS for pair in pairwise(band[:: 4 // per_band])]
    layers = sorted(pool, key=lambda _: random.random())
    for (low, high), shape in zip(ranges, cycle(layers)):
        tokens = low + int(random.random() * (high - low))
        # A lone layer is no part of a forward pass, so it has neither that name nor that count.
        yield replace(shape, m=shape.m * tokens, name=shape.name.replace(" tokens=1", ""), count=1)
