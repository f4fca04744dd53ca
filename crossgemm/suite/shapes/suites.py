"""The named suites. Changing a suite's shapes raises its version, so that equal names compare."""

from dataclasses import dataclass

from crossgemm.errors import InputError
from crossgemm.suite.shapes.models.builtin import built_in
from crossgemm.suite.shapes.shape import Shape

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

# Each with the tensor and expert parallelism that it is commonly served with.
_FULL_MODELS = (
    ("llama3-8b", 1, 1),
    ("llama3-70b", 8, 1),
    ("qwen3-30b-a3b", 1, 1),
    ("gpt-oss-20b", 1, 1),
    ("deepseek-v3", 8, 8),
)
_MODEL_LAYERS = tuple(
    shape for name, tp, ep in _FULL_MODELS for shape in built_in(name).shapes((16, 4096), tp, ep)
)
_M_SWEEP = tuple(
    Shape(m, 4096, 4096)
    for m in sorted({2**power + offset for power in range(1, 16) for offset in (-1, 0, 1)})
    if m <= 32768
)


@dataclass(frozen=True)
class Suite:
    name: str
    version: int
    description: str
    shapes: tuple[Shape, ...]

    @property
    def id(self) -> str:
        return f"{self.name}@{self.version}"


SUITES = {
    suite.name: suite
    for suite in (
        Suite(
            "smoke",
            1,
            "small enough for the interpreter",
            (Shape(1, 128, 256), Shape(128, 256, 256), Shape(77, 144, 208)),
        ),
        Suite(
            "quick",
            1,
            "the nine headline shapes and a ragged one",
            _QUICK,
        ),
        Suite(
            "full",
            1,
            "quick, five models' layers and a sweep of M around each power of two",
            tuple(dict.fromkeys((*_QUICK, *_MODEL_LAYERS, *_M_SWEEP))),
        ),
    )
}


def find_suite(name: str) -> Suite:
    if name not in SUITES:
        raise InputError(f"unknown suite {name!r}; choose from {', '.join(SUITES)}")
    return SUITES[name]
