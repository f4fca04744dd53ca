"""A config of a user's kernel. It is saved and shared, so it holds only plain words and numbers."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Self

from crossgemm.errors import InputError

PROVIDER_NAME = re.compile(r"\w[\w.+-]{0,63}", re.ASCII)  # it names a record's file
LONGEST_LABEL = 250
_WORD = re.compile(r"\w{1,40}", re.ASCII)


@dataclass(frozen=True)
class PluginConfig:
    label: str  # which tells 1 from True and from "1", as comparing the values would not
    values: dict[str, Any] = field(compare=False)

    def to_dict(self) -> dict[str, Any]:
        return dict(self.values)

    @classmethod
    def from_dict(cls, values: object) -> Self:
        if not isinstance(values, Mapping) or not values:
            hint = "; call its all_kwargs()" if hasattr(values, "all_kwargs") else ""
            raise InputError(f"a config should be a dict of settings, not {values!a:.60}{hint}")
        for name, value in values.items():
            if not (type(name) is str and _is_plain(name) and _is_plain(value)):
                raise InputError(
                    f"the config setting {name!a:.60} should be a word, with a number, a word, "
                    f"True, False or None as its value, not {value!a:.60}"
                )
        ordered = dict(sorted(values.items()))
        label = " ".join(f"{name}={value!r}" for name, value in ordered.items())
        if len(label) > LONGEST_LABEL:
            raise InputError(f"the config {label:.60}... is over {LONGEST_LABEL} characters")
        return cls(label, ordered)


def _is_plain(value: Any) -> bool:
    if type(value) is str:
        return bool(_WORD.fullmatch(value))
    if type(value) is float:
        return math.isfinite(value)
    return value is None or (type(value) in (int, bool) and abs(value) < 2**63)
