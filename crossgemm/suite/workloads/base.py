"""What a workload must provide."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, Protocol

import torch
from torch.utils._pytree import tree_leaves

from crossgemm.backends.base import Backend, Setting
from crossgemm.kernels.launch import Launch
from crossgemm.specs import Case, KernelConfig, Problem
from crossgemm.suite.gate.accuracy import Accuracy
from crossgemm.suite.gate.rounding import NO_EXTRA, Data, Rounding
from crossgemm.suite.workloads.edges import GEMM_EDGES
from crossgemm.tuned.plugin_config import PluginConfig

Operands = tuple[Any, ...]  # the arguments of the public op: tensors, pytrees of them, or None
Output = Any  # a tensor, or a tuple of them such as codes and scales
Call = Callable[[], Any]


def tensors_of(tree: object) -> list[torch.Tensor]:
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, torch.Tensor)]


Exponents = tuple[int, int]  # the lowest and the highest
ANY_EXPONENT = -200, 200


class Limit(NamedTuple):
    """The exponents outside which a library's own source shows that it cannot be right."""

    reason: str = ""
    scales: Exponents = ANY_EXPONENT
    activations: Exponents = ANY_EXPONENT  # if they have 16 bits

    @property
    def remarks(self) -> list[str]:
        spared = [
            f"{name} {words} 2^{exponent}"
            for name, (low, high) in (("scales", self.scales), ("activations", self.activations))
            for words, exponent in (("under", low), ("over", high))
            if exponent not in ANY_EXPONENT
        ]
        return [f"it is not checked on {' or '.join(spared)}, as {self.reason}"] if spared else []


NO_LIMIT = Limit()


class Dataset(NamedTuple):
    """One seed gives the same underlying numbers in every workload, however they are quantized."""

    name: str
    seed: int
    data: Data = "random"
    limit: Limit = NO_LIMIT  # of extreme data
    outliers: bool = False  # a few channels of the activations are far larger than the rest

    @property
    def same_sign(self) -> bool:
        return self.data == "same sign"

    @property
    def is_extreme(self) -> bool:
        return self.data == "one term"


TIMED = Dataset("random data", 1)
SAME_SIGN = Dataset("same-sign data", 2, "same sign")  # where a coarse accumulator drifts
EXTREME = Dataset("new data in the same buffers, at its format's extremes", 3, "one term")


class Expectation(Protocol):
    def judge(self, output: object) -> Accuracy: ...

    def allowing(self, extra: Rounding) -> "Expectation":
        """With bounds that are wider by what that rounding explains."""


@dataclass(frozen=True)
class Implementation:
    """One way to compute a case: a config of our kernel, a library, or a user's function."""

    name: str
    # Does the host's work for one copy of the operands, untimed. The second argument is the
    # output buffer if `writes_out`, and None otherwise.
    bind: Callable[[tuple[Any, ...], Any], Call]
    writes_out: bool = False
    prepare: Callable[..., Any] | None = None  # untimed: operands to the arguments of `bind`
    prepares_once: bool = False  # for all copies, since it keeps data only in tensors it returns
    # Untimed: a call's output and its arguments to the result, where rows lie in another order.
    collect: Callable[[Any, tuple[Any, ...]], Output] = lambda output, arguments: output
    setting: Setting = nullcontext  # in force while calls are made or recorded
    may_refuse: bool = False  # libraries decline a case by raising
    config: KernelConfig | None = None
    plugin_config: PluginConfig | None = None
    config_source: str = ""
    compiles: bool = False  # when first called, into caches that are worth filling ahead
    weakness: str = ""  # why this baseline is weaker than its library can be
    rounding: Rounding = NO_EXTRA  # widens its own bounds alone, and its row says so
    limit: Limit = NO_LIMIT  # narrows its own extreme data, and its row says so


