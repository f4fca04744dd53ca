"""A torch.profiler trace, streamed one event at a time."""

import re
import warnings
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import chain
from typing import Any, NamedTuple

from crossgemm.errors import InputError
from crossgemm.suite.shapes.files import aten
from crossgemm.suite.shapes.files.blas import REMEMBERED_CALLS
from crossgemm.suite.shapes.shape import Shape

START_CHARACTERS = 2**18  # enough to get past the properties of every device

_OPS = {f"aten::{prefix}{op}": op for op in aten.FIRST_OPERAND for prefix in ("", "_")}
_OPENING_FENCE = re.compile(r"\A\s*```+\w*")


class _Call(NamedTuple):
    op: str
    start_us: float
    end_us: float
    shape: Shape


def is_trace(start: str) -> bool:
    start = _OPENING_FENCE.sub("", start)
    if re.match(r"\s*\[\s*\{", start):  # the format allows a bare list of events
        return '"ph"' in start
    return start.lstrip().startswith("{") and '"traceEvents"' in start


def read_trace(start: str, rest: Iterable[str]) -> Iterator[Shape]:
    latest: dict[object, _Call] = {}  # by thread
    for event in _events(_OPENING_FENCE.sub("", start), rest):
        name = event.get("name") if isinstance(event, dict) else None
        if (
            not isinstance(name, str)
            or (name := name.strip()) not in _OPS
            or event.get("ph") == "E"
        ):
            continue
        call, thread = _call(_OPS[name], event), str((event.get("pid"), event.get("tid")))
        outer = latest.get(thread)
        # Autocast records an op, then the same op on what it cast. Only the inner one runs.
        if outer and not (outer.op == call.op and outer.start_us < call.start_us < outer.end_us):
            yield outer.shape
        latest[thread] = call
    yield from (call.shape for call in latest.values())


def _events(start: str, rest: Iterable[str]) -> Iterator[Any]:
    import ijson

    events = ijson.sendable_list()
    prefix = "item" if start.lstrip().startswith("[") else "traceEvents.item"
    parser = ijson.items_coro(events, prefix)
    hint = "a trace may hold no NaN, trailing comma or comment"
    try:
        for text in chain([start], rest):
            parser.send(text.replace("`", " ").encode())  # a Markdown fence may close anywhere
            yield from events
            events.clear()
        hint = "was the trace cut short?"  # all that it has is valid
        parser.close()
    except ijson.JSONError as error:
        raise InputError(f"not valid JSON ({str(error).splitlines()[0]}); {hint}") from None
    yield from events


def _call(op: str, event: dict[str, Any]) -> _Call:
    try:
        arguments = event.get("args", {})
        sizes = arguments.get("Input Dims") or arguments.get("Input dims")
        if not sizes:
            raise InputError("the trace has no shapes; profile with record_shapes=True")
        strides, types = arguments.get("Input Strides", ()), arguments.get("Input type", ())
        shape = _shape(op, _operands(sizes), _operands(strides), tuple(types))
        start_us = float(event.get("ts", 0))
        return _Call(op, start_us, start_us + float(event.get("dur", 0)), shape)
    except (AttributeError, TypeError, ValueError) as error:
        if isinstance(error, InputError):
            raise
        raise InputError(f"an event of {op} is not as torch.profiler writes it") from None


def _operands(values: list[Any]) -> tuple[aten.Sizes, ...]:
    """A list of tensors, such as the scales of _scaled_mm_v2, counts as its first."""
    firsts = (one[0] if one and isinstance(one[0], list) else one for one in values[:3])
    return tuple(tuple(map(int, one)) for one in firsts)


@lru_cache(REMEMBERED_CALLS)
def _shape(
    op: str, sizes: tuple[aten.Sizes, ...], strides: tuple[aten.Sizes, ...], types: tuple[str, ...]
) -> Shape:
    if not strides:
        warnings.warn("the trace has no strides, so every layout is taken as kk", stacklevel=1)
    return aten.shape_of(op, sizes, strides, types)
