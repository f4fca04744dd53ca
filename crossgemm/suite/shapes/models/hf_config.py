"""The layers of a Hugging Face config, from the model that transformers builds of it."""

import json
import os
import re
import subprocess
import sys
import warnings
from contextlib import suppress
from pathlib import Path
from typing import Any

from crossgemm.errors import InputError
from crossgemm.suite.shapes.models.fields import whole_number
from crossgemm.suite.shapes.models.layers import Model
from crossgemm.suite.shapes.models.weights import Weight, layers_of

MAX_BLOCKS = 10_000
BUILD_TIMEOUT_S = 180

_REQUIRED = ("hidden_size", "num_hidden_layers", "num_attention_heads", "vocab_size")
_BLOCKS = re.compile("(n|num)_(hidden_)?(layers?|blocks)")
_WHOLE = re.compile(r"(n|num|max|first)_.*|(.*_)?(size|dim|rank|embd|id|step|window|layers|top_?k)")
_ACTIVATION = re.compile("(mlp_)?hidden_act(ivation)?|activation(_function)?")
# These change no shape, so no value of theirs should stop a build.
_NO_BEARING = re.compile(
    r".*(dropout|pdrop|_eps|_epsilon)|initializer_range|(torch_)?dtype|use_cache"
)
# Even importing transformers may ask the Hub about kernels.
_OFFLINE = {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1", "USE_HUB_KERNELS": "0"}


def model_from_config(name: str, document: dict[str, Any]) -> Model:
    answer = _build(_as_typed("", document))
    if "refusal" in answer:
        raise InputError(f"{answer['refusal']}; a YAML spec can list any model's layers")
    for remark in answer["remarks"]:
        warnings.warn(f"{name}: {remark}", stacklevel=1)
    return Model(name, layers_of([Weight(**fields) for fields in answer["weights"]]))


def _as_typed(key: str, value: Any) -> Any:
    """transformers checks types, and YAML or an editor may give 64 as "64" or 64.0."""
    if isinstance(value, dict):
        items = ((str(own), item) for own, item in value.items())
        return {own: _as_typed(own, item) for own, item in items if not _NO_BEARING.fullmatch(own)}
    if isinstance(value, list):
        return [_as_typed(key, item) for item in value]
    if key in _REQUIRED and value is not None:
        value = whole_number(value, key)
    if isinstance(value, str) and _ACTIVATION.fullmatch(key):
        value = value.strip().lower()
    if isinstance(value, str) and not re.search("version|label|^[0-9]+$", key, re.IGNORECASE):
        with suppress(ValueError):
            value = json.loads(value.lower())
    if isinstance(value, float) and value.is_integer() and _WHOLE.fullmatch(key):
        value = int(value)
    if _BLOCKS.fullmatch(key) and isinstance(value, int) and value > MAX_BLOCKS:
        raise InputError(f"{key} is above the limit of {MAX_BLOCKS}")
    return value


def _build(document: dict[str, Any]) -> dict[str, Any]:
    # -P keeps the working folder, which may be the model's repository, off the import path.
    command = [sys.executable, "-P", str(Path(__file__).with_name("meta_device.py"))]
    try:
        child = subprocess.run(
            command,
            input=json.dumps(document, default=str).encode(),
            capture_output=True,
            env=os.environ | _OFFLINE,
            timeout=BUILD_TIMEOUT_S,
        )
    except subprocess.TimeoutExpired:
        raise InputError(f"transformers did not build it within {BUILD_TIMEOUT_S} s") from None
    if child.returncode:
        cause = child.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise InputError(f"a config is read by transformers and torch, which failed: {cause}")
    answer: dict[str, Any] = json.loads(child.stdout)
    return answer
