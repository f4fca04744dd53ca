"""Why a row did not pass: in full on the user's terminal, and in public words in a saved file.

People publish those files, and an error can quote anything: source, a path, a user's name. So a
saved reason is built from what is known to be public, and nothing is searched for and removed.
"""

import ast
import contextlib
import linecache
import os
import re
import sys
import traceback
from collections.abc import Collection
from itertools import groupby
from pathlib import Path

import crossgemm
from crossgemm.errors import Unsupported
from crossgemm.suite.settings import Failure
from crossgemm.suite.vocabulary import WORDS

MAX_LENGTH = 400
_PACKAGE = str(Path(crossgemm.__file__).parent) + os.sep
_PUNCTUATION = "()[]{}<>'\"`.,:;!?=+*%&|_×-"
# A size such as 16x32 or 2.5, or a word with a few digits such as fp16. Longer numbers identify.
_PART = re.compile(r"\d{1,13}(?:[x.]\d{1,9}){0,2}(?![\d.]*\d)|([a-z]+)\d{0,3}(?!\d)")
_UNDEFINED = re.compile(r"(\w+)'? is not defined")

_shown: set[tuple[str, str]] = set()


def failure_from(error: BaseException) -> Failure:
    """The status and reason of the row that this error costs. The terminal gets all of it."""
    where = traceback.extract_tb(error.__traceback__)[-1:]
    if isinstance(error, Unsupported):
        reason = _refusal(error) or "declined"
        if "…" in reason:
            _show_once(reason, where, f"declined: {error.__cause__ or error}\n")
        return Failure("unsupported", reason)
    reason = describe_error(error)
    _show_once(reason, where, whole_error(error))
    return Failure("failed", reason)


def describe_error(error: BaseException) -> str:
    """Its type, and the public words of its message."""
    while error.__cause__ is not None and type(error).__module__.startswith("triton"):
        error = error.__cause__  # Triton wraps the cause once for each calling function
    # A compiler's error quotes the source above its message.
    message = str(getattr(error, "error_message", None) or error)
    if isinstance(error, OSError) and error.errno:
        message = os.strerror(error.errno)
    line = message.strip().partition("\n")[0][: 4 * MAX_LENGTH]
    misspelt = _UNDEFINED.findall(line) if "NameError" in f"{type(error)}{line}" else []
    known = [*misspelt, *re.findall(r"\b[A-Z][A-Za-z]*Error(?=[(:])", line)]
    return f"{type(error).__name__}: {public_words(line, known)}".removesuffix(": ")


def public_words(text: str, also: Collection[str] = ()) -> str:
    """One line, with … for whatever is neither a number nor in the vocabulary nor in `also`."""
    words = WORDS.union(*(re.findall("[a-z]+", one.lower()) for one in also))

    def is_public(token: str) -> bool:
        parts = _PART.finditer(token := token.lower())
        rest = _PART.sub("", token).strip(_PUNCTUATION)
        return not rest and token.count(".") < 3 and all(p[1] in words for p in parts if p[1])

    runs = groupby(text.split(), is_public)
    return " ".join(" ".join(run) if public else "…" for public, run in runs)[:MAX_LENGTH]


def whole_error(error: BaseException) -> str:
    """For the terminal: the traceback, from the first frame that is not the suite's own."""
    report = traceback.TracebackException.from_exception(error)
    ours = (_PACKAGE, "<frozen ", contextlib.__file__)
    first = next((i for i, one in enumerate(report.stack) if not one.filename.startswith(ours)), 0)
    del report.stack[:first]
    return "".join(report.format())


def _refusal(error: Unsupported) -> str:
    """Ours are written to be saved. So are the sentences that a plugin's author typed."""
    message, frames = str(error), traceback.extract_tb(error.__traceback__)
    if not frames or frames[-1].filename.startswith(_PACKAGE):
        return " ".join(message.split())[:MAX_LENGTH]
    typed = []
    with contextlib.suppress(SyntaxError):
        for node in ast.walk(ast.parse("".join(linecache.getlines(frames[-1].filename)))):
            if isinstance(node, ast.Constant) and isinstance(text := node.value, str):
                is_sentence = text == message or (" " in text and text in message)
                if is_sentence and not re.search(r"[/\\~@]", text):
                    typed += [word for word in text.split() if "_" not in word]
    return public_words(message, typed)


def _show_once(reason: str, where: object, text: str) -> None:
    key = re.sub(r"\d", "", reason), str(where)  # many cases meet one error, each with its sizes
    if key not in _shown:
        _shown.add(key)
        print(text, end="", file=sys.stderr, flush=True)
