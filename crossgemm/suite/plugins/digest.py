"""Identifies a plugin's code, so that two versions of it share neither a run nor a record."""

import ast
import hashlib
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from importlib import metadata
from pathlib import Path

from crossgemm.suite.plugins.scope import SHARED
from crossgemm.tuned.digest import spelled

# A quoted name of a file that a kernel may be built from or configured by.
_NAMED_FILE = re.compile(
    rb"""["']([\w./-]{1,200}\.(?:py|cuh?|hip|[ch](?:pp)?|cc|ptx|cubin|so|json|ya?ml|toml))["']"""
)


def source_digest(files: Iterable[Path], folders: Sequence[Path], package: str = "") -> str:
    """Of these files and all that they import from `folders` or name, even inside a function.

    With `package`, imports of anything else are not followed. Python's comments and layout do
    not count. The versions of the libraries that the files import do.
    """
    digests: dict[Path, bytes] = {}
    waiting, libraries = list(files), set()
    while waiting:
        file = waiting.pop().resolve()
        if file in digests or not file.is_file():
            continue
        content = file.read_bytes()
        digests[file] = hashlib.sha256(content).digest()
        names = [name.decode() for name in _NAMED_FILE.findall(content)]
        waiting += [folder / name for name in names for folder in (file.parent, *folders)]
        if file.suffix == ".py":
            with suppress(SyntaxError, ValueError, RecursionError):  # then its bytes count
                tree = ast.parse(content)
                digests[file] = hashlib.sha256(spelled(tree).encode()).digest()
                waiting += _imported(tree, file, folders, package)
                libraries |= set(_top_level_imports(tree))
    versions = " ".join(_versions(libraries - SHARED - sys.stdlib_module_names))
    return hashlib.sha256(b"".join(sorted(digests.values())) + versions.encode()).hexdigest()[:16]


def _top_level_imports(tree: ast.AST) -> Iterator[str]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            yield node.module.partition(".")[0]


def _versions(libraries: set[str]) -> Iterator[str]:
    for name in sorted(libraries):
        with suppress(metadata.PackageNotFoundError):
            yield f"{name}={metadata.version(name)}"


def _imported(tree: ast.AST, file: Path, folders: Sequence[Path], package: str) -> Iterator[Path]:
    for node in ast.walk(tree):
        if not isinstance(node, ast.Import | ast.ImportFrom):
            continue
        level, module = getattr(node, "level", 0), getattr(node, "module", None)
        for alias in node.names:
            parts = ".".join(filter(None, (module, alias.name))).split(".")
            is_own = parts[0] == package if package else parts[0] not in SHARED
            for path in file.parents[level - 1 : level] if level else folders if is_own else ():
                for part in parts:
                    yield from (path / f"{part}.py", path / part / "__init__.py")
                    yield from path.glob(f"{part}.*so") if part.isidentifier() else ()
                    path /= part
