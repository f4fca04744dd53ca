"""What a cross-compilation is asked to do, as plain data."""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from crossgemm.backends.chips import COMPILE_TARGETS, require_compile_target
from crossgemm.results.compiled.schema import CompiledRow
from crossgemm.results.schema import Status
from crossgemm.specs import Case, KernelConfig
from crossgemm.suite.run.request import Request
from crossgemm.suite.shapes.shape import FAMILIES, Shape, for_family
from crossgemm.tuned.plugin_config import PluginConfig

# Backends choose quite different kernels for few tokens and for many.
DEFAULT_SHAPES = (Shape(16, 8192, 8192), Shape(4096, 4096, 4096))
IN_EVERY_FAMILY = tuple(one for family in FAMILIES for one in for_family(family, DEFAULT_SHAPES))


@dataclass(frozen=True)
class CompileRequest:
    targets: tuple[str, ...] = COMPILE_TARGETS
    workloads: tuple[str, ...] = ()
    variant: str = ""
    shapes: tuple[Shape, ...] = IN_EVERY_FAMILY
    providers: tuple[str, ...] = ()  # none named: ours, and every plugin's
    plugins: tuple[Path, ...] = ()
    every_config: bool = False
    dump: Path | None = None
    timeout_s: float = 300.0

    def __post_init__(self) -> None:
        for target in self.targets:
            require_compile_target(target)


def choose_shapes(
    suite: str | None, shapes: tuple[str, ...], layout: str, batch: int, experts: int | None = None
) -> tuple[Shape, ...]:
    request = Request(suite=suite, shapes=shapes, layout=layout, batch=batch, experts=experts)
    return IN_EVERY_FAMILY if suite is None and not shapes else tuple(request.select_shapes()[1])


class Job(NamedTuple):
    """One config, or the one call of a plugin that has none."""

    target: str
    case: Case
    provider: str
    config: KernelConfig | PluginConfig | None = None
    default: bool = True
    refusal: str = ""  # why there is nothing to compile

    def row(self, status: Status, reason: str = "") -> CompiledRow:
        label = self.config.label if self.config else ""
        return CompiledRow(
            self.target, self.case, self.provider, status, reason, label, self.default
        )
