"""Which cases are scored together."""

import re
from collections.abc import Callable, Iterable
from typing import TypeVar

from crossgemm.specs import Case

REGIMES = ("decode", "middle", "prefill")
BANDS = ("1-16", "17-128", "129-1024", ">1024")  # of tokens
_BAND_ENDS = (16, 128, 1024)
# An option in a case's variant, but a size of the model like N and K, and no choice of kernel.
_TOP_K = re.compile(r"top_k=([1-9][0-9]{0,8})")
_TOKENS = re.compile(r" tokens=([0-9]{1,12})\b")

Item = TypeVar("Item")
Key = TypeVar("Key")


def grouped(items: Iterable[Item], key: Callable[[Item], Key]) -> dict[Key, list[Item]]:
    """In order of first appearance. Unlike itertools.groupby, it needs no sorting."""
    groups: dict[Key, list[Item]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups


def regime(case: Case) -> str:
    if case.m <= 16 * max(1, case.experts):  # each expert's weights meet only its own rows
        return "decode"
    return "middle" if case.m <= 1024 else "prefill"


def tokens(case: Case) -> int:
    """M, except with experts, where a token is a row for each expert that it is routed to."""
    if case.experts and (named := _TOKENS.search(case.name)):
        return int(named[1])
    top_k = _TOP_K.search(case.variant)
    return case.m // int(top_k[1]) if top_k else case.m


def band(case: Case) -> str:
    count = tokens(case)
    return BANDS[sum(count > end for end in _BAND_ENDS)]


def split_variant(variant: str) -> tuple[str, str]:
    """The options by which cases are scored apart, and those that belong with the shape."""
    options = variant.split()
    sizes = [option for option in options if _TOP_K.fullmatch(option)]
    return " ".join(option for option in options if option not in sizes), " ".join(sizes)


def workload_key(case: Case) -> tuple[str, str]:
    return case.workload, split_variant(case.variant)[0]
