"""Finding the model that the user named."""

# Unlike Path's tests, os.path's never raise, whatever the user typed.
# ruff: noqa: PTH110, PTH112

import json
import os
from pathlib import Path
from typing import Any

import yaml

from crossgemm.errors import InputError
from crossgemm.suite.shapes.models.builtin import BUILT_IN, find_built_in
from crossgemm.suite.shapes.models.hf_config import model_from_config
from crossgemm.suite.shapes.models.layers import Model
from crossgemm.suite.shapes.models.naming import model_name
from crossgemm.suite.shapes.models.spec import model_from_spec
from crossgemm.suite.shapes.text import open_text, quote, too_large

MAX_JSON_BYTES = 16 * 2**20  # quantized checkpoints list every module in their config
MAX_YAML_BYTES = 2**18
MODEL_SUFFIXES = (".json", ".yaml", ".yml")


def names_a_model(source: str) -> bool:
    """Whether `source` is a model and not a file of shapes."""
    if source.lower().endswith(MODEL_SUFFIXES) or os.path.isdir(source):
        return True
    return not os.path.exists(source) and find_built_in(source) is not None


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
    is_json = path.suffix.lower() == ".json"
    max_bytes = MAX_JSON_BYTES if is_json else MAX_YAML_BYTES
    if len(text) > max_bytes:
        raise too_large(path, max_bytes)
    try:
        document = _parse(text, is_json)
        build = model_from_spec if "layers" in document else model_from_config
        return build(model_name(source, document), document)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


class _StrictLoader(yaml.SafeLoader):
    """PyYAML lets the last of two equal keys win, which hides a forgotten dash in a list."""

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


def _parse(text: str, is_json: bool) -> dict[str, Any]:
    try:
        document = json.loads(text) if is_json else yaml.load(text, _StrictLoader)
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
