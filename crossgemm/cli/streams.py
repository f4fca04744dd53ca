"""Standard streams that cannot stop a command, so that its files and its status survive them."""

import io
from typing import Any, TextIO


class Sink(io.FileIO):
    """Remembers its first failure, and drops what comes after."""

    failure: OSError | None = None

    def write(self, data: Any) -> int:
        if self.failure is None:
            try:
                return super().write(data)
            except OSError as error:
                self.failure = error
        return len(data)


def guarded(stream: TextIO) -> tuple[TextIO, Sink]:
    sink = Sink(stream.fileno(), "w", closefd=False)
    # Names may not fit the locale.
    text = io.TextIOWrapper(
        io.BufferedWriter(sink), stream.encoding, "backslashreplace", line_buffering=True
    )
    return text, sink
