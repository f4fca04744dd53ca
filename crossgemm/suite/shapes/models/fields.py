"""Checked values from a parsed JSON or YAML document."""

import re

from crossgemm.errors import InputError
from crossgemm.suite.shapes.files.sizes import spreadsheet_size
from crossgemm.suite.shapes.shape import MAX_DIMENSION
from crossgemm.suite.shapes.text import quote


def whole_number(value: object, what: str) -> int:
    """An integer, also where an editor has saved it as 4096.0, "4096" or "4,096"."""
    if isinstance(value, str):
        value = spreadsheet_size(value.strip(), what, ",")
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if isinstance(value, bool) or not isinstance(value, int):
        raise InputError(f"{what} must be a whole number, not {quote(value)}")
    if not 1 <= value <= MAX_DIMENSION:
        raise InputError(f"{what} must be from 1 to {MAX_DIMENSION}")
    return value


def as_word(name: str) -> str:
    """A name without the characters that separate the parts of "model/layer tokens=16"."""
    return re.sub(r"[\s/=\x00-\x1f\x7f-\x9f]+", "-", name.strip())
