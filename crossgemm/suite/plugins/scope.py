"""Lets plugins share a process as if each were run by `python plugin.py`."""

import os
import pkgutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType

from crossgemm.backends.global_settings import PrivateSettings

SHARED = frozenset({"__main__", "crossgemm", "torch", "triton"})  # a plugin gets the suite's own


class Scope:
    """A plugin's import path, modules and global settings, which exist only while it runs."""

    def __init__(self, folder: Path | None = None) -> None:
        self.folders = [folder] if folder else []  # with those that it puts on the path itself
        self.modules: dict[str, ModuleType] = {}  # those that it imported from them
        self._path = [*map(str, self.folders), *sys.path]
        self._neighbours = {one.name for one in pkgutil.iter_modules(self.folders)} - SHARED
        self._settings = PrivateSettings()

    @contextmanager
    def entered(self) -> Iterator[None]:
        with self._settings.in_force(), self._imports():
            yield

    @contextmanager
    def _imports(self) -> Iterator[None]:
        own = {name.partition(".")[0] for name in self.modules}
        hidden = _take(own | set(filter(self._is_shadowed, self._neighbours)))
        outside, outer_path = set(sys.modules), sys.path[:]
        sys.modules.update(self.modules)
        sys.path[:] = self._path
        try:
            yield
        finally:
            for entry in set(sys.path) - set(self._path):
                if Path(entry).is_relative_to(sys.prefix):  # a library's, which others may use
                    outer_path.append(entry)
                else:
                    self.folders.append(Path(entry).resolve())
            self._path, sys.path[:] = sys.path[:], outer_path
            new = (name for name in set(sys.modules) - outside if "." not in name)
            self.modules = _take({name for name in new if _home(name) in self.folders})
            sys.modules.update(hidden)

    def _is_shadowed(self, name: str) -> bool:
        """Whether a module of a neighbour's name was imported from elsewhere."""
        return name in sys.modules and _home(name) not in (None, self.folders[0])


def _home(name: str) -> Path | None:
    """The folder on the path that held this top-level module. None for Python's built-in ones."""
    spec = getattr(sys.modules[name], "__spec__", None)
    places = list(spec.submodule_search_locations or [spec.origin]) if spec else []
    if not places or places[0] in (None, "built-in", "frozen"):
        return None
    return Path(os.path.realpath(Path(places[0]).parent))


def _take(packages: set[str]) -> dict[str, ModuleType]:
    """Removes these from sys.modules, with their submodules."""
    names = list(sys.modules) if any(name in sys.modules for name in packages) else []
    return {name: sys.modules.pop(name) for name in names if name.partition(".")[0] in packages}
