"""The named suites. Changing a suite's shapes raises its version, so that equal names compare."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

from crossgemm.errors import InputError
from crossgemm.suite.shapes.draw import draw_shapes
from crossgemm.suite.shapes.models.builtin import built_in
from crossgemm.suite.shapes.shape import Shape, expert_options, for_family

DEFAULT_DRAW = 0

HEADLINE = (
    Shape(1, 4096, 4096),
    Shape(16, 8192, 8192),
    Shape(16, 28672, 4096),
    Shape(128, 8192, 8192),
    Shape(256, 16384, 16384),
    Shape(1024, 4096, 4096),
    Shape(4096, 4096, 4096),
    Shape(4096, 4096, 14336),
    Shape(8192, 8192, 8192),
)
_QUICK = (*HEADLINE, Shape(777, 2880, 2880))
_QUICK_FUSED = (
    *for_family(
        "swiglu",
        [
            Shape(1, 7168, 8192, name="llama3-70b/gate_up tp=8"),
            Shape(16, 28672, 4096, name="llama3-8b/gate_up"),
            Shape(16, 4096, 7168, name="deepseek-v3/shared_gate_up"),
            Shape(2048, 1536, 2048, name="qwen3-30b-a3b/experts_gate_up"),
            Shape(4096, 4096, 7168, name="deepseek-v3/shared_gate_up"),
            Shape(4096, 28672, 4096, name="llama3-8b/gate_up"),
        ],
    ),
    *(
        Shape(m, n, k, name=name, family="moe", experts=experts)
        for name, rows, n, k, experts in (
            ("mixtral-8x7b/experts_gate_up tp=2", (32, 8192), 14336, 4096, 8),
            ("qwen3-30b-a3b/experts_gate_up", (512, 32768), 1536, 2048, 128),
            ("deepseek-v3/experts_down ep=8", (128, 16384), 7168, 2048, 32),
        )
        for m in rows
    ),
    *(
        Shape(m, n, 0, name=name, family="activation")
        for name, rows, n in (
            ("llama3-8b/gate_up", (16, 4096), 28672),
            ("qwen3-30b-a3b/experts_gate_up", (32768,), 1536),
            ("deepseek-v3/experts_gate_up", (128, 16384), 4096),
        )
        for m in rows
    ),
)
_SMOKE_FUSED = (
    *for_family("swiglu", [Shape(1, 256, 256), Shape(77, 256, 208)]),
    *for_family("moe", [Shape(8, 256, 128, experts=4), Shape(77, 144, 208, experts=5)]),
    *for_family("activation", [Shape(32, 256, 0), Shape(77, 192, 0)]),
)

# Each with the tensor and expert parallelism that it is commonly served with.
_FULL_MODELS = (
    ("llama3-8b", 1, 1),
    ("llama3-70b", 8, 1),
    ("qwen3-30b-a3b", 1, 1),
    ("gpt-oss-20b", 1, 1),
    ("deepseek-v3", 8, 8),
)
_FULL_TOKENS = (16, 4096)
_MODEL_LAYERS = tuple(
    replace(shape, grouped=None)  # its batched GEMMs; the grouped ones are among the fused layers
    for name, tp, ep in _FULL_MODELS
    for shape in built_in(name).shapes(_FULL_TOKENS, tp, ep)
)
_FUSED_LAYERS = tuple(
    shape
    for name, tp, ep in _FULL_MODELS
    for shape in built_in(name).fused_shapes(_FULL_TOKENS, tp, ep)
)
_M_SWEEP = tuple(
    Shape(m, 4096, 4096)
    for m in sorted({2**power + offset for power in range(1, 16) for offset in (-1, 0, 1)})
    if m <= 32768
)


def _by_layer(shapes: Iterable[Shape]) -> tuple[Shape, ...]:
    """Routed layers with the options that their names decide, and the workload's own top-k."""
    return tuple(
        replace(shape, fixed=expert_options(shape.name.split()[0])) if shape.experts else shape
        for shape in shapes
    )


@dataclass(frozen=True)
class Suite:
    name: str
    version: int
    description: str
    shapes: tuple[Shape, ...]  # for the GEMM workloads
    fused: tuple[Shape, ...]
    draw: int | None = None

    @property
    def every_shape(self) -> tuple[Shape, ...]:
        return *for_family("gemm", self.shapes), *self.fused

    @property
    def id(self) -> str:
        return f"{self.name}@{self.version}" + ("" if self.draw is None else f" draw={self.draw}")


def _models_suite(draw: int) -> Suite:
    description = "served models' layers in four bands of tokens, as --draw picks them"
    return Suite("models", 1, description, *draw_shapes(draw), draw)


SUITES = {
    suite.name: suite
    for suite in (
        Suite(
            "smoke",
            2,
            "small enough for the interpreter",
            (Shape(1, 128, 256), Shape(128, 256, 256), Shape(77, 144, 208)),
            _SMOKE_FUSED,
        ),
        Suite(
            "quick",
            2,
            "nine shapes from decode to prefill, a ragged one, and layers for the fused workloads",
            _QUICK,
            _by_layer(_QUICK_FUSED),
        ),
        Suite(
            "full",
            2,
            "quick, five models' layers and a sweep of M around each power of two",
            tuple(dict.fromkeys((*_QUICK, *_MODEL_LAYERS, *_M_SWEEP))),
            _by_layer((*_QUICK_FUSED, *_FUSED_LAYERS)),
        ),
        _models_suite(DEFAULT_DRAW),
    )
}


def find_suite(name: str, draw: int | None = None) -> Suite:
    if name not in SUITES:
        raise InputError(f"unknown suite {name!r}; choose from {', '.join(SUITES)}")
    return SUITES[name] if draw is None else _models_suite(draw)


def check_draw(suite: str | None, draw: int | None) -> None:
    if draw is not None and suite != "models":
        raise InputError("--draw applies to the models suite only")
    if draw is not None and not 0 <= draw < 2**63:
        raise InputError(f"--draw must be from 0 to {2**63 - 1}")
