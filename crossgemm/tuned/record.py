"""A tuning record, and its form on disk: one JSON object a line."""

import hashlib
import json
import math
import re
from dataclasses import asdict, dataclass, field, fields, replace
from typing import Any, Self

import msgspec

from crossgemm.errors import InputError
from crossgemm.specs import LAYOUTS, Case, KernelConfig, Problem, config_fields, current_label
from crossgemm.tuned.plugin_config import PROVIDER_NAME, PluginConfig

FORMAT = "crossgemm-tuning"
VERSION = 2
TUNED_PROVIDERS = ("triton", "native")

# Far above any config that fits a chip, and low enough that trying one cannot exhaust the host.
CONFIG_LIMITS = {
    "block_m": 1024,
    "block_n": 4096,
    "block_k": 4096,
    "num_warps": 64,
    "num_stages": 32,
    "split_k": 256,
    "group": 4096,
    "store_slices": 16,
    "chiplets": 64,
    "cluster_m": 16,
    "cluster_n": 16,
    "blocks_per_sm": 32,
    "mma_parts": 4,
}
LONGEST_TEXT = 500
_WORD = re.compile(r"\w{1,40}", re.ASCII)
_VARIANT = re.compile(r"([^\s=]+=\S+( |$))*")


@dataclass(frozen=True)
class TuningKey:
    """A record is used only where all of this matches. The problem includes the epilogue."""

    device: str
    arch: str
    cores: int
    triton: str
    kernel_source: str  # a digest of the code of the config's kernel, or of its plugin
    problem: Problem

    @property
    def family(self) -> str:
        """A digest of everything but M, shared by the records that can stand in for each other."""
        # Defaults are left out, so that adding a field to Problem moves no saved record.
        problem = {
            one.name: getattr(self.problem, one.name)
            for one in fields(self.problem)
            if one.name != "m" and getattr(self.problem, one.name) != one.default
        }
        text = json.dumps(vars(self) | {"problem": problem}, sort_keys=True)
        return hashlib.sha256(text.encode()).hexdigest()[:24]

    def staleness(self, here: Self) -> str:
        """Why a record with this key is not used `here`, whatever the problem; empty if it is."""
        return "; ".join(
            f"tuned with {name} {theirs}, and this is {ours}"
            for name, theirs, ours in (
                ("device", self.chip, here.chip),
                ("Triton", self.triton, here.triton),
                ("kernel source", self.kernel_source, here.kernel_source),
            )
            if theirs != ours
        )

    @property
    def chip(self) -> str:
        return f"{self.device} ({self.arch}, {self.cores} SMs or CUs)"


