"""Whole numbers as logs and spreadsheets write them."""

import re
from decimal import Decimal

from crossgemm.errors import InputError
from crossgemm.suite.shapes.text import quote

_GROUPED = re.compile(r"[1-9][0-9]{0,2}([,.\s_'\u2019])[0-9]{3}(?:\1[0-9]{3})*")
_DECIMAL = re.compile(r"\+?[0-9]{1,18}([.,][0-9]{0,30})?([eE]\+?[0-9]{1,2})?")


def plain_size(text: str, what: str) -> int:
    if not (text.isascii() and text.isdigit()):
        raise InputError(f"{what} must be a whole number from 0 up, not {quote(text)}")
    if len(text) > 18:
        raise InputError(f"{what} is too large: {quote(text)}")
    return int(text)


def spreadsheet_size(text: str, what: str, delimiter: str) -> int:
    """4096 may also be 4096.0, 4,096, 4 096 or 4.096E+03."""
    if text.isdecimal() and len(text) <= 18:  # in any script
        return int(text)
    if grouped := _GROUPED.fullmatch(text):
        mark = grouped[1]
        # Semicolons come with decimal commas. A lone decimal mark may still be meant to group.
        groups = mark == ("." if delimiter == ";" else ",") and not text.endswith(".000")
        if mark in ".," and text.count(mark) == 1 and not groups:
            raise InputError(f"{what} is {quote(text)}, which is ambiguous; write digits alone")
        text = text.replace(mark, "")
    elif _DECIMAL.fullmatch(text):
        value = Decimal(text.replace(",", "."))
        if int(value.as_tuple().exponent) > 0:
            raise InputError(f"{what} is {quote(text)}, which may be rounded; write every digit")
        if value == int(value):
            text = str(int(value))
    return plain_size(text, what)
