"""Files that are written whole or not at all."""

import uuid
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path


@contextmanager
def drafting(path: Path) -> Iterator[Path]:
    """A file to write, which is then renamed to `path`, so a reader never meets half of one."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.parent / f".{uuid.uuid4().hex}.tmp"
    try:
        yield draft
        draft.replace(path)
    finally:
        with suppress(OSError):
            draft.unlink()


def write_texts(contents: Mapping[Path, str]) -> None:
    """None is renamed into place until all are written."""
    with ExitStack() as drafts:
        for path, text in contents.items():
            drafts.enter_context(drafting(path)).write_text(text, "utf-8")
