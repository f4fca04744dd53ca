"""The page's data comes in parts, which the browser unpacks only when a view needs them."""

import base64
import gzip
from collections.abc import Iterable
from typing import Any, NamedTuple

from crossgemm.results.reports.render import render_json


class Part(NamedTuple):
    name: str
    type: str  # of the script element that holds it
    text: str


def plain(name: str, data: Any) -> Part:
    # With no "<" in it, no name can close the script element.
    return Part(name, "application/json", render_json(data, compact=True).replace("<", "\\u003c"))


def packed(name: str, data: Any) -> Part:
    return packed_text(name, render_json(data, compact=True))


def packed_text(name: str, text: str) -> Part:
    zipped = gzip.compress(text.encode(), compresslevel=6, mtime=0)
    return Part(name, "application/gzip", base64.b64encode(zipped).decode())


def by_column(records: Iterable[dict[str, Any]]) -> dict[str, list[Any]]:
    """Like values side by side, which compress far better. The records have the same keys."""
    records = list(records)
    return {key: [record[key] for record in records] for key in (records[0] if records else ())}


def shortened(data: Any) -> Any:
    """With floats cut to about five digits, in such a way that each is still written the same."""
    if isinstance(data, float):
        return _short(data)
    if isinstance(data, dict):
        return {key: shortened(value) for key, value in data.items()}
    return [shortened(value) for value in data] if isinstance(data, list | tuple) else data


def _short(value: float) -> float:
    # A ratio shows three decimals, however large it is.
    for digits in range(4 if abs(value) < 100 else len(f"{abs(value):.0f}") + 2, 17):
        text = f"{value:.{digits}e}"
        # From a final 5, rounding again could go the other way.
        if not text.partition("e")[0].rstrip("0.").endswith("5"):
            return float(text)
    return value
