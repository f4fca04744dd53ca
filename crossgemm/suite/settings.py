"""What the parent process tells a worker, as plain data."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Literal, NamedTuple

from crossgemm.results.schema import FormatCosts, LaunchMode, Status
from crossgemm.specs import Case, Device, KernelConfig
from crossgemm.tuned.plugin_config import PluginConfig

# "missing": tune where no record matches. "all": tune again. "never": use records, else defaults.
# "defaults": ignore records.
Tuning = Literal["missing", "all", "never", "defaults"]
NO_GPU = "a GPU is required, and none is in use; crossgemm doctor says why"
TUNING_NEEDS_GPU = "tuning needs a GPU, and none is in use: the interpreter times nothing"


@dataclass(frozen=True)
class Settings:
    providers: tuple[str, ...] = ()  # none named: the usual ones, and every plugin's
    plugins: tuple[Path, ...] = ()
    timed: bool = True  # False checks correctness alone
    every_config: bool = False  # check each candidate, not only the chosen one
    tuning: Tuning = "missing"
    timer: Literal["auto", "events"] = "auto"
    cache: Literal["cold", "warm"] = "cold"
    timeout_s: float = 300.0  # for one step: a compilation, a check or a race
    backend: str = ""  # the absent backend or chip whose configs the interpreter runs
    tunableop: bool | None = None  # the vendor baseline searches ROCm's kernels, unless False
    launch: LaunchMode = "spaced"
    require_gpu: bool = False  # refuse to fall back to the interpreter
    leaders_apart: bool = False  # so that their times compare between cases, and add up


class Environment(NamedTuple):
    device: Device
    software: dict[str, str]
    timer: Literal["graph", "events", "none"]  # "none" under the interpreter
    plugins: dict[str, str]  # by provider, a digest of its files

    def change_from(self, before: "Environment") -> str:
        """The first difference, in words; empty if there is none."""
        return first_change(before._facts(), self._facts())

    def _facts(self) -> dict[str, object]:
        device = {f"device {key}": value for key, value in asdict(self.device).items()}
        plugins = {f"plugin {name}'s digest": one for name, one in self.plugins.items()}
        return {**device, **self.software, "timer": self.timer, **plugins}


def first_change(old: Mapping[str, object], new: Mapping[str, object]) -> str:
    for key in {**old, **new}:
        if old.get(key) != new.get(key):
            return f"its {key} was {old.get(key)} and is now {new.get(key)}"
    return ""


class RivalJob(NamedTuple):
    """A provider to call once, so that it compiles, and the device memory that this takes."""

    case: Case
    provider: str
    device_bytes: int


class PlannedCase(NamedTuple):
    case: Case
    providers: tuple[str, ...]
    refusal: str = ""  # why no provider can run it here
    too_big: bool = False


class PlannedFormat(NamedTuple):
    costs: FormatCosts  # whose quantizing is yet to be timed
    cases: list[PlannedCase]


Kernel = tuple[Case, str, KernelConfig | PluginConfig]  # with its provider


class Forecast(NamedTuple):
    """What one case should cost."""

    refusal: str = ""
    candidates: int = 0  # configs to try while tuning
    compile_core_s: float = 0.0  # for the kernels that no earlier case needs
    first_s: float = 0.0
    repeat_s: float = 0.0  # each later repeat, which tunes nothing
    providers: tuple[str, ...] = ()  # those with something to run
    declined: tuple[str, ...] = ()  # each of the others, with its reason


class Suspect(NamedTuple):
    """Who is running, and so takes the blame if the worker dies."""

    provider: str = ""  # empty while several run
    implementation: str = ""  # empty for the provider as a whole


class Failure(NamedTuple):
    status: Status
    reason: str


Losses = dict[Suspect, Failure]  # who has already killed a worker on this case
