"""Writing a file whole or not at all."""

import contextlib
import os
import shutil
import uuid
from collections.abc import Iterator
from pathlib import Path

from upland.errors import store_error


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Gives a file to write, which takes the place of `path` once it is all on disk."""
    target = path.resolve()
    if path.exists() and not target.is_file():  # A pipe or a device cannot be replaced.
        yield path
        return
    draft = target.with_name(f".{uuid.uuid4().hex}{target.suffix}")
    try:
        yield draft
        if target.exists():
            shutil.copymode(target, draft)
        sync(draft)
        draft.replace(target)
    except OSError as error:
        raise store_error(
            error,
            f"cannot write {path} ({error.strerror or error}); check the folder and its free space",
        ) from None
    finally:
        draft.unlink(missing_ok=True)


def sync(path: Path) -> None:
    """Wait until a file's bytes, or a folder's names, are on disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
