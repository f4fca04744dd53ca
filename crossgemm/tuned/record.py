"""A tuning record, and its form on disk: one JSON object a line."""

import hashlib
import json
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Self

from crossgemm.errors import InputError
from crossgemm.specs import Case, KernelConfig, Problem

FORMAT = "crossgemm-tuning"
VERSION = 1


@dataclass(frozen=True)
class TuningKey:
    """A record is used only where all of this matches. The problem includes the epilogue."""

    device: str
    arch: str
    cores: int
    triton: str
    kernel_source: str  # a digest
    problem: Problem

    @property
    def family(self) -> str:
        """A digest of everything but M, shared by the records that can stand in for each other."""
        fields = asdict(replace(self, problem=replace(self.problem, m=0)))
        return hashlib.sha256(json.dumps(fields, sort_keys=True).encode()).hexdigest()[:24]


@dataclass(frozen=True)
class TuningRecord:
    key: TuningKey
    # What was tuned, so that the record can be replayed.
    case: Case
    provider: str
    config: KernelConfig
    median_us: float
    # Each candidate that passed the gate, by label, with its time in the first heat.
    candidates_us: dict[str, float] = field(default_factory=dict)

    def to_line(self) -> str:
        fields = asdict(self) | {"config": self.config.to_dict()}
        return json.dumps({"format": FORMAT, "version": VERSION} | fields, separators=(",", ":"))

    @classmethod
    def from_line(cls, line: str | bytes) -> Self:
        try:
            data: dict[str, Any] = json.loads(line)
            if data["format"] != FORMAT:
                raise InputError("not a crossgemm tuning record")
            if data["version"] > VERSION:
                raise InputError(f"tuning format {data['version']} needs a newer crossgemm")
            key = TuningKey(**data["key"] | {"problem": Problem(**data["key"]["problem"])})
            config = KernelConfig.from_dict(data["config"])
            origin = Case(**data["case"]), data["provider"]
            return cls(key, *origin, config, data["median_us"], data["candidates_us"])
        except InputError:
            raise
        except (ValueError, TypeError, KeyError, AttributeError) as error:
            raise InputError(f"not a readable tuning record ({error!r})") from error
