"""Users' own kernels as providers."""

import importlib.util
import inspect
import re
import sys
import traceback
import warnings
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from importlib import metadata
from pathlib import Path
from typing import Any, TypeVar

from crossgemm.backends.base import Backend
from crossgemm.errors import InputError, Unsupported
from crossgemm.specs import Case
from crossgemm.suite.measure.providers import BUILT_IN, Provider
from crossgemm.suite.reasons import describe_error
from crossgemm.suite.rivals.provider import rival_providers
from crossgemm.suite.settings import Settings
from crossgemm.suite.workloads.base import Implementation
from crossgemm.suite.workloads.gemm import calling
from crossgemm.suite.workloads.registry import find_workloads

ENTRY_POINT_GROUP = "crossgemm.providers"
RESERVED_NAMES = tuple(built_in.name for built_in in BUILT_IN)

Function = TypeVar("Function", bound=Callable[..., Any])


class UserProvider(Provider):
    """One name may have a different function for each workload."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.functions: dict[str, tuple[Callable[..., Any], Callable[..., Any] | None]] = {}

    @property
    def description(self) -> str:  # type: ignore[override]
        return f"a plugin for {', '.join(self.functions)}"

    def covers(self, workload: str) -> bool:
        return workload in self.functions

    def implementations(
        self, case: Case, backend: Backend, settings: Settings
    ) -> list[Implementation]:
        function, prepare = self.functions[case.workload]
        workload = self.workload(case)
        offered = workload.keywords(case)
        keywords = {name: value for name, value in offered.items() if _takes(function, name)}
        if lacking := [name for name in workload.needed_keywords(case) if name not in keywords]:
            raise Unsupported(f"this variant needs a function that takes {', '.join(lacking)}")
        name = getattr(function, "__name__", type(function).__name__)
        return [Implementation(name, calling(partial(function, **keywords)), prepare=prepare)]


_registered: dict[str, UserProvider] = {}


def provider(
    name: str, *, workloads: Sequence[str], prepare: Callable[..., Any] | None = None
) -> Callable[[Function], Function]:
    """Enter the decorated function in the suite, with the gate and timer that every provider gets.

    It takes the arguments of the workload's public op and returns the result. `prepare`, if given,
    takes those arguments instead, untimed, and returns a tuple of the function's own. Either may
    raise crossgemm.Unsupported to decline a case.
    """
    if not isinstance(name, str) or not re.fullmatch(r"[^,\s]([^,]*[^,\s])?", name):
        raise InputError(f"a provider's name must be text without commas, not {name!r}")
    if name in RESERVED_NAMES:
        raise InputError(f"the provider name {name!r} is reserved")
    names = tuple(workloads) if isinstance(workloads, Iterable) else ()
    if isinstance(workloads, str) or not names or not all(isinstance(one, str) for one in names):
        raise InputError(f'provider {name!r} needs a list of workloads, such as ["matmul-fp16"]')
    covered = [workload.name for workload in find_workloads(names)]
    if prepare is not None and not callable(prepare):
        raise InputError(f"provider {name!r} needs a function as prepare, not {prepare!r}")

    def register(function: Function) -> Function:
        if not callable(function):
            raise InputError(f"provider {name!r} must decorate a function, not {function!r}")
        entry = _registered.setdefault(name, UserProvider(name))
        for workload in covered:
            if workload in entry.functions:
                raise InputError(f"provider {name!r} is defined twice for {workload}")
            entry.functions[workload] = function, prepare
        return function

    return register


def load_providers(plugins: Sequence[Path]) -> dict[str, Provider]:
    """The built-in providers, those of installed packages, and those in the given files."""
    for entry_point in metadata.entry_points(group=ENTRY_POINT_GROUP):
        try:
            entry_point.load()
        except Exception as error:  # one broken package must not stop every run
            reason = describe_error(error)
            warnings.warn(f"skipping the plugin {entry_point.name}: {reason}", stacklevel=2)
    for path in plugins:
        before = _function_count()
        import_plugin(path)
        if _function_count() == before:
            raise InputError(f"{path} defines no provider; decorate one with @crossgemm.provider")
    # A plugin may take a rival's name, and then its place.
    return {one.name: one for one in (*BUILT_IN, *rival_providers(), *_registered.values())}


def plugin_digests(providers: Iterable[Provider]) -> dict[str, str]:
    return {}


def import_plugin(path: Path) -> None:
    if not path.is_file():
        raise InputError(f"the plugin {path} is not a file")
    spec = importlib.util.spec_from_file_location(f"crossgemm_plugin_{len(sys.modules)}", path)
    if spec is None or spec.loader is None:
        raise InputError(f"the plugin {path} is not a Python file")
    sys.modules[spec.name] = module = importlib.util.module_from_spec(spec)
    sys.path.append(str(path.resolve().parent))  # it may import its neighbours
    try:
        spec.loader.exec_module(module)
    except (Exception, SystemExit) as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [frame.lineno for frame in frames if frame.filename == spec.origin]
        where = f"{path}, line {lines[-1]}" if lines else path
        cause = error if isinstance(error, InputError | Unsupported) else describe_error(error)
        raise InputError(f"cannot load the plugin {where}: {cause}") from error


def _function_count() -> int:
    return sum(len(entry.functions) for entry in _registered.values())


def _takes(function: Callable[..., Any], keyword: str) -> bool:
    try:
        inspect.signature(function).bind_partial(**{keyword: None})
    except (TypeError, ValueError):
        return False
    return True
