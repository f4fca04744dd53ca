"""What a run is asked to do, and the command lines that ask for it again."""

import re
import shlex
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import get_args

from crossgemm.errors import InputError
from crossgemm.results.schema import LaunchMode
from crossgemm.specs import LAYOUTS, MOST_EXPERTS
from crossgemm.suite.arguments import check_experts
from crossgemm.suite.settings import PlannedCase, Settings, Tuning
from crossgemm.suite.shapes.files.read import read_shapes
from crossgemm.suite.shapes.models.load import is_model_file
from crossgemm.suite.shapes.models.naming import public_source
from crossgemm.suite.shapes.select import model_and_tokens, without_repeats
from crossgemm.suite.shapes.shape import Shape, for_family
from crossgemm.suite.shapes.suites import check_draw, find_suite
from crossgemm.suite.shapes.sweeps import parse_sweep

MOST_REPEATS = 100


@dataclass(frozen=True)
class Request:
    settings: Settings = field(default_factory=Settings)
    suite: str | None = None
    workloads: tuple[str, ...] = ()
    variant: str = ""
    shapes: tuple[str, ...] = ()
    layout: str = "kk"  # for `shapes`, as is `batch`
    batch: int = 1
    shapes_file: Path | None = None
    model: str | None = None
    tokens: str | None = None
    tp: int = 1
    ep: int = 1
    repeats: int = 1
    shard: str | None = None  # "I/N"
    only_tune: bool = False  # leave out the providers that have no configs to tune
    experts: int | None = None  # for `shapes` and `shapes_file`
    draw: int | None = None  # seeds the models suite
    advises: bool = False  # also save what each format costs the model; time nothing with no GPU

    def __post_init__(self) -> None:
        for option, value, allowed in (
            ("layout", self.layout, LAYOUTS),
            ("tuning", self.settings.tuning, get_args(Tuning)),
            ("timer", self.settings.timer, ("auto", "events")),
            ("cache", self.settings.cache, ("cold", "warm")),
            ("launch", self.settings.launch, get_args(LaunchMode)),
        ):
            if value not in allowed:
                raise InputError(f"unknown --{option} {value!r}; choose from {', '.join(allowed)}")
        for option, number, most in (
            ("batch", self.batch, 2**31 - 1),
            ("repeats", self.repeats, MOST_REPEATS),
        ):
            if not 1 <= number <= most:
                raise InputError(f"--{option} must be from 1 to {most}, not {number}")
        if (self.layout, self.batch) != ("kk", 1) and not self.shapes:
            raise InputError("--layout and --batch apply to --shape; add one")
        check_experts(self.experts)
        if self.experts is not None and not (self.shapes or self.shapes_file):
            raise InputError("--experts applies to your own shapes; add a --shape")
        self.shard_of()

    def select_shapes(self, default_suite: str = "quick") -> tuple[str, list[Shape]]:
        """The suite's id, or "custom" if any shape is the user's own, and all sources' shapes.

        Ask once: a file of shapes may be a pipe.
        """
        check_draw(self.suite, self.draw)
        own = self._own_shapes()
        if own and self.suite is None:
            return "custom", without_repeats(own)
        named = find_suite(default_suite if self.suite is None else self.suite, self.draw)
        return "custom" if own else named.id, without_repeats([*named.every_shape, *own])

    def _own_shapes(self) -> list[Shape]:
        if self.model is None and (self.tokens, self.tp, self.ep) != (None, 1, 1):
            raise InputError("--tokens, --tp and --ep apply to a model; add --model")
        swept = (shape for text in self.shapes for shape in parse_sweep(text))
        own = [replace(shape, layout=self.layout, batch=self.batch) for shape in swept]
        if file := self.shapes_file:
            if is_model_file(file):
                raise InputError(f"--shapes reads tables, logs and traces; give {file} to --model")
            own += read_shapes(file)
        if self.experts is not None:
            own = [replace(shape, experts=self.experts, from_file=False) for shape in own]
        if self.model is not None:
            model, tokens = model_and_tokens(self.model, self.tokens)
            own += for_family("gemm", model.shapes(tokens, self.tp, self.ep))
            if self.workloads and not self.advises:  # a fused workload runs only if it is named
                own += model.fused_shapes(tokens, self.tp, self.ep)
        return own

    def shard_of(self) -> tuple[int, int]:
        """I from 0 and N. Shard N is shard 0, so that job arrays may count from 0 or from 1."""
        match = re.fullmatch(
            r"([0-9]{1,6})/([0-9]{1,6})", "0/1" if self.shard is None else self.shard
        )
        index, count = (int(match[1]), int(match[2])) if match else (0, 0)
        if count == 0 or index > count:
            raise InputError(f"malformed --shard {self.shard!r}: write I/N with I from 0 to N")
        return index % count, count

    @property
    def command(self) -> str:
        """It is saved, so files go without their folders, which may name the user."""
        settings = self.settings
        options: list[tuple[str, object, object]] = [
            ("suite", self.suite, None),
            ("draw", self.draw, None),
            ("workload", ",".join(self.workloads), ""),
            ("variant", self.variant, ""),
            *(("shape", shape, None) for shape in self.shapes),
            ("layout", self.layout, "kk"),
            ("batch", self.batch, 1),
            ("experts", self.experts, None),
            ("shapes", self.shapes_file and self.shapes_file.name, None),
            ("model", self.model and public_source(self.model), None),
            ("tokens", self.tokens, None),
            ("tp", self.tp, 1),
            ("ep", self.ep, 1),
            ("provider", ",".join(settings.providers), ""),
            *(("plugin", plugin.name, None) for plugin in settings.plugins),
            ("tuning", settings.tuning, "missing"),
            ("timer", settings.timer, "auto"),
            ("cache", settings.cache, "cold"),
            ("launch", settings.launch, "spaced"),
            ("backend", settings.backend, ""),
            ("repeats", self.repeats, 1),
            ("shard", self.shard, None),
        ]
        words = [(f"--{name}", str(value)) for name, value, usual in options if value != usual]
        flags = ["--no-tunableop"] if settings.tunableop is False else []
        verb = "advise" if self.advises else "run"
        return shlex.join(["crossgemm", verb, *(word for pair in words for word in pair), *flags])

    def command_for(self, planned: PlannedCase) -> str:
        """The command that runs one case alone."""
        case = planned.case
        alone = Request(
            self.settings,
            workloads=(case.workload,),
            variant=case.variant,
            shapes=(case.shape,),
            layout=case.layout,
            batch=case.batch or 1,
            experts=min(case.experts, MOST_EXPERTS) or None,
        )
        return alone.command
