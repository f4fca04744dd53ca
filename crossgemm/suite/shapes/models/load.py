"""Finding the model that the user named."""

# Unlike Path's tests, os.path's never raise, whatever the user typed.
# ruff: noqa: PTH110, PTH112, PTH113

import json
import os
import re
from pathlib import Path
from typing import Any

import yaml

from crossgemm.errors import InputError, located
from crossgemm.suite.shapes.files import trace
from crossgemm.suite.shapes.files.read import MAX_FILE_BYTES
from crossgemm.suite.shapes.models.builtin import BUILT_IN, find_built_in
from crossgemm.suite.shapes.models.hf_config import model_from_config
from crossgemm.suite.shapes.models.layers import Model
from crossgemm.suite.shapes.models.naming import model_name
from crossgemm.suite.shapes.models.spec import model_from_spec
from crossgemm.suite.shapes.text import open_text, quote, too_large

MAX_JSON_BYTES = 16 * 2**20  # quantized checkpoints list every module in their config
MAX_YAML_BYTES = 2**18
MAX_VALUES = 2**21
MAX_DEPTH = 50
MODEL_SUFFIXES = (".json", ".yaml", ".yml")
_FENCE = re.compile(r"^```\w*$", re.MULTILINE)
_YAML_LIST = re.compile(r"(?:\s|#.*|---)*+-\s")


def names_a_model(source: str) -> bool:
    """Whether `source` is a model and not a file of shapes."""
    if is_model_file(Path(source)) or os.path.isdir(source):
        return True
    return not os.path.exists(source) and find_built_in(source) is not None


def is_model_file(path: Path) -> bool:
    """A profiler's trace is JSON too, and a BLAS library's profile is a YAML list."""
    if path.suffix.lower() not in MODEL_SUFFIXES:
        return False
    if not os.path.isfile(path):
        return True
    with open_text(path, MAX_FILE_BYTES) as file:
        start = file.read(trace.START_CHARACTERS)
    return not (trace.is_trace(start) or _YAML_LIST.match(start))


def load_model(source: str) -> Model:
    """A config.json, its folder, a YAML spec or, failing those, a built-in name."""
    is_folder = os.path.isdir(source)
    path = Path(source, "config.json") if is_folder else Path(source)
    if not source or not os.path.exists(path):
        if model := find_built_in(source):
            return model
        if is_folder:
            raise InputError(f"there is no config.json in {source}")
        raise InputError(
            f"unknown model {source!r}: give a config.json, its folder, a YAML spec"
            f" or one of {', '.join(BUILT_IN)}"
        )
    with open_text(path, MAX_JSON_BYTES) as file:
        text = file.read(MAX_JSON_BYTES + 1)
    if trace.is_trace(text[: trace.START_CHARACTERS]):
        raise InputError(f"{path} is a profiler's trace, not a model; give it to --shapes")
    is_json = path.suffix.lower() == ".json"
    max_bytes = MAX_JSON_BYTES if is_json else MAX_YAML_BYTES
    if len(text) > max_bytes:
        raise too_large(path, max_bytes)
    with located(path):
        document = _parse(text, is_json)
        if "layers" in document and "model_type" not in document:
            return model_from_spec(model_name(source, {}), document)
        _check_size(document)
        return model_from_config(model_name(source, document), document)


def _check_size(document: dict[str, Any]) -> None:
    """YAML's aliases let a small file stand for a vast, or endless, document."""
    pending: list[Any] = [(document, 0)]
    for _ in range(MAX_VALUES):
        if not pending:
            return
        value, depth = pending.pop()
        if depth > MAX_DEPTH:
            raise InputError("nested too deeply")
        if isinstance(value, dict | list):
            items = value.values() if isinstance(value, dict) else value
            pending += [(item, depth + 1) for item in items]
    raise InputError(f"more than the limit of {MAX_VALUES} values")


class _StrictLoader(yaml.SafeLoader):
    """Scalars stay as written: YAML 1.1 would make 0512 octal, and the name `no` False.

    PyYAML also lets the last of two equal keys win, which hides a forgotten dash in a list.
    """

    yaml_implicit_resolvers = {  # noqa: RUF012
        first: [pair for pair in pairs if pair[0].endswith((":null", ":merge"))]
        for first, pairs in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        node = super().compose_mapping_node(anchor)
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value.lower() in seen:
                    line = key.start_mark.line + 1
                    raise InputError(f"line {line}: the key {quote(key.value)} is given twice")
                seen.add(key.value.lower())
        return node

    def flatten_mapping(self, node: yaml.MappingNode) -> None:
        super().flatten_mapping(node)
        # Merges of merges repeat their entries, tenfold at each level if need be.
        node.value = list(dict.fromkeys(reversed(node.value)))[::-1]


def _without_conflicts(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for key, value in pairs:
        if key in values and values[key] != value:
            raise InputError(f"the key {quote(key)} is given twice")
        values[key] = value
    return values


def _parse(text: str, is_json: bool) -> dict[str, Any]:
    text = _FENCE.sub("", text).replace("\xa0", " ")  # as copied from a web page
    try:
        if is_json:
            document = json.loads(text, object_pairs_hook=_without_conflicts)
        else:
            document = yaml.load(text, _StrictLoader)
    except json.JSONDecodeError as error:
        raise InputError(f"line {error.lineno}: not valid JSON: {error.msg}") from None
    except yaml.MarkedYAMLError as error:
        line = f"line {error.problem_mark.line + 1}: " if error.problem_mark else ""
        raise InputError(f"{line}not valid YAML: {error.problem}") from None
    except RecursionError:
        raise InputError("nested too deeply") from None
    except (yaml.YAMLError, ValueError) as error:
        raise InputError(str(error).splitlines()[0]) from None
    if not isinstance(document, dict):
        raise InputError("not a model: expected a Hugging Face config or a list under 'layers'")
    return {str(key).lower(): value for key, value in document.items()}
