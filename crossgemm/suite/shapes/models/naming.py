"""What a model is called in a run, which people publish. Folders are often named after people."""

# ruff: noqa: PTH111, PTH112

import getpass
import hashlib
import os
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from crossgemm.suite.shapes.models.fields import as_word


def model_name(source: str, document: dict[str, Any]) -> str:
    """Its file's name, its folder's if that is a model's name, or else its type and a digest."""
    model_type = as_word(str(document.get("model_type") or "model"))
    digest = hashlib.sha256(str(document).encode()).hexdigest()
    return _stated_name(source, model_type) or f"{model_type}-{digest[:6]}"


def public_source(source: str) -> str:
    """--model's value with no folder in it that the model's own name would not show."""
    if not os.path.isdir(source):
        return Path(source).name
    return Path(source).name if _stated_name(source, "") else "config.json"


def _stated_name(source: str, model_type: str) -> str:
    path = Path(source)
    is_folder = os.path.isdir(source)
    if not is_folder and path.stem != "config":
        return as_word(path.stem.removesuffix(".config").removesuffix("_config"))
    folder = (path if is_folder else path.absolute().parent).resolve()
    if folder.parent.name == "snapshots" and folder.parent.parent.name.startswith("models--"):
        return as_word(folder.parent.parent.name.rpartition("--")[2])  # the Hub's cache
    family = re.match("[a-z]{3,}", model_type.lower())
    is_typed = is_folder and path.name == folder.name
    names_family = family and family[0] in folder.name.lower()
    is_a_name = (is_typed or names_family) and not _names_the_user(folder)
    return as_word(folder.name.rpartition("--")[2]) if is_a_name else ""


def _names_the_user(folder: Path) -> bool:
    home = Path(os.path.expanduser("~"))
    names = [home.name]
    with suppress(KeyError, OSError):  # a container's user may have no name
        names.append(getpass.getuser())
    is_a_home = folder.parent.name.lower() in ("home", "users")
    return is_a_home or any(name and name.lower() in folder.name.lower() for name in names)
