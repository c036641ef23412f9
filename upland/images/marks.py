"""The dot file by which a folder that Upland made says which class it stands for, if any."""

import json
import unicodedata
from collections.abc import Callable

from upland.errors import UsageError
from upland.images.item import Unreadable
from upland.images.names import class_name

MARK = ".upland-folder"
MAX_MARK_BYTES = 8192


def mark(folder: str, label: str | None) -> bytes:
    return json.dumps({"folder": folder, "label": label}).encode()


def label_of(folder: str, read_mark: Callable[[], bytes] | None) -> str | None:
    """None for a folder that is no class. A mark holds only until its folder is renamed."""
    if read_mark:
        try:
            marked = json.loads(read_mark())
            if unicodedata.normalize("NFC", folder) == marked["folder"]:
                return None if marked["label"] is None else class_name(marked["label"])
        except Unreadable, ValueError, KeyError, TypeError, RecursionError:
            raise UsageError(
                f"{folder}/{MARK} cannot be read; delete it if the folder names a class"
            ) from None
    return class_name(folder)
