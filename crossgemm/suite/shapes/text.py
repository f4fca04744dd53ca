"""Opening a user's text file, however it was saved."""

import codecs
import gzip
import io
import reprlib
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from crossgemm.errors import InputError

# UTF-32's little-endian mark starts with UTF-16's, so it comes first.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_GZIP = b"\x1f\x8b"  # as profilers save their traces
_PACKED = (b"PK\x03\x04", b"\x28\xb5\x2f\xfd", b"\xfd7zXZ", b"\xd0\xcf\x11\xe0")

_BRIEF = reprlib.Repr()
_BRIEF.maxstring, _BRIEF.maxlevel = 60, 2


def quote(value: object) -> str:
    """A value from a file, short enough and safe to put in a message."""
    return _BRIEF.repr(value)


def _as_windows_text(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeDecodeError)
    return error.object[error.start : error.end].decode("cp1252", "replace"), error.end


# Spreadsheets on Windows save cp1252, and a stray byte must not make a whole log unreadable.
codecs.register_error("crossgemm-cp1252", _as_windows_text)


@contextmanager
def open_text(path: Path, max_bytes: int) -> Iterator[io.TextIOWrapper]:
    """The file as text with plain newlines. It is read once, so a pipe will do."""
    try:
        if path.is_file() and path.stat().st_size > max_bytes:
            raise too_large(path, max_bytes)
        with path.open("rb") as file:
            binary = gzip.open(file) if file.peek(2).startswith(_GZIP) else file  # noqa: SIM115
            start = binary.peek(8)
            if start.startswith(_PACKED):
                raise InputError(f"{path} is an archive or a workbook; unpack it or save it as CSV")
            yield io.TextIOWrapper(binary, _encoding(start), errors="crossgemm-cp1252")
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InputError(f"cannot unpack {path}: {error}") from None
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None


def too_large(path: Path, max_bytes: int) -> InputError:
    return InputError(f"{path} is larger than the limit of {max_bytes / 2**20:g} MiB")


def _encoding(start: bytes) -> str:
    return next((name for mark, name in _MARKS if start.startswith(mark)), "utf-8-sig")
