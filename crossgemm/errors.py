"""The two failures that are not bugs."""


class InputError(ValueError):
    """Bad usage or input. The command line prints the message alone and exits with 2."""


class Unsupported(Exception):
    """A provider declines a case. The message becomes the row's reason."""
