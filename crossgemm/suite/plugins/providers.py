"""How users' own kernels are registered and loaded."""

import importlib.util
import inspect
import re
import sys
import traceback
import uuid
import warnings
from collections.abc import Callable, Iterable, Sequence
from importlib import metadata
from pathlib import Path
from typing import Any, TypeVar

from torch._library.custom_ops import OPDEFS

from crossgemm.errors import InputError, Unsupported
from crossgemm.specs import Case
from crossgemm.suite.measure.providers import BUILT_IN, Provider
from crossgemm.suite.plugins.configs import Configs, config_source
from crossgemm.suite.plugins.digest import source_digest
from crossgemm.suite.plugins.needs import NEEDS
from crossgemm.suite.plugins.provider import Origin, UserKernel, UserProvider, running, takes
from crossgemm.suite.plugins.scope import Scope
from crossgemm.suite.rivals.provider import rival_providers
from crossgemm.suite.workloads.registry import find_workloads
from crossgemm.tuned.plugin_config import PROVIDER_NAME

ENTRY_POINT_GROUP = "crossgemm.providers"
MODULE_PREFIX = "crossgemm_plugin_"  # of a file that --plugin names
RESERVED_NAMES = tuple(built_in.name for built_in in BUILT_IN)

Function = TypeVar("Function", bound=Callable[..., Any])


_registered: dict[str, UserProvider] = {}


