"""The configs that a plugin offers to the tuner."""

from collections.abc import Callable, Iterable, Mapping
from itertools import islice
from typing import Any

from crossgemm.errors import InputError
from crossgemm.specs import Case
from crossgemm.tuned.plugin_config import PluginConfig

MOST_CONFIGS = 1000  # for one case; each holds a graph and its outputs while they race

Configs = Iterable[Mapping[str, Any]]
ConfigSource = Callable[[Case], list[PluginConfig]]


def config_source(configs: Configs | Callable[[Case], Configs]) -> ConfigSource:
    """A list is checked now, and what a function returns each time that it is asked."""
    if callable(configs):
        return lambda case: _checked(configs(case))
    if not (fixed := _checked(configs)):
        raise InputError("configs is empty")
    return lambda case: fixed


def _checked(configs: object) -> list[PluginConfig]:
    if not isinstance(configs, Iterable) or isinstance(configs, Mapping | str | set):
        raise InputError(f"configs should be a list of dicts, not {configs!a:.60}")
    listed = list(islice(configs, MOST_CONFIGS + 1))
    if len(listed) > MOST_CONFIGS:
        raise InputError(f"there are more than {MOST_CONFIGS} configs")
    return list(dict.fromkeys(map(PluginConfig.from_dict, listed)))
