"""Tables whose cells have only spaces between them, as pandas and tabulate print them."""

import re
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import NamedTuple

from crossgemm.errors import InputError
from crossgemm.suite.shapes.text import quote
from crossgemm.wording import counted

# A cell is a word or a quoted text. Brackets hold spaces, and stay with the word before: "t (ms)".
_WORD = r"""(?:\([^()]{0,200}\)|\[[^\[\]]{0,200}\]|\S)++"""
_CELL = re.compile(rf'"[^"]*"|{_WORD}(?: \([^(),]{{0,200}}\)| \[[^\[\],]{{0,200}}\])?')
_PHRASE = re.compile(r"\S+(?: \S+)*")
_NUMBERED = re.compile(
    "layer|block|expert|stage|case|shape|gemm|matmul|test|run|problem|config|step"
)


class Cell(NamedTuple):
    text: str
    start: int
    end: int


def cut(line: str, pattern: re.Pattern[str] = _CELL) -> tuple[Cell, ...]:
    return tuple(Cell(found[0].strip('"'), *found.span()) for found in pattern.finditer(line))


def cut_header(line: str, field_of: Callable[[str], str]) -> tuple[Cell, ...]:
    """Words that one space parts are one heading, such as "GPU count", unless they must be more."""
    words, headings = cut(line), []
    for phrase in cut(line, _PHRASE):
        own = [word for word in words if phrase.start <= word.start < phrase.end]
        fields = [field_of(word.text) for word in own]
        is_several = all(fields) or {"m", "n", "k", "list"} & set(fields)
        is_one = (
            len(own) > 1 and len(own) < len(words) and (field_of(phrase.text) or not is_several)
        )
        headings += [phrase] if is_one else own
    return tuple(headings)


def cells_under(headings: tuple[Cell, ...], fields: Sequence[str], line: str) -> list[str]:
    """A row's cells, one for each heading: by their places if they line up, else by counting."""
    words = cut(line)
    is_padded = "  " in line.rstrip() or line.startswith(" ")  # or edges would meet by chance
    if is_padded and (found := _aligned(headings, words) or _aligned(headings, cut(line, _PHRASE))):
        return found
    cells = [word.text for word in words]
    phrases = cut(line, _PHRASE)
    if _has_index(headings, fields, words):
        cells, phrases = cells[1:], phrases[1:]
    if len(cells) > len(headings) == len(phrases):
        return [phrase.text for phrase in phrases]
    _check_unambiguous(cells, fields, line.strip())
    return cells


def _has_index(headings: tuple[Cell, ...], fields: Sequence[str], words: tuple[Cell, ...]) -> bool:
    """pandas prints it under no heading, and beside floats prints every size as a float."""
    if words[0].end < headings[0].start:
        pairs = zip(words[1:4], headings, strict=False)
        return len(words) > len(headings) or all(word.end == above.end for word, above in pairs)
    are_floats = [word.text.endswith(".0") for word in words[:4]]
    is_a_number = words[0].text.isdigit() and fields[0] in ("m", "n", "k")
    return is_a_number and are_floats == [False, True, True, True]


def _aligned(headings: tuple[Cell, ...], cells: tuple[Cell, ...]) -> list[str] | None:
    if cells and cells[0].end < headings[0].start:  # an index
        cells = cells[1:]
    starts, ends = _edges(headings)
    found, last = [""] * len(headings), -1
    for cell in cells:
        column = ends.get(cell.end, starts.get(cell.start, -1))
        if column <= last:
            return None
        found[column], last = cell.text, column
    return found


@lru_cache(maxsize=4)
def _edges(headings: tuple[Cell, ...]) -> tuple[dict[int, int], dict[int, int]]:
    starts = {heading.start: column for column, heading in enumerate(headings)}
    return starts, {heading.end: column for column, heading in enumerate(headings)}


def _check_unambiguous(cells: list[str], fields: Sequence[str], line: str) -> None:
    optional = [field for field in fields if field not in ("m", "n", "k", "name")]
    if len(cells) < len(fields):
        required = len(fields) - len(optional)
        leads = not set(fields[:required]) & set(optional)
        if not leads or (len(cells) > required and any(optional)):
            raise InputError(
                f"{quote(line)} has {counted(len(cells), 'cell')} under "
                f"{counted(len(fields), 'heading')}, and it is"
                " unclear which are blank; line the columns up, or put commas between them"
            )
    elif fields[0] == "name" and optional and _may_be_shifted(cells, fields):
        raise InputError(
            f"{quote(line)} is ambiguous, as its name may be {quote(' '.join(cells[:2]))};"
            " quote the name, or put commas between the cells"
        )


def _may_be_shifted(cells: list[str], fields: Sequence[str]) -> bool:
    """A name such as "fc 1" puts K under the next heading, where a row may have left a blank."""
    after = cells[4] if any(fields[4:5]) else ""
    is_like_a_size = after.isdecimal() and 2 < len(after) < 7 and int(after) % 64 == 0
    return is_like_a_size or bool(_NUMBERED.fullmatch(cells[0].lower()))