def provider(
    name: str,
    *,
    workloads: Sequence[str],
    prepare: Callable[..., Any] | None = None,
    needs: Sequence[str] = (),
    configs: Configs | Callable[[Case], Configs] | None = None,
) -> Callable[[Function], Function]:
    """Enter the decorated function in the suite, with the gate and timer that every provider gets.

    It takes the arguments of the workload's public op and returns the result. `prepare`, if given,
    takes those arguments instead, untimed, and returns a tuple of the function's own. Either may
    raise crossgemm.Unsupported to decline a case. So does a case that lacks one of `needs`: "2d",
    "contiguous", "aligned", "nonempty" or "int32-offsets".

    With `configs`, a list of dicts or a function from a case to one, it is tuned: the function gets
    each as `config`, and so does `prepare` if it has that parameter.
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
    if not isinstance(needs, list | tuple | set) or not all(str(one) in NEEDS for one in needs):
        raise InputError(f"provider {name!r}: needs is a list of {', '.join(NEEDS)}, not {needs!r}")
    if configs is not None and not PROVIDER_NAME.fullmatch(name):
        raise InputError(f"provider {name!r} has configs, so name it with letters, digits and _.+-")
    source = None if configs is None else config_source(configs)

    def register(function: Function) -> Function:
        if not callable(function):
            raise InputError(f"provider {name!r} must decorate a function, not {function!r}")
        if source and not takes(function, "config"):
            raise InputError(f"provider {name!r} has configs, so its function must take `config`")
        origin, is_named = _origin(function)
        for workload in covered:
            # Each plugin imports its own copy of a neighbour, which then registers again. The
            # first copy serves, unless the file is a plugin itself: then its own settings apply.
            kernels = _registered[name].kernels if name in _registered else {}
            earlier = kernels.get(workload)
            if earlier and earlier.digest and origin and earlier.origin == origin:
                if not is_named:
                    continue
                del kernels[workload]
            kernel = UserKernel(function, prepare, tuple(needs), source, origin=origin)
            add_kernel(name, workload, kernel)
        return function

    return register


def _origin(function: Callable[..., Any]) -> tuple[Origin | None, bool]:
    """Also whether that statement is in a file that --plugin names."""
    code = getattr(inspect.unwrap(function), "__code__", None)
    function_file = Path(code.co_filename).resolve() if code else None
    for frame, line in traceback.walk_stack(inspect.currentframe()):
        if frame.f_code.co_name == "<module>":
            origin = Origin(Path(frame.f_code.co_filename).resolve(), line, function_file)
            return origin, frame.f_globals.get("__name__", "").startswith(MODULE_PREFIX)
    return None, False


def add_kernel(name: str, workload: str, kernel: UserKernel) -> None:
    entry = _registered.setdefault(name, UserProvider(name, {}))
    if workload in entry.kernels:
        raise InputError(f"provider {name!r} is defined twice for {workload}")
    entry.kernels[workload] = kernel


def load_providers(plugins: Sequence[Path]) -> dict[str, Provider]:
    """The built-in providers, those of installed packages, and those in the given files."""
    for entry_point in metadata.entry_points(group=ENTRY_POINT_GROUP):
        try:
            _load_installed(entry_point)
        except Exception as error:  # one broken package must not stop every run
            warnings.warn(f"skipping the plugin {entry_point.name}: {error!r}", stacklevel=2)
    for path in plugins:
        _load_file(path)
    # A plugin may take a rival's name, and then its place.
    return {one.name: one for one in (*BUILT_IN, *rival_providers(), *_registered.values())}


def plugin_digests(providers: Iterable[Provider]) -> dict[str, str]:
    return {
        one.name: "+".join(sorted({kernel.digest for kernel in one.kernels.values()}))
        for one in providers
        if isinstance(one, UserProvider)
    }


def _load_installed(entry_point: metadata.EntryPoint) -> None:
    scope, package = Scope(), entry_point.module.partition(".")[0]
    with running(scope):
        entry_point.load()
    file = Path(sys.modules[entry_point.module].__file__ or "")
    root = file.parents[entry_point.module.count(".") + (file.stem == "__init__")]
    _adopt(scope, source_digest([file], [root], package))


def _load_file(path: Path) -> None:
    if not path.is_file():
        raise InputError(f"the plugin {path} is not a file")
    spec = importlib.util.spec_from_file_location(MODULE_PREFIX + uuid.uuid4().hex, path)
    if spec is None or spec.loader is None:
        raise InputError(f"the plugin {path} is not a Python file")
    sys.modules[spec.name] = module = importlib.util.module_from_spec(spec)
    scope, custom_ops = Scope(path.resolve().parent), dict(OPDEFS)
    try:
        with running(scope):
            spec.loader.exec_module(module)
    except (Exception, SystemExit) as error:
        raise InputError(f"cannot load the plugin {_load_error(path, scope, error)}") from error
    for name, op in custom_ops.items():
        if OPDEFS.get(name) is not op:  # torch would run the later one for both
            raise InputError(f"{path} defines the custom op {name} again; give it another name")
    files = [Path(file) for one in scope.modules.values() if (file := vars(one).get("__file__"))]
    is_new = _adopt(scope, source_digest([path, *files], scope.folders))
    defining = {kernel.origin.file for kernel in _kernels() if kernel.origin}
    if not is_new and defining.isdisjoint(file.resolve() for file in files):
        raise InputError(f"{path} defines no provider; decorate one with @crossgemm.provider")


def _adopt(scope: Scope, digest: str) -> bool:
    """Ties the kernels that were just registered to their plugin. False if there are none."""
    new = [kernel for kernel in _kernels() if not kernel.digest]
    for kernel in new:
        kernel.scope, kernel.digest = scope, digest
    return bool(new)


def _kernels() -> list[UserKernel]:
    return [kernel for one in _registered.values() for kernel in one.kernels.values()]


def _load_error(path: Path, scope: Scope, error: BaseException) -> str:
    """For the terminal, with the last line that ran in the plugin or a neighbour."""
    where = str(path)
    for frame in traceback.extract_tb(error.__traceback__):
        file = Path(frame.filename).resolve()
        if file == path.resolve():
            where = f"{path}, line {frame.lineno}"
        elif file.parent in scope.folders and file.is_file():
            where = f"{path}, in {file}, line {frame.lineno}"
    kind = "" if isinstance(error, InputError | Unsupported) else f"{type(error).__name__}: "
    return f"{where}: {kind}{error}"
