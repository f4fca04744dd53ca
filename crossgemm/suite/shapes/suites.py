"""The named suites. Changing a suite's shapes raises its version, so that equal names compare."""

from dataclasses import dataclass

from crossgemm.errors import InputError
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
            (*HEADLINE, Shape(777, 2880, 2880)),
        ),
    )
}


def find_suite(name: str) -> Suite:
    if name not in SUITES:
        raise InputError(f"unknown suite {name!r}; choose from {', '.join(SUITES)}")
    return SUITES[name]
