"""The failures that are not bugs."""

from collections.abc import Iterator
from contextlib import contextmanager


class InputError(ValueError):
    """Bad usage or input. The command line prints the message alone and exits with 2."""


class Unsupported(Exception):
    """A provider declines a case. The message becomes the row's reason."""


class Uncapturable(Exception):
    """Calls that work on their own could not be recorded as a graph."""


class DeviceLost(Exception):
    """A fault left the device unusable for the rest of this process."""


@contextmanager
def trying_to(action: str) -> Iterator[None]:
    """Words the system's refusal for the user, as in "cannot read a.csv: Permission denied"."""
    try:
        yield
    except OSError as error:
        raise InputError(f"cannot {action}: {error.strerror}") from error


@contextmanager
def located(where: object) -> Iterator[None]:
    """Starts the message of any InputError with where the fault is."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{where}: {error}") from None
