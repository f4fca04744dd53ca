"""Identifies a plugin's code, so that rows from two versions of it never make one run."""

import ast
import hashlib
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from crossgemm.suite.plugins.scope import SHARED

# A quoted name of a file that a kernel may be built from or configured by.
_NAMED_FILE = re.compile(
    rb"""["']([\w./-]{1,200}\.(?:py|cuh?|hip|[ch](?:pp)?|cc|ptx|cubin|so|json|ya?ml|toml))["']"""
)


def source_digest(files: Iterable[Path], folders: Sequence[Path], package: str = "") -> str:
    """Of these files and all that they import from `folders` or name, even inside a function.

    With `package`, imports of anything else are not followed.
    """
    digests: dict[Path, bytes] = {}
    waiting = list(files)
    while waiting:
        file = waiting.pop().resolve()
        if file in digests or not file.is_file():
            continue
        content = file.read_bytes()
        digests[file] = hashlib.sha256(content).digest()
        names = [name.decode() for name in _NAMED_FILE.findall(content)]
        waiting += [folder / name for name in names for folder in (file.parent, *folders)]
        if file.suffix == ".py":
            with suppress(SyntaxError, ValueError):  # in a file that was never imported
                waiting += _imported(ast.parse(content), file, folders, package)
    return hashlib.sha256(b"".join(sorted(digests.values()))).hexdigest()[:16]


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
