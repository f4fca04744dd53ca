"""The failures that are not bugs."""


class InputError(ValueError):
    """Bad usage or input. The command line prints the message alone and exits with 2."""


class Unsupported(Exception):
    """A provider declines a case. The message becomes the row's reason."""


class Uncapturable(Exception):
    """Calls that work on their own could not be recorded as a graph."""


class DeviceLost(Exception):
    """A fault left the device unusable for the rest of this process."""
