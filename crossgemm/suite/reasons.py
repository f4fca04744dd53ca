"""Short texts for run files, which are published and so must not name a user or a machine."""

import re
import socket
from pathlib import Path

MAX_LENGTH = 400
_FOLDERS = re.compile(r"(?<![\w.])(?:/[^\s/'\":]+)+/(?=[^\s/])")


def publishable(text: str) -> str:
    """One line, with file names in place of paths."""
    home = str(Path.home())
    if len(home) > 1:
        text = re.sub(rf"{re.escape(home)}(?![\w/])", "~", text)
    text = _FOLDERS.sub("", text)
    text = re.sub(rf"\b{re.escape(socket.gethostname())}\b", "<host>", text)
    line = " ".join(text.split())
    half = MAX_LENGTH // 2  # a compiler's message ends with its point, and others start with it
    return line if len(line) <= MAX_LENGTH else f"{line[:half]} … {line[-half:]}"


def describe_error(error: BaseException) -> str:
    while error.__cause__ is not None and type(error).__module__.startswith("triton"):
        error = error.__cause__  # Triton wraps the cause once for each calling function
    # torch follows a device fault's first line with general advice.
    message = re.split(r"\n(?:Search for|CUDA kernel errors|HIP kernel errors)", str(error))[0]
    return publishable(f"{type(error).__name__}: {message}".removesuffix(": "))
