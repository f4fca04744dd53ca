"""Inductor's autotuning log, where a call's strides and types follow on lines of their own."""

import re
from functools import lru_cache

from crossgemm.errors import InputError
from crossgemm.suite.shapes.files import aten
from crossgemm.suite.shapes.files.blas import REMEMBERED_CALLS
from crossgemm.suite.shapes.files.sizes import plain_size
from crossgemm.suite.shapes.shape import Shape

_CALL = re.compile(rf"autotune _?({'|'.join(aten.FIRST_OPERAND)})\(([^()]*)(\)?)")


class InductorLog:
    def __init__(self) -> None:
        self._call: tuple[str, str] | None = None
        self._strides = ""

    @property
    def has_begun(self) -> bool:
        return self._call is not None

    def read_line(self, line: str) -> list[Shape]:
        """The call that a line in lower case completes."""
        if "autotune " in line and "(" in line:
            finished = self.finish()
            if call := _CALL.search(line):
                if not call[3]:
                    raise InputError("the AUTOTUNE line has no closing bracket; was it cut short?")
                self._call = call[1], call[2]
                _shape(*self._call, "", "")  # so that a message names this line
            return finished
        if self._call and "strides: " in line:
            self._strides = line.partition("strides: ")[2]
        elif self._call and "dtypes: " in line:
            return self.finish(line.partition("dtypes: ")[2])
        return []

    def finish(self, types: str = "") -> list[Shape]:
        shapes = [_shape(*self._call, self._strides, types)] if self._call else []
        self._call, self._strides = None, ""
        return shapes


@lru_cache(REMEMBERED_CALLS)
def _shape(op: str, sizes: str, strides: str, types: str) -> Shape:
    return aten.shape_of(
        op,
        [
            tuple(plain_size(size, "a size") for size in operand.strip().split("x") if size)
            for operand in sizes.split(",")
        ],
        # Only a stride of 1 matters, and the others may be symbols.
        [
            tuple(int(stride.strip() == "1") for stride in operand.split(","))
            for operand in re.findall(r"\[([^\[\]]*)\]", strides)
        ],
        [name.strip() for name in types.split(",")],
    )
