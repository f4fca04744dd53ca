"""Progress and notices, on stderr."""

import time
from collections.abc import Callable, Iterable, Iterator
from copy import copy
from typing import TypeVar

from rich import progress
from rich.console import Console

from crossgemm.results.reports.labels import brief

Item = TypeVar("Item")

LOG_EVERY_S = 15.0


class Progress:
    """A bar with the time left on a terminal; an occasional line in a log; nothing if `quiet`."""

    def __init__(self, *, quiet: bool = False) -> None:
        self._console = Console(
            stderr=True, quiet=quiet, markup=False, highlight=False, emoji=False
        )
        self._prefix = ""
        self._noted: set[str] = set()

    def about(self, subject: str) -> "Progress":
        """For one of several threads, whose lines name it and which cannot each draw a bar."""
        own = copy(self)
        own._prefix = f"{subject}: "
        return own

    def note(self, text: str) -> None:
        self._console.print(self._prefix + text, soft_wrap=True)

    def note_once(self, text: str) -> None:
        """For what many processes may each print."""
        if text not in self._noted:
            self._noted.add(text)
            self.note(text)

    def track(
        self,
        items: Iterable[Item],
        doing: str,
        total: int,
        label: Callable[[Item], str] | None = None,
    ) -> Iterator[Item]:
        bar = progress.Progress(
            progress.TextColumn(doing),
            progress.BarColumn(bar_width=24),
            progress.MofNCompleteColumn(),
            progress.TimeRemainingColumn(),
            progress.TextColumn("left  {task.description}", markup=False),
            console=self._console,
            transient=True,
            disable=bool(self._prefix) or not self._console.is_terminal,
            speed_estimate_period=3600,
        )
        task = bar.add_task("", total=total)
        logged = time.monotonic()
        with bar:
            for done, item in enumerate(items, start=1):
                bar.update(task, description=brief(label(item)) if label else "")
                yield item
                bar.advance(task)
                if bar.disable and time.monotonic() - logged > LOG_EVERY_S:
                    logged = time.monotonic()
                    left_s = bar.tasks[0].time_remaining
                    self.note(
                        f"{doing} {done}/{total}" + (f", {left_s:.0f} s left" if left_s else "")
                    )