class Workload(ABC):
    name: str
    description: str
    family: str = "gemm"  # or "swiglu", "moe", "activation": which shapes it takes
    variants: tuple[str, ...] = ("",)  # those that a suite runs
    other_variants: tuple[str, ...] = ()  # checked too; --variant may combine their values freely
    has_library = True  # where none does, inductor is a usual rival
    expects_native = False  # its native row is shown even where that kernel declines
    scratch_bytes_per_element = 4  # while the operands are drawn
    edges = GEMM_EDGES

    @property
    def options(self) -> dict[str, list[str]]:
        """The values of each, starting with those that a suite runs."""
        found: dict[str, list[str]] = {}
        for pair in dict.fromkeys(" ".join(self.variants + self.other_variants).split()):
            key, value = pair.split("=")
            found.setdefault(key, []).append(value)
        return found

    def is_usual(self, backend: Backend) -> bool:
        """Whether it runs on this chip when no workload is named."""
        return True

    def implied_options(self, chosen: dict[str, str]) -> dict[str, str]:
        """Those whose usual value cannot go with what --variant chose."""
        return {}

    @abstractmethod
    def baseline(self, case: Case) -> str:
        """The 16-bit workload that the torch provider runs in its place."""

    @abstractmethod
    def templates(self, case: Case, backend: Backend) -> tuple[Operands, Output]:
        """The operands and the output as meta tensors. Raises Unsupported if there can be none."""

    @abstractmethod
    def draw(self, case: Case, backend: Backend, dataset: Dataset) -> Operands:
        """Seeded values for the operands, with any strides."""

    @abstractmethod
    def expect(
        self, case: Case, backend: Backend, operands: Operands, dataset: Dataset
    ) -> Expectation: ...

    @abstractmethod
    def problem(self, case: Case, backend: Backend) -> Problem: ...

    @abstractmethod
    def launch(
        self,
        operands: Operands,
        out: Output,
        problem: Problem,
        config: KernelConfig,
        cores: int,
    ) -> Launch:
        """Our kernel: the portable one, unless the config says native."""

    @property
    @abstractmethod
    def op(self) -> Callable[..., Output]:
        """The public function, which takes the operands, `keywords` and `out`."""

    @abstractmethod
    def formula(self, case: Case, backend: Backend) -> Callable[..., Output]:
        """The workload in plain torch."""

    @abstractmethod
    def vendor(self, case: Case, backend: Backend) -> list[Implementation]:
        """Every library route to the same result; the fastest that passes is the baseline."""

    def eager(self, case: Case, backend: Backend) -> list[Implementation]:
        """What the torch provider runs for the workloads that name this one as their baseline."""
        formula = self.formula(case, backend)
        return [
            Implementation(
                f"torch.matmul{suffix}",
                lambda operands, _: partial(formula, *self.plain_arguments(operands)),
                setting=mode,
            )
            for suffix, mode in backend.matmul_modes().items()
        ]

    def inductor_options(self, case: Case, backend: Backend) -> dict[str, Any]:
        """The options of torch.compile. The row names those that are True."""
        # A quantized format ends in a 16-bit library GEMM, but at M=1 one fused reduction wins.
        search = "max_autotune" if self.has_library else "coordinate_descent_tuning"
        return {search: not backend.interpreted and (self.has_library or case.m == 1)}

    def is_empty(self, case: Case) -> bool:
        """Whether there is no work, and so no kernel."""
        return 0 in (case.m, case.n, case.batch) or (case.k == 0 and self.family != "activation")

    def keywords(self, case: Case) -> dict[str, Any]:
        """The keyword arguments that make the public op compute this variant."""
        return {}

    def preparation(self, backend: Backend) -> Callable[..., Operands] | None:
        """From the operands to the arguments that the public op gets on this chip, untimed."""
        return None

    def needed_keywords(self, case: Case) -> list[str]:
        """Those of `keywords` without which a function computes another variant."""
        return []

    def plain_arguments(self, operands: Operands) -> Operands:
        """The operands as `formula` takes them."""
        return operands

    def bind_formula(self, formula: Callable[..., Output], operands: Operands) -> Call:
        """A call of `formula` or its compiled form. Types that a compiler lacks come back here."""
        return partial(formula, *self.plain_arguments(operands))

    def remark(self, case: Case, config: KernelConfig, backend: Backend) -> str:
        """What a reader should know about the machine code of our kernel."""
        return ""

    def flops(self, case: Case) -> int:
        return 2 * case.batch * case.m * case.n * case.k

    def bytes_moved(self, case: Case, backend: Backend) -> int:
        """The least that one call must read and write."""
        return sum(tensor.nbytes for tensor in tensors_of(self.templates(case, backend)))

    def quantization_loss(self, case: Case, backend: Backend, timed: Expectation) -> float | None:
        """How far the right answer on the timed data is from the unquantized product."""
        return None
