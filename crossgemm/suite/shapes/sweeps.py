"""Lists and ranges of sizes, as --shape and --tokens take them."""

import itertools
import math
import re
from collections.abc import Iterator

from crossgemm.errors import InputError
from crossgemm.suite.shapes.shape import MAX_DIMENSION, Shape

MAX_SWEEP = 10_000

_NUMBER = r"\s*(0|[1-9][0-9]{0,30})\s*"  # no leading zero: 4,096 is not the list 4 and 96
_RANGE = re.compile(rf"{_NUMBER}(?:\.\.{_NUMBER}(?:([+*]){_NUMBER})?)?")
_SYNTAX = "a number, a list (1,16,64) or a range (1..8, 256..4096+256, 1..4096*2)"


def parse_sizes(text: str, where: str) -> list[int]:
    """The distinct sizes in written order. `where` starts any error message."""
    sizes: dict[int, None] = {}
    for item in text.split(","):
        sizes |= dict.fromkeys(itertools.islice(_expand(item, where), MAX_SWEEP + 1))
        if len(sizes) > MAX_SWEEP:
            raise InputError(f"{where}: more than {MAX_SWEEP} sizes; use a larger step")
    return list(sizes)


def parse_sweep(text: str) -> list[Shape]:
    """Every combination of MxNxK, where each of the three is a size, a list or a range.

    K may also be a lone 0, as in the cases of a workload that is no GEMM.
    """
    dimensions = re.split("[xX×]", text)
    if len(dimensions) != 3:
        raise InputError(f"malformed shape {text!r}: write MxNxK, such as 16x4096x4096")
    sizes = [
        [0]
        if (axis, dimension.strip()) == ("K", "0")
        else parse_sizes(dimension, f"shape {text!r}")
        for axis, dimension in zip("MNK", dimensions, strict=True)
    ]
    total = math.prod(map(len, sizes))
    if total > MAX_SWEEP:
        raise InputError(f"shape {text!r} expands to {total} shapes; the limit is {MAX_SWEEP}")
    return [Shape(m, n, k) for m, n, k in itertools.product(*sizes)]


def _expand(item: str, where: str) -> Iterator[int]:
    match = _RANGE.fullmatch(item)
    if not match:
        raise InputError(f"{where}: malformed size {item!r}; write {_SYNTAX}")
    size, last, step = int(match[1]), int(match[2] or match[1]), int(match[4] or 1)
    multiplies = match[3] == "*"
    if not (1 <= size <= MAX_DIMENSION and 1 <= last <= MAX_DIMENSION):
        raise InputError(f"{where}: sizes must be from 1 to {MAX_DIMENSION}")
    if size > last:
        raise InputError(f"{where}: the range {item!r} runs backwards")
    if step < (2 if multiplies else 1):
        raise InputError(f"{where}: the range {item!r} never advances")
    while size <= last:
        yield size
        size = size * step if multiplies else size + step
