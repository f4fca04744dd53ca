"""Digests of source code. Comments, docstrings, layout and Python's version change none."""

import ast
import hashlib
import re
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path

C_SUFFIXES = (".cu", ".cuh", ".h")
_C_TOKEN = re.compile(
    r"""//[^\n]* | /\*.*?\*/
    | (?P<code> "(?:\\.|[^"\\])*" | '(?:\\.[^']*|[^'\\])' | \n | (?:[^\s"/']|/(?![/*]))+ | ')""",
    re.VERBOSE | re.DOTALL,
)


def code_digest(paths: Iterable[Path]) -> str:
    """Of Python and CUDA files, whatever their names and order."""
    return hashlib.sha256("\0".join(sorted(map(_code, paths))).encode()).hexdigest()[:12]


def files_used_by(path: Path, folder: Path, package: str) -> set[Path]:
    """`path`, and all that it leads to within `package`, which lies in `folder`.

    A file leads to the modules that it imports and to the CUDA files beside it that it names.
    """
    found, waiting = set(), [path]
    while waiting:
        file = waiting.pop()
        if file in found or not file.is_file():
            continue
        found.add(file)
        for name in _names(file):
            if name.endswith(C_SUFFIXES):
                waiting.append(file.parent / name)
            elif name.startswith(f"{package}."):
                waiting.append(folder / f"{name[len(package) + 1 :].replace('.', '/')}.py")
    return found


def _names(path: Path) -> Iterator[str]:
    if path.suffix != ".py":
        yield from re.findall(r'#\s*include\s*"([^"]+)"', _code(path))
        return
    for node in ast.walk(_tree(path)):
        if isinstance(node, ast.Import):
            yield from (one.name for one in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}", *(f"{node.module}.{one.name}" for one in node.names))
        elif isinstance(node, ast.Constant) and re.fullmatch(r"[\w/]+\.\w+", str(node.value)):
            yield str(node.value)


@cache
def _tree(path: Path) -> ast.Module:
    return ast.parse(path.read_bytes())


@cache
def _code(path: Path) -> str:
    if path.suffix == ".py":
        return spelled(_tree(path))
    tokens = " ".join(filter(None, _C_TOKEN.findall(path.read_text("utf-8-sig"))))
    # A line break ends a preprocessor directive, so breaks count, but not blank lines.
    return "\n".join(filter(None, map(str.strip, tokens.split("\n"))))


def spelled(node: object) -> str:
    """Like ast.dump, whose text differs between Pythons in the fields that are empty."""
    if isinstance(node, list):
        return f"[{','.join(spelled(one) for one in node if not _is_docstring(one))}]"
    if not isinstance(node, ast.AST):
        return ascii(node)
    fields = dict(ast.iter_fields(node))
    if isinstance(node, ast.JoinedStr):  # some Pythons end an f-string with an empty constant
        fields["values"] = [one for one in node.values if getattr(one, "value", None) != ""]
    parts = {name: spelled(value) for name, value in sorted(fields.items())}
    kept = [f"{name}={text}" for name, text in parts.items() if text not in ("None", "[]")]
    return f"{type(node).__name__}({','.join(kept)})"


def _is_docstring(node: object) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
