"""Class names, and file names as text that can be stored and printed."""

import re
import unicodedata
from collections.abc import Iterable

from upland.errors import UsageError
from upland.images.limits import MAX_CLASS_NAME_CHARACTERS

_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029]")
_SURROGATE = re.compile("[\ud800-\udfff]")
_ESCAPED_BYTE = re.compile(r"\\udc([89a-f][0-9a-f])")


def class_name(text: str) -> str:
    """The form in which a class name is stored: NFC, and otherwise untouched."""
    name = unicodedata.normalize("NFC", text)
    if not name.strip():
        raise UsageError(f"the class name {name[:40]!r} is empty; give the class a name")
    if len(name) > MAX_CLASS_NAME_CHARACTERS:
        raise UsageError(
            f"the class name {name[:40]!r}... has {len(name)} characters; "
            f"shorten it to {MAX_CLASS_NAME_CHARACTERS}"
        )
    if _CONTROL.search(name):
        raise UsageError(f"the class name {name!r} holds a control character; remove it")
    if _SURROGATE.search(name):
        raise UsageError(f"the class name {name!r} is not UTF-8 text; rename it")
    return name


def escape(path: str) -> str:
    """Spell out the bytes of a file name that are not UTF-8."""
    return path if path.isascii() else path.encode(errors="backslashreplace").decode()


def unescape(source: str) -> str:
    """The file name that `escape` was given."""
    return _ESCAPED_BYTE.sub(lambda match: chr(0xDC00 + int(match[1], 16)), source)


def some(names: Iterable[str], shown: int = 10) -> str:
    """The first few names, for a message."""
    every = [escape(name) for name in names]
    rest = f" and {len(every) - shown:,} more" if len(every) > shown else ""
    return ", ".join(every[:shown]) + rest