@dataclass(frozen=True)
class TuningRecord:
    key: TuningKey
    # What was tuned, so that the record can be replayed.
    case: Case
    provider: str
    config: KernelConfig
    median_us: float
    # Each candidate that passed the gate, by label, with its time in the first tuning pass.
    candidates_us: dict[str, float] = field(default_factory=dict)

    @property
    def slot(self) -> tuple[TuningKey, str]:
        """The store keeps one record for each."""
        return self.key, self.provider

    def to_line(self) -> str:
        envelope = {"format": FORMAT, "version": VERSION}
        data = envelope | asdict(self) | {"config": self.config.to_dict()}
        return json.dumps(data, separators=(",", ":"))

    @classmethod
    def from_line(cls, line: str | bytes) -> "TuningRecord":
        """The line may come from anyone. Raises InputError, naming the field at fault."""
        try:
            data = json.loads(line)
        except (ValueError, RecursionError):
            raise InputError("not JSON, or cut short") from None
        if type(data) is not dict or data.pop("format", None) != FORMAT:
            raise InputError("not a crossgemm tuning record")
        version = data.pop("version", None)
        require(type(version) is int and version >= 1, "version", "a format version", version)
        if version > VERSION:
            raise InputError(f"tuning format {version!a:.20} needs a newer crossgemm")
        if version > 1 and data.get("provider") not in TUNED_PROVIDERS:
            return PluginRecord._from_dict(data)
        _check_plain(data)
        config: Any = data.get("config")
        require(type(config) is dict, "config", "an object", config)
        options = config.get("compiler_options", {})
        require(type(options) is dict, "config.compiler_options", "an object", options)
        record = cls._converted(data | {"config": config_fields(config)})
        return record._from_version_1() if version == 1 else record

    @classmethod
    def _converted(cls, data: dict[str, Any]) -> Self:
        try:
            record = msgspec.convert(data, cls)
        except msgspec.ValidationError as error:
            raise InputError(str(error)) from None
        _refuse_unknown(data, asdict(record))
        record._check_config()
        record._check_values()
        return record

    def _from_version_1(self) -> Self:
        """Its configs named no kernel, and their labels said "native"."""
        config = self.config
        if self.key.problem.activation != "none":
            config = replace(config, kernel="mx_swiglu")
        times = {current_label(label): time_us for label, time_us in self.candidates_us.items()}
        return replace(self, config=config, candidates_us=times)

    def _check_values(self) -> None:
        case, problem = self.case, self.key.problem
        require(problem.m > 0, "key.problem.m", "1 or more", problem.m)
        for name in ("m", "n", "batch"):  # K is 0 in a workload that is no GEMM
            require(getattr(case, name) > 0, f"case.{name}", "1 or more", getattr(case, name))
        require(case.layout in LAYOUTS, "case.layout", f"one of {', '.join(LAYOUTS)}", case.layout)
        require(_VARIANT.fullmatch(case.variant), "case.variant", "key=value pairs", case.variant)
        require(self.median_us > 0, "median_us", "above 0", self.median_us)
        for label, time_us in self.candidates_us.items():
            require(time_us > 0, f"candidates_us[{label!a}]", "above 0", time_us)

    def _check_config(self) -> None:
        is_known = self.provider in TUNED_PROVIDERS
        require(is_known, "provider", " or ".join(TUNED_PROVIDERS), self.provider)
        is_its_own = self.config.provider == self.provider
        require(is_its_own, "config.kernel", f"one of {self.provider}'s", self.config.kernel)
        for name, limit in CONFIG_LIMITS.items():
            value = getattr(self.config, name)
            least = 0 if name == "block_k" and self.key.problem.k == 0 else 1
            require(least <= value <= limit, f"config.{name}", f"from {least} to {limit}", value)
        # Triton has options that name files to load and flags for its assembler.
        for option in self.config.compiler_options:
            is_plain = all(_WORD.fullmatch(str(part)) for part in option)
            require(is_plain, "config.compiler_options", "plain words and numbers", option)


@dataclass(frozen=True)
class PluginRecord(TuningRecord):
    """Of any provider but ours. The ops never meet one, since they look records up by provider."""

    config: PluginConfig  # type: ignore[assignment]

    @classmethod
    def _from_dict(cls, data: dict[str, Any]) -> Self:
        _check_plain(data | {"config": None})
        name = data.get("provider")
        is_name = type(name) is str and PROVIDER_NAME.fullmatch(name)
        require(is_name, "provider", "triton, native or a plugin's name", name)
        try:
            config = PluginConfig.from_dict(data.get("config"))
        except InputError as error:
            raise InputError(f"provider {name!a} is taken for a plugin, and {error}") from None
        return cls._converted(data | {"config": asdict(config)})

    def _check_config(self) -> None:
        """PluginConfig has checked itself."""


def require(holds: object, path: str, wanted: str, value: object) -> None:
    if not holds:
        raise InputError(f"{path} should be {wanted}, not {value!a:.60}")


def _check_plain(data: dict[str, Any]) -> None:
    try:
        _check_leaves(data)
    except RecursionError:
        raise InputError("nested too deeply") from None


def _check_leaves(value: object, path: str = "") -> None:
    """What holds for every number and text, whichever field it is."""
    if type(value) is dict:
        for name, item in value.items():
            _check_leaves(name, f"a name in {path or 'the record'}")
            _check_leaves(item, f"{path}.{name}" if path else name)
    elif type(value) is int:
        require(0 <= value < 2**31, path, f"from 0 to {2**31 - 1}", value)
    elif type(value) is float:
        require(math.isfinite(value), path, "finite", value)
    elif type(value) is str:
        is_plain = value.isprintable() and len(value) <= LONGEST_TEXT
        require(is_plain, path, f"printable, and {LONGEST_TEXT} characters at most", value)


def _refuse_unknown(given: dict[str, Any], kept: dict[str, Any], prefix: str = "") -> None:
    """Dropping a field could launch another kernel than the one tuned."""
    for name, value in given.items():
        if name not in kept:
            raise InputError(f"the field {prefix + name!a:.60} is unknown to this crossgemm")
        if type(value) is dict:
            _refuse_unknown(value, kept[name], f"{prefix}{name}.")
